"""Rows that occur twice: within the training data, or in it and in the test data.

Columns that give the target away.

Columns that name rows, and say nothing about them.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array
from nearkin._runtime.threads import spans
from nearkin.data.table import NUMBER, WORDED, Table
from nearkin.diagnosis.data import SAMPLE_ROWS, Data, Target, part, read_data, shape_of
from nearkin.diagnosis.findings import Finding, columns_named
from nearkin.diagnosis.models import glance, separation, view
from nearkin.wording import named, percent

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DATE = re.compile(r"\d+([/.-])\w+\1\d+")
_NAMING_WORDS = frozenset(
    {"id", "uuid", "guid", "key", "index", "idx", "no", "nr", "number", "unnamed", "rownames"}
)
_TIME_WORDS = frozenset({"year", "yr", "date", "time", "timestamp", "age", "day", "week", "month"})
_LEAST_ROWS, _LEAST_ROWS_IF_NAMED = 20, 8
_LEAST_DISTINCT = 0.4  # Of the rows. With fewer values, a column names groups, which may matter.
_DISTINCT_NAMES, _PROSE_WORDS = 0.7, 5
_LEAST_LEAK_ROWS, _LEAST_CLASS = 30, 5
# The share of the target that a column has to account for: to be suspected, and to be a copy.
_CLASS_LIMITS, _AMOUNT_LIMITS = (0.9, 0.98), (0.98, 0.995)
_TIGHT, _MOST_RIVALS, _WIDEST_FORMULA = 0.02, 3, 200
_CURE = (
    "Ask whether {} would be known when a prediction is needed. If not, leave {} out: the score "
    "will fall, to the one that you would really get."
)
_CHUNK_CELLS = 1 << 22
_LEAST_REPEATED, _LEAST_SHARED = 0.03, 0.01
_OVER_CHANCE, _FEW_POSSIBLE = 3, 0.5
_INDEPENDENCE = 0.75  # Columns go together, so rows coincide more than independent ones would.


def find_identifiers(X: Any) -> list[Finding]:
    """Return a finding for each column of a DataFrame or array that only tells rows apart."""
    return list(identifiers_in(read_data(X)).values())


def identifiers_in(data: Data) -> dict[int, Finding]:
    """Return the findings by the columns' positions. At least one column is never among them."""
    if not isinstance(data, Table):
        return {}
    glance = data.cells[spread_sample(len(data), SAMPLE_ROWS)]
    found = {
        place: Finding(
            "identifier",
            "warning",
            f"Column {named(data.headings[place])} looks like an identifier",
            f"{evidence} Rows that are close in it need not be alike, and if it follows the order "
            "of the file it can give the target away.",
            "Leave it out."
            + " If it holds dates, convert it to dates." * _resembles_dates(data, place),
            columns=(data.headings[place],),
        )
        for place in _could_name_rows(glance)
        if (evidence := _evidence(data, place))
    }
    return found if len(found) < len(data.kinds) else {}


def ordinary_columns(data: Data, identifiers: dict[int, Finding]) -> list[int]:
    """Return the positions of the columns that are not identifiers."""
    return [place for place in range(shape_of(data)[1]) if place not in identifiers]


def _could_name_rows(cells: Array) -> list[int]:
    """Return the columns mostly filled with whole numbers, or codes, that seldom repeat."""
    least = _LEAST_DISTINCT * len(cells)
    roomy = np.fmax.reduce(cells) >= np.fmin.reduce(cells) + (least - 1)
    return [
        place
        for place in np.flatnonzero(roomy).tolist()
        if len(values := np.unique(cells[:, place])) > least and not np.nansum(values % 1)
    ]


def _evidence(table: Table, place: int) -> str | None:
    cells = table.cells[:, place].astype(np.float64)
    cells = cells[~np.isnan(cells)]
    n_rows, n_distinct = len(cells), len(np.unique(cells))
    words = [word.lower() for word in _WORD.findall(str(table.headings[place]))]
    named = bool(words) and words[-1] in _NAMING_WORDS
    if n_rows < (_LEAST_ROWS_IF_NAMED if named else _LEAST_ROWS):
        return None
    if n_distinct <= _LEAST_DISTINCT * n_rows:
        return None
    counts = f"{n_distinct:,} different values in {n_rows:,} rows"
    if table.kinds[place] in WORDED:
        lengths = [len(level.split()) for level in table.levels[place][:SAMPLE_ROWS]]
        is_name = n_distinct > _DISTINCT_NAMES * n_rows and np.mean(lengths) < _PROSE_WORDS
        return f"It has {counts}." if named or is_name else None
    if table.kinds[place] != NUMBER or (_TIME_WORDS.intersection(words) and not named):
        return None
    if np.mean(np.diff(cells) == 1) >= 0.9:
        return "It counts up by one from row to row."
    # Numbers drawn at random from this range would coincide about this many times.
    if n_distinct == n_rows and n_rows**2 / (2 * np.ptp(cells)) >= 10:
        return f"None of its {n_rows:,} whole numbers occurs twice, which chance would not allow."
    # A "mass number" or a "price index" is an amount, and repeats.
    if named and (n_distinct == n_rows or words[-1] not in ("number", "index") or _runs(cells)):
        return f"Its name suggests one, and it has {counts}."
    return None


