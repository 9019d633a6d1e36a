"""Faults in a table that make a score a lie: columns that only name the rows, columns that give
the target away, and rows that occur twice.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.stats import rankdata

from nearkin._core.identical import row_hashes
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array
from nearkin._runtime.threads import spans
from nearkin.data.table import CATEGORICAL, NUMBER, Table
from nearkin.data.targets import Targets
from nearkin.diagnosis import Finding, samples, with_example
from nearkin.diagnosis.samples import CHUNK_CELLS, SAMPLE_ROWS, Data
from nearkin.wording import columns_named, named, percent

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DATE = re.compile(r"\d+([/.-])\w+\1\d+")
_NAMING_WORDS = frozenset(
    {"id", "uuid", "guid", "key", "index", "idx", "no", "nr", "number", "unnamed", "rownames"}
)
_TIME_WORDS = frozenset({"year", "yr", "date", "time", "timestamp", "age", "day", "week", "month"})
_LEAST_ROWS, _LEAST_ROWS_IF_NAMED = 20, 8
_LEAST_DISTINCT = 0.4  # Of the rows. With fewer values, a column names groups, which may matter.
_DISTINCT_NAMES, _PROSE_WORDS = 0.7, 5  # Names seldom repeat, and are shorter than prose.

_LEAST_LEAK_ROWS, _LEAST_CLASS = 30, 5
# The fraction of the target that a column has to account for: to be suspected, and to be a copy.
_CLASS_LIMITS, _AMOUNT_LIMITS = (0.9, 0.98), (0.98, 0.995)
_TIGHT = 0.02  # Of a column's variance. An honest measurement varies more within classes.
_MOST_RIVALS, _WIDEST_FORMULA = 3, 200
_LEAK_CURE = (
    "Ask whether {} would be known when a prediction is needed. If not, leave {} out: the score "
    "will fall, to the one that you would really get."
)

_LEAST_REPEATED, _LEAST_SHARED = 0.03, 0.01  # Of the rows.
_OVER_CHANCE = 3  # Times as many copies as coincidence would make.
_FEW_POSSIBLE = 0.5  # Above this chance of a coincidence, equal rows are not copies.
_INDEPENDENCE = 0.75  # Columns go together, so rows coincide more than independent ones would.


def identifiers_in(data: Data) -> dict[int, Finding]:
    """Return, by position, the columns that only tell rows apart. They are never all of them."""
    if not isinstance(data, Table):
        return {}
    found = {}
    for column in _could_name_rows(data.cells[spread_sample(len(data), SAMPLE_ROWS)]):
        if evidence := _identifier_evidence(data, column):
            name, cure = data.headings[column], "Leave it out."
            if column in data.levels and _DATE.match(data.levels[column][0]):
                cure += " If it holds dates, convert it to dates."
            title = f"Column {named(name)} looks like an identifier"
            evidence += (
                " Rows that are close in it need not be alike, and if it follows the order of the "
                "file it can give the target away."
            )
            found[column] = Finding("identifier", "warning", title, evidence, cure, (name,))
    return found if len(found) < len(data.kinds) else {}


def _could_name_rows(cells: Array) -> list[int]:
    """Return the columns mostly filled with whole numbers, or codes, that seldom repeat."""
    least = _LEAST_DISTINCT * len(cells)
    is_wide = np.fmax.reduce(cells) >= np.fmin.reduce(cells) + (least - 1)
    return [
        column
        for column in np.flatnonzero(is_wide).tolist()
        if len(values := np.unique(cells[:, column])) > least and not np.nansum(values % 1)
    ]


def _identifier_evidence(table: Table, column: int) -> str | None:
    cells = table.cells[:, column].astype(np.float64)
    cells = cells[~np.isnan(cells)]
    n_rows, n_distinct = len(cells), len(np.unique(cells))
    words = [word.lower() for word in _WORD.findall(str(table.headings[column]))]
    is_named = bool(words) and words[-1] in _NAMING_WORDS
    if n_rows < (_LEAST_ROWS_IF_NAMED if is_named else _LEAST_ROWS):
        return None
    if n_distinct <= _LEAST_DISTINCT * n_rows:
        return None
    variety = f"{n_distinct:,} different values in {n_rows:,} rows"
    if table.kinds[column] in CATEGORICAL:
        lengths = [len(level.split()) for level in table.levels[column][:SAMPLE_ROWS]]
        seldom_repeats = n_distinct > _DISTINCT_NAMES * n_rows and np.mean(lengths) < _PROSE_WORDS
        return f"It has {variety}." if is_named or seldom_repeats else None
    if table.kinds[column] != NUMBER or (_TIME_WORDS.intersection(words) and not is_named):
        return None
    rises_by_one = np.mean(np.diff(cells) == 1)
    if rises_by_one >= 0.9:
        return "It counts up by one from row to row."
    # Numbers drawn at random from this range would coincide about this many times.
    if n_distinct == n_rows and n_rows**2 / (2 * np.ptp(cells)) >= 10:
        return f"None of its {n_rows:,} whole numbers occurs twice, which chance would not allow."
    # A "mass number" or a "price index" is an amount, and repeats.
    may_be_amount = words[-1:] in (["number"], ["index"]) and n_distinct < n_rows
    if is_named and (not may_be_amount or rises_by_one >= 0.5):
        return f"Its name suggests one, and it has {variety}."
    return None


def check_leaks(sample: Data, targets: Targets) -> Iterator[Finding]:
    """Examine shuffled rows, none of them a copy of another."""
    if not isinstance(sample, Table) or len(sample) < _LEAST_LEAK_ROWS or len(sample.kinds) < 2:
        return
    powers = np.array([_predictive_power(cells, targets) for cells in sample.cells.T])
    columns = _giveaways(sample, targets, powers)
    for column in columns:
        name, rivals = sample.headings[column], np.delete(powers, columns)
        evidence = f"On its own it accounts for {percent(powers[column])} of the target's variation"
        if len(rivals):
            evidence += f"; the best ordinary column accounts for {percent(max(rivals.max(), 0))}"
        title = f"Column {named(name)} may leak the target"
        cure = _LEAK_CURE.format("it", "it")
        yield Finding("leak", "warning", title, f"{evidence}.", cure, (name,))
    if not targets.is_classes and not columns:
        yield from _formulas(sample, targets.encoded.ravel())


def has_telling_column(sample: Data, targets: Targets) -> bool:
    """Whether one column predicts the target, even if neighbours, led by the others, do not."""
    if not isinstance(sample, Table):
        return False
    n_rows = float(len(sample))
    if targets.is_classes:
        sizes = samples.class_sizes(targets)
        n_rows = 2 * float(np.median(sizes[sizes > 0]))
    return any(_predictive_power(each, targets) > 0.1 + 4 / n_rows**0.5 for each in sample.cells.T)


def _predictive_power(cells: Array, targets: Targets) -> float:
    """Return how much of the target a column accounts for, by any curve or grouping."""
    # Sorted by a telling column, the target changes less from row to row than when shuffled.
    ordered = targets.encoded.ravel()[np.argsort(cells, kind="stable")]
    if not targets.is_classes:
        ranks = rankdata(ordered)
        return float(1 - np.mean(np.diff(ranks) ** 2) / (2 * ranks.var())) if ranks.var() else 0.0
    sizes = samples.class_sizes(targets)
    judged = sizes >= _LEAST_CLASS
    if np.count_nonzero(judged) < 2:
        return 0.0
    extra_runs = np.bincount(ordered[np.diff(ordered, prepend=-1) != 0], minlength=len(sizes)) - 1
    if_shuffled = sizes * (len(cells) - sizes + 1) / len(cells) - 1
    return float(1 - np.mean(extra_runs[judged] / if_shuffled[judged]))


def _giveaways(sample: Table, targets: Targets, powers: Array) -> list[int]:
    """Return the columns that are the target in disguise, or do far better than all the rest."""
    suspicious, copied = _CLASS_LIMITS if targets.is_classes else _AMOUNT_LIMITS
    suspects, found = np.flatnonzero(powers >= suspicious).tolist(), []
    # Two leaks must not cover for each other. But where many columns tell, the task is just easy.
    few = 5 * len(suspects) <= len(powers)

    @functools.cache
    def error_without(*columns: int) -> float:
        """Return what the other columns leave unexplained: all together, or the best alone."""
        rest = np.delete(np.arange(len(powers)), columns)
        score = samples.score_sample(sample.select(rest.tolist()), targets)
        return 1 - max(max(score.value, 0) ** 2, powers[rest].max())

    for column in suspects:
        within = _within_classes(sample.cells[:, column], targets)
        luck = 0 if within < _TIGHT else 4 / len(sample)  # A few rows fewer can hide an overlap.
        if powers[column] >= copied and within < _TIGHT / 10:
            found.append(column)
        elif len(powers) > 2 and (few or len(suspects) <= _MOST_RIVALS):
            rest_error = error_without(*suspects) if few else error_without(column)
            if rest_error >= 3 * (1 - powers[column] + luck) + 0.04:
                found.append(column)
    return found


def _within_classes(cells: Array, targets: Targets) -> float:
    """Return the fraction of a column's variance that is within classes, or 0 if it holds codes."""
    if not targets.is_classes or len(pd.unique(cells)) <= len(cells) / 10:
        return 0.0
    values = pd.Series(cells / np.nanmax(np.abs(cells)))
    return (values - values.groupby(targets.encoded).transform("mean")).var() / values.var()


