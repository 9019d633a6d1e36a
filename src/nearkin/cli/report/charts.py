"""The charts of a study.

Charts as positions in percent, which the page draws.

The browser sets their text, so it keeps its size on a phone and shows in any script.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from nearkin._runtime.memory import Array
from nearkin.cli.study.run import Study
from nearkin.cli.study.scores import amount, rarer
from nearkin.wording import quoted

_MARGIN = 0.04
_MOST_DOTS, _MOST_COLOURS, _SHADES = 2000, 10, 5
_SPAN = 8  # Times the threshold.


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: Array
    log: bool = False

    @classmethod
    def over(cls, title: str, values: Any, *, ticked: bool = True) -> "Axis":
        values = np.asarray(values, float)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
        margin = (high - low) * _MARGIN or abs(high) * _MARGIN or 1
        low, high = low - margin, high + margin
        ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
        return cls(title, low, high, ticks[(ticks >= low) & (ticks <= high) & ticked])

    @classmethod
    def of_counts(cls, title: str, counts: Array) -> "Axis":
        """A logarithmic axis."""
        low, high = counts.min() / 1.15, counts.max() * 1.15
        ticks = np.outer(10 ** np.arange(8), [1, 2, 5]).ravel()
        return cls(title, low, high, ticks[(ticks >= low) & (ticks <= high)], log=True)

    def place(self, values: Any) -> Array:
        """Return how far along the axis some values lie, in percent."""
        scale: Any = np.log if self.log else np.asarray
        low, high = scale([self.low, self.high])
        return (100 * (scale(np.asarray(values, float)) - low) / (high - low)).round(2)

    @property
    def labels(self) -> list[tuple[float, str]]:
        texts = [f"{tick:,.8g}" for tick in self.ticks + 0.0]
        return list(zip(self.place(self.ticks), texts, strict=True))


class Series(NamedTuple):
    shape: str  # "dots", "line", "guide" or "band".
    xs: Any
    ys: Any
    name: str = ""  # In the legend.
    colour: str = "c0"  # A class in the style sheet.
    tips: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    caption: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)

    def points(self, series: Series) -> list[tuple[float, float]]:
        """Return positions from the left and from the top, without any that are undefined."""
        places = np.column_stack([self.x.place(series.xs), 100 - self.y.place(series.ys)]).round(2)
        return [(x, y) for x, y in places[np.isfinite(places).all(axis=1)].tolist()]


def threshold_chart(study: Study) -> Chart:
    """What it costs to demand a higher probability."""
    truth, predicted, shares, classes = study.held_out.tuned
    assert shares is not None and classes is not None
    if len(classes) == 2:
        sought = rarer(np.bincount(truth, minlength=2))
        threshold = study.model.threshold_ if sought else 1 - study.model.threshold_
        # A rare class is seldom likely, and its threshold would be lost at the edge.
        cuts = np.linspace(0, min(1, _SPAN * threshold), 51)
        label, right = quoted(str(classes[sought])), truth == sought
        called = shares[:, sought] >= cuts[:, None]
        reach = Series(
            "line", cuts, called[:, right].sum(axis=1) / (right.sum() or np.nan), "recall"
        )
        caption = (
            f"The model says {label} from a probability of {threshold:.3g}, the dashed line. A "
            "lower threshold finds more of those rows (recall), and a higher one raises fewer "
            "false alarms (precision)."
        )
        title, name, guides = f"Probability needed for {label}", "precision", [threshold]
    else:
        cuts, own = np.linspace(0, 1, 51), shares[np.arange(len(truth)), predicted]
        called, right = own >= cuts[:, None], truth == predicted
        reach = Series("line", cuts, called.mean(axis=1), "rows answered")
        caption = "Trusting only the likelier answers gives fewer of them, but more are right."
        title, name, guides = "Probability needed for an answer", "answers right", []
    with np.errstate(invalid="ignore"):
        precision = called[:, right].sum(axis=1) / called.sum(axis=1)
    y = Axis.over("Share of rows", [1, *reach.ys, *precision])
    series = [Series("guide", [cut, cut], [y.low, y.high]) for cut in guides]
    series += [reach, Series("line", cuts, precision, name, "c1")]
    return Chart(caption, Axis.over(title, cuts), y, series)


def residual_charts(study: Study) -> list[Chart]:
    shown = _sample(len(study.held_out.rows))
    truth, predicted, *_ = study.held_out.tuned.take(shown)
    tips, errors = _tips(study, study.held_out.rows[shown]), truth - predicted
    both = np.concatenate([truth, predicted])
    x, ends = Axis.over("Predicted", both), [both.min(), both.max()]
    return [
        Chart(
            "Each dot is a held-out row. A perfect model would put them all on the dashed line.",
            x,
            Axis.over(f"True {study.problem.target}", both),
            [Series("dots", predicted, truth, tips=tips), Series("guide", ends, ends)],
        ),
        Chart(
            "The residuals. A curve means a bias, and a funnel that errors grow with the value.",
            x,
            Axis.over("True minus predicted", [*errors, 0]),
            [Series("dots", predicted, errors, tips=tips), Series("guide", ends, [0, 0])],
        ),
    ]


def k_chart(study: Study) -> Chart:
    ks, means, deviations = study.model.k_scores_
    means, k = -means if study.objective.is_error else means, study.model.n_neighbors_
    outline = np.concatenate([means - deviations, (means + deviations)[::-1]])
    y = Axis.over(study.objective.heading, [*outline, *means])
    reason = "fixed by --k" if "n_neighbors" in study.settings else "chosen to help the whole model"
    return Chart(
        "The leading vote's own score while it was tuned, with its spread over the folds. Its k "
        f"was {reason}, so it need not be at the peak. Only the score at the top of this page is "
        "a fair one.",
        Axis.of_counts("Neighbours, k", np.append(ks, k)),
        y,
        [
            Series("band", [*ks, *ks[::-1]], outline),
            Series("line" if len(ks) > 1 else "dots", ks, means),
            Series("guide", [k, k], [y.low, y.high], f"chosen: k = {k}", "grey"),
        ],
    )


def map_chart(study: Study) -> Chart:
    problem, rows = study.problem, _sample(len(study.problem.rows))
    points = study.model.coordinates(problem.X.iloc[rows]).astype(np.float64)
    points = np.pad(points, ((0, 0), (0, 2)))  # There may be fewer than two columns.
    with np.errstate(invalid="ignore"):
        flat = PCA(2, random_state=0).fit(points)
    xs, ys = flat.transform(points).T
    kept = np.nan_to_num(flat.explained_variance_ratio_.sum(), nan=1)
    groups = _classes(problem.y[rows]) if problem.has_classes else _shades(problem.y[rows])
    caveat = ", so rows that overlap here may still be told apart" if kept < 0.9 else ""
    which = "The rows" if len(rows) == len(problem.rows) else f"{len(rows):,} of the rows"
    return Chart(
        f"{which}, coloured by {quoted(problem.target)}. Two directions hold {kept:.0%} of the "
        f"spread that the model sees{caveat}.",
        Axis.over("Their first two principal components", xs, ticked=False),
        Axis.over("Map of the rows", ys, ticked=False),
        [
            Series("dots", xs[chosen], ys[chosen], name, colour, _tips(study, rows[chosen]))
            for name, colour, chosen in groups
        ],
    )


def _classes(y: Array) -> list[tuple[str, str, Array]]:
    """The rarer of a few classes is drawn last, and so on top."""
    classes, sizes = np.unique(y, return_counts=True)
    largest = np.argsort(-sizes, kind="stable")[:_MOST_COLOURS]
    named = classes[largest if len(classes) <= 3 else np.sort(largest)]
    groups = [(str(label), f"c{place}", y == label) for place, label in enumerate(named)]
    others = [("others", "grey", ~np.isin(y, named))] * (len(classes) > len(named))
    return others + groups


def _shades(y: Array) -> list[tuple[str, str, Array]]:
    edges = np.unique(np.quantile(y, np.linspace(0, 1, _SHADES + 1), method="nearest"))
    bands = np.searchsorted(edges[1:-1], y)
    members = [bands == band for band in np.unique(bands)]
    spans = [dict.fromkeys([amount(y[each].min()), amount(y[each].max())]) for each in members]
    return [
        (" to ".join(span), f"s{place}", each)
        for place, (span, each) in enumerate(zip(spans, members, strict=True))
    ]


def _sample(n_rows: int) -> Array:
    return np.random.default_rng(0).permutation(n_rows)[:_MOST_DOTS]


def _tips(study: Study, rows: Array) -> list[str]:
    unit = study.problem.table.source.unit
    return [f"{unit} {line}" for line in study.problem.lines[rows]]