def _resembles_dates(table: Table, place: int) -> bool:
    return place in table.levels and bool(_DATE.match(table.levels[place][0]))


def _runs(cells: Array) -> bool:
    return bool(np.mean(np.diff(cells) == 1) >= 0.5)


def check_leaks(sample: Data, target: Target) -> Iterator[Finding]:
    """Examine shuffled rows, none of them a copy of another."""
    if not isinstance(sample, Table) or len(sample) < _LEAST_LEAK_ROWS or len(sample.kinds) < 2:
        return
    powers = _powers(sample, target)
    places = _giveaways(sample, target, powers)
    for place in places:
        name, rivals = sample.headings[place], np.delete(powers, places)
        evidence = f"On its own it accounts for {percent(powers[place])} of the target's variation"
        if len(rivals):
            evidence += f"; the best ordinary column accounts for {percent(max(rivals.max(), 0))}"
        title = f"Column {named(name)} may leak the target"
        yield Finding("leak", "warning", title, f"{evidence}.", _CURE.format("it", "it"), (name,))
    if target.classes is None and not places:
        yield from _formulas(sample, target.values)


def has_telling_column(sample: Data, target: Target) -> bool:
    """Whether one column predicts the target, even if neighbours, led by the others, do not."""
    if not isinstance(sample, Table):
        return False
    classes = target.classes is not None
    n_rows = 2 * np.median(target.sizes[target.sizes > 0]) if classes else len(sample)
    return bool(_powers(sample, target).max() > 0.1 + 4 / np.sqrt(n_rows))


def _powers(sample: Table, target: Target) -> Array:
    """Return how much of the target each column accounts for, by any curve or grouping."""
    return np.array([_power(cells, target) for cells in sample.cells.T])


def _power(cells: Array, target: Target) -> float:
    """Sorted by a telling column, the target changes less from row to row than when shuffled."""
    ordered = target.values[np.argsort(cells, kind="stable")]
    if target.classes is None:
        ranks = rankdata(ordered)
        return float(1 - np.mean(np.diff(ranks) ** 2) / (2 * ranks.var())) if ranks.var() else 0.0
    sizes = target.sizes
    judged = sizes >= _LEAST_CLASS
    if np.count_nonzero(judged) < 2:
        return 0.0
    extra_runs = np.bincount(ordered[np.diff(ordered, prepend=-1) != 0], minlength=len(sizes)) - 1
    if_shuffled = sizes * (len(cells) - sizes + 1) / len(cells) - 1
    return float(1 - np.mean(extra_runs[judged] / if_shuffled[judged]))


def _giveaways(sample: Table, target: Target, powers: Array) -> list[int]:
    """Return the columns that are the target in disguise, or do far better than all the rest."""
    suspicious, copied = _AMOUNT_LIMITS if target.classes is None else _CLASS_LIMITS
    suspects, found = np.flatnonzero(powers >= suspicious).tolist(), []
    # Two leaks must not cover for each other. But where many columns tell, the task is just easy.
    few = 5 * len(suspects) <= len(powers)

    @functools.cache
    def error_without(*places: int) -> float:
        """Return what the other columns leave unexplained: all together, or the best alone."""
        rest = np.delete(np.arange(len(powers)), places)
        index, _ = view(part(sample, slice(None), rest.tolist()))
        return 1 - max(max(separation(glance(index), target).skill, 0) ** 2, powers[rest].max())

    for place in suspects:
        blur = _blur(sample.cells[:, place], target)
        luck = 0 if blur < _TIGHT else 4 / len(sample)  # A few rows fewer can hide an overlap.
        if powers[place] >= copied and blur < _TIGHT / 10:
            found.append(place)
        elif len(powers) > 2 and (few or len(suspects) <= _MOST_RIVALS):
            rest_error = error_without(*suspects) if few else error_without(place)
            if rest_error >= 3 * (1 - powers[place] + luck) + 0.04:
                found.append(place)
    return found


def _blur(cells: Array, target: Target) -> float:
    """Return the share of a column's variance that is within classes, or 0 if it holds codes.

    One honest measurement can separate classes, but it also varies within them.
    """
    if target.classes is None or len(pd.unique(cells)) <= len(cells) / 10:
        return 0.0
    values = pd.Series(cells / np.nanmax(np.abs(cells)))
    return (values - values.groupby(target.values).transform("mean")).var() / values.var()