def _formulas(sample: Table, amounts: Array) -> Iterator[Finding]:
    """Find a target that is the sum, difference, mean, product or ratio of some columns."""
    numeric = np.array(sample.kinds) == NUMBER
    columns = np.flatnonzero(numeric & (np.isnan(sample.cells).mean(axis=0) < 0.2))
    complete = ~np.isnan(sample.cells[:, columns]).any(axis=1)
    cells, amounts = sample.cells[complete][:, columns], amounts[complete]
    trials = [("sum or difference", columns, cells, amounts)]
    if len(cells) and amounts.min() > 0:
        positive = cells.min(axis=0) > 0
        logs = np.log(cells[:, positive]), np.log(amounts)
        trials.append(("product or ratio", columns[positive], *logs))
    for formula, candidates, terms, total in trials:
        if names := [sample.headings[column] for column in candidates[_terms_of(total, terms)]]:
            title = f"The target can be worked out from {columns_named(names)}"
            evidence = f"In all {len(total):,} rows examined it follows from their {formula}."
            cure = _LEAK_CURE.format("they", "them")
            yield Finding("leak", "warning", title, evidence, cure, tuple(names))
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
    are_even = len(sizes) > 1 and np.ptp(sizes) < sizes[0] / 50
    return varied[used].tolist() if exact and are_even else []


