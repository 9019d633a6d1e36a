"""Training rows that are identical to a query.

Tuning keeps them out of sight, so that it learns to predict new rows. How far they should be
trusted over that prediction is a separate question, with its own answer.
"""

from typing import NamedTuple

import numpy as np

from nearkin.neighbors import Neighbors, starts_of
from nearkin.runtime.memory import Array
from nearkin.tuning.blending.votes import Targets, tally


class Copies(NamedTuple):
    """The training rows, in order of their fingerprints."""

    prints: Array
    rows: Array

    @classmethod
    def of(cls, fingerprints: Array) -> "Copies":
        order = np.argsort(fingerprints, kind="stable")
        return cls(fingerprints[order], order)

    def find(self, fingerprints: Array) -> Neighbors:
        """Return the rows that have each fingerprint."""
        firsts = np.searchsorted(self.prints, fingerprints)
        starts = starts_of(np.searchsorted(self.prints, fingerprints, side="right") - firsts)
        places = np.repeat(firsts - starts[:-1], np.diff(starts)) + np.arange(starts[-1])
        return Neighbors(starts, self.rows[places], np.zeros(len(places)))

    def totals(self, fingerprints: Array, targets: Targets) -> tuple[Array, Array]:
        """Return how many rows have each fingerprint, as a column, and their tallies."""
        distinct, places = np.unique(fingerprints, return_inverse=True)
        found = self.find(distinct)
        return found.counts[places, None], tally(found, np.ones(len(found.rows)), targets)[places]