def _formulas(sample: Table, amounts: Array) -> Iterator[Finding]:
    """Find a target that is the sum, difference, mean, product or ratio of some columns."""
    numeric = np.array(sample.kinds) == NUMBER
    places = np.flatnonzero(numeric & (np.isnan(sample.cells).mean(axis=0) < 0.2))
    complete = ~np.isnan(sample.cells[:, places]).any(axis=1)
    cells, amounts = sample.cells[complete][:, places], amounts[complete]
    trials = [("sum or difference", places, cells, amounts)]
    if len(cells) and amounts.min() > 0:
        positive = cells.min(axis=0) > 0
        logs = np.log(cells[:, positive]), np.log(amounts)
        trials.append(("product or ratio", places[positive], *logs))
    for formula, columns, terms, total in trials:
        if names := [sample.headings[place] for place in columns[_terms_of(total, terms)]]:
            yield Finding(
                "leak",
                "warning",
                f"The target can be worked out from {columns_named(names)}",
                f"In all {len(total):,} rows examined it follows from their {formula}.",
                _CURE.format("they", "them"),
                tuple(names),
            )
            return


def _terms_of(total: Array, cells: Array) -> list[int]:
    """Return the columns that add up to `total` with coefficients of one size, if any do."""
    varied = np.flatnonzero((cells != cells[:1]).any(axis=0))
    if not 2 <= len(varied) <= min(len(cells) / 3, _WIDEST_FORMULA) or not np.ptp(total):
        return []
    terms, goal = (each - each.mean(axis=0) for each in (cells[:, varied], total))
    units = np.abs(terms).max(axis=0)
    terms, goal = terms / units, goal / np.abs(goal).max()
    effects = np.linalg.lstsq(terms, goal)[0]
    used = np.abs(effects) > 1e-3
    sizes = np.abs(effects / units)[used]
    exact = np.abs(goal - terms[:, used] @ effects[used]).max() < 1e-3
    return (
        varied[used].tolist() if exact and len(sizes) > 1 and np.ptp(sizes) < sizes[0] / 50 else []
    )


def fingerprints(data: Data, columns: Any = None) -> Array:
    """Return a number for each row, which rows equal in these columns share."""
    n_rows, width = shape_of(data)
    if not isinstance(data, Table):
        return data @ np.random.default_rng(0).normal(size=width)
    chunks = spans(n_rows, max(1, _CHUNK_CELLS // width))
    return np.concatenate([part(data, chunk, columns).fingerprints for chunk in chunks])


def chance_of_a_twin(sample: Data, n_rows: int) -> float:
    """Estimate the share of rows that equal one of `n_rows` others by coincidence."""
    if not isinstance(sample, Table):
        return float(np.mean(np.diff(sample.indptr) == 0))
    odds = np.ones(len(sample))
    for cells in sample.cells.T:
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        odds *= (np.bincount(codes)[codes] - 1) / max(len(sample) - 1, 1)
    return float(np.mean(-np.expm1(-n_rows * odds**_INDEPENDENCE)))


def originals(sample: Data) -> Array:
    """Mark the rows to keep when copies, which would vouch for each other, are dropped.

    Where there are few possible rows, equal ones are no copies, and all are kept.
    """
    repeated = pd.Index(fingerprints(sample)).duplicated()
    return ~repeated | (chance_of_a_twin(sample, len(repeated)) > _FEW_POSSIBLE)


def check_repeats(prints: Array, target: Target | None, chance: float) -> Iterator[Finding]:
    """Report rows that repeat an earlier one, if there are many more than chance would make."""
    repeated = pd.Index(prints).duplicated()
    rows = np.flatnonzero(repeated)
    least = max(5, len(prints) * max(_LEAST_REPEATED, _OVER_CHANCE * chance / 2))
    if len(rows) < least or chance > _FEW_POSSIBLE:
        return
    first = int(np.argmax(prints == prints[rows[0]]))
    evidence = (
        f"{len(rows):,} of the {len(prints):,} rows ({percent(repeated.mean())}) equal an earlier "
        f"one; row {rows[0]} is row {first} again, counting from 0."
    )
    if target is not None:
        firsts = pd.Series(target.values).groupby(prints, sort=False).transform("first")
        if n_disputed := np.count_nonzero(firsts != target.values):
            evidence += f" The target differs in {n_disputed:,} of them."
    yield Finding(
        "repeats",
        "note",
        "Some rows are repeated",
        f"{evidence} A row that finds its own copy makes k=1 look best, and flatters the score.",
        "Drop the copies if they are mistakes. Otherwise keep each row's copies together when "
        "you split the data.",
        rows=tuple(rows.tolist()),
    )


def check_shared(prints: Array, test_prints: Array, chance: float) -> Iterator[Finding]:
    """Report test rows that are also training rows, unless chance explains them."""
    shared = pd.Index(test_prints).isin(prints)
    rows = np.flatnonzero(shared)
    if len(rows) < 2 + len(shared) * max(_LEAST_SHARED, _OVER_CHANCE * chance):
        return
    twin = int(np.argmax(prints == test_prints[rows[0]]))
    yield Finding(
        "shared_rows",
        "warning",
        "Some test rows are also training rows",
        f"{len(rows):,} of the {len(shared):,} test rows ({percent(shared.mean())}) are in the "
        f"training data; test row {rows[0]} is training row {twin}, counting from 0. Each finds "
        "itself as its nearest neighbour, so the test score is too good.",
        "Take them out of the test data, or split again after dropping repeated rows.",
        rows=tuple(rows.tolist()),
    )