def hash_rows(data: Data, columns: list[int]) -> Array:
    """Hash the rows by some of their columns, without widening a whole table at once."""
    if not isinstance(data, Table):
        return row_hashes(data)
    chunks = spans(len(data), max(1, CHUNK_CELLS // len(data.kinds)))
    return np.concatenate([samples.subtable(data, rows, columns).fingerprints for rows in chunks])


def chances_of_a_copy(sample: Data, *sizes: int) -> list[float]:
    """Estimate the fraction of rows that equal another by coincidence, in tables of some sizes."""
    if not isinstance(sample, Table):
        return [float(np.mean(np.diff(scipy.sparse.csr_array(sample).indptr) == 0))] * len(sizes)
    odds = np.ones(len(sample))
    for cells in sample.cells.T:
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        odds *= (np.bincount(codes)[codes] - 1) / max(len(sample) - 1, 1)
    return [float(np.mean(-np.expm1(-size * odds**_INDEPENDENCE))) for size in sizes]


def without_copies(hashes: Array, chance: float) -> Array:
    """Return the rows to keep when copies, which would vouch for each other, are dropped."""
    return np.flatnonzero(~pd.Index(hashes).duplicated() | (chance > _FEW_POSSIBLE))


def check_repeats(hashes: Array, targets: Targets | None, chance: float) -> Iterator[Finding]:
    """Report rows that repeat an earlier one, if there are many more than chance would make."""
    rows, n_rows = np.flatnonzero(pd.Index(hashes).duplicated()), len(hashes)
    least = max(5, n_rows * max(_LEAST_REPEATED, _OVER_CHANCE * chance / 2))
    if len(rows) < least or chance > _FEW_POSSIBLE:
        return
    originals = _originals(hashes, hashes[rows])
    evidence = f"{len(rows):,} of the {n_rows:,} rows ({percent(len(rows) / n_rows)}) "
    evidence += "equal an earlier one; {example}."
    values = None if targets is None else targets.encoded
    if values is not None and (n_disputed := np.sum(values[rows] != values[originals])):
        evidence += f" The target differs in {n_disputed:,} of them."
    evidence += " A row that finds its own copy makes k=1 look best, and flatters the score."
    cure = (
        "Drop the copies if they are mistakes. Otherwise keep each row's copies together when "
        "you split the data."
    )
    finding = Finding("repeats", "note", "Some rows are repeated", evidence, cure)
    yield _with_copies(finding, rows, originals, "row {} is row {} again, counting from 0")


def check_shared(hashes: Array, test_hashes: Array, chance: float) -> Iterator[Finding]:
    """Report test rows that are also training rows, unless chance explains them."""
    originals = _originals(hashes, test_hashes)
    rows, n_rows = np.flatnonzero(originals >= 0), len(test_hashes)
    if len(rows) < 2 + n_rows * max(_LEAST_SHARED, _OVER_CHANCE * chance):
        return
    title = "Some test rows are also training rows"
    evidence = (
        f"{len(rows):,} of the {n_rows:,} test rows ({percent(len(rows) / n_rows)}) are in the "
        "training data; {example}. Each finds itself as its nearest neighbour, so the test score "
        "is too good."
    )
    cure = "Take them out of the test data, or split again after dropping repeated rows."
    finding = Finding("shared_rows", "warning", title, evidence, cure)
    example = "test row {} is training row {}, counting from 0"
    yield _with_copies(finding, rows, originals[rows], example)


def _with_copies(finding: Finding, rows: Array, originals: Array, example: str) -> Finding:
    finding = replace(finding, rows=tuple(rows.tolist()), originals=tuple(originals.tolist()))
    return with_example(replace(finding, template=finding.evidence), example.format)


def _originals(hashes: Array, wanted: Array) -> Array:
    """Return, for each hash that is wanted, the position of the first row that has it, or -1."""
    rows = np.flatnonzero(pd.Index(hashes).isin(wanted))
    rows = rows[~pd.Index(hashes[rows]).duplicated()]
    return np.append(rows, -1)[pd.Index(hashes[rows]).get_indexer(wanted)]
