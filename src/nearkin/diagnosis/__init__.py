"""What is wrong with some data, or with a model of it, and the `Finding` that says so."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from nearkin.wording import escaped, wrapped

_WIDTH = 100
_ALL_CLEAR = "No faults found."


@dataclass(frozen=True, repr=False)
class Finding:
    """One fault, with its evidence and its cure.

    Attributes
    ----------
    kind : str
        Which check found it: "leak", "identifier", "shared_rows", "repeats", "scale", "large_k",
        "one_class", "imbalance", "overlap", "dimensions", "unfamiliar" or "slow".
    severity : {"warning", "note"}
        A warning makes predictions or scores wrong. A note is worth knowing.
    title : str
        The fault, in a line.
    evidence : str
        The figures that show it.
    cure : str
        What to do about it.
    columns : tuple
        The names of the columns concerned, or their positions if they have none.
    rows : tuple of int
        The positions of the rows concerned: in `X_test` for "shared_rows" and "unfamiliar", and
        otherwise in `X`.
    originals : tuple of int
        For "repeats" and "shared_rows", the position in `X` of the first row that equals each of
        `rows`.
    """

    kind: str
    severity: Literal["warning", "note"]
    title: str
    evidence: str
    cure: str
    columns: tuple[Any, ...] = ()
    rows: tuple[int, ...] = ()
    originals: tuple[int, ...] = ()
    template: str = ""  # Where there are originals, the evidence around an "{example}" of them.

    def __repr__(self) -> str:
        body = (wrapped(text, _WIDTH, "  ") for text in (self.evidence, f"Cure: {self.cure}"))
        return "\n".join([wrapped(f"{self.severity.capitalize()}: {self.title}", _WIDTH), *body])

    def _repr_html_(self) -> str:
        colour = "#d9730d" if self.severity == "warning" else "gray"
        return (
            f'<p style="border-left:4px solid {colour};padding-left:10px">'
            f"<b>{self.severity.capitalize()}: {escaped(self.title)}</b><br>"
            f"{escaped(self.evidence)}<br><i>Cure:</i> {escaped(self.cure)}</p>"
        )


class Diagnosis(tuple[Finding, ...]):
    """A tuple of findings, warnings first. It is empty, and so false, if all is well."""

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self)) or _ALL_CLEAR

    def _repr_html_(self) -> str:
        return "\n".join(finding._repr_html_() for finding in self) or f"<p>{_ALL_CLEAR}</p>"


def with_example(finding: Finding, describe: Callable[[int, int], str]) -> Finding:
    """Render the evidence of copied rows. `describe` words a copy's position and its original's."""
    if not finding.originals:
        return finding
    example = describe(finding.rows[0], finding.originals[0])
    return replace(finding, evidence=finding.template.format(example=example))
