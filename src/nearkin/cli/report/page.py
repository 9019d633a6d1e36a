"""A study as one HTML page, which needs no network and runs no script. Its charts are positions in
percent that the template draws: the browser sets their text, so it keeps its size on a phone and
shows in any script.
"""

import base64
import io
import math
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

import nearkin
from nearkin._runtime.memory import Array
from nearkin.auto.describing import Column
from nearkin.cli.report import summary
from nearkin.cli.study.problem import Problem
from nearkin.cli.study.run import Mistake, Study
from nearkin.cli.study.scores import Answers, amount, rarer
from nearkin.estimators.explanation import as_html, lay_out, written
from nearkin.tables.layout import is_figure
from nearkin.tables.source import ReadOptions
from nearkin.wording import counted, printable, quoted

_MARGIN = 0.04  # Of an axis, at each end.
_MOST_DOTS, _MOST_COLOURS, _SHADES = 2000, 10, 5
_SPAN = 8  # Times the threshold.
_WIDEST_MATRIX, _MOST_CONFUSIONS = 16, 12
_LEFT_OUT = {
    "dropped": "left out with --drop",
    "group": "left out: it names the groups",
    "identifier": "left out: it looks like an identifier",
}


def render(study: Study, options: ReadOptions, pictures: "Pictures | None") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = {"percent": _percent, "count": "{:,}".format, "counted": counted, "written": written}
    environment.filters.update(filters)
    problem, answers = study.problem, study.held_out.tuned
    ends = [end for score in study.contenders.values() for end in score]
    return environment.get_template("page.html").render(
        study=study,
        problem=problem,
        source=problem.table.source,
        version=nearkin.__version__,
        verdict=summary.verdict(study),
        protocol=summary.protocol(study),
        scale=Axis.over("", [0, *np.abs(ends)] if study.objective.is_error else [0, 1, *ends]),
        **(_of_classes(answers) if problem.has_classes else {}),
        charts=[_threshold_chart(study)] if problem.has_classes else _residual_charts(study),
        columns=_columns(study),
        weights_picture=pictures and pictures.weights(study),
        k_chart=_k_chart(study),
        map_chart=_map_chart(study),
        mistakes=[_mistake(study, each, pictures) for each in study.held_out.mistakes],
        python=_python_lines(study, options),
    )


def _percent(fraction: float) -> str:
    return "" if np.isnan(fraction) else f"{fraction:.1%}"


def _of_classes(answers: Answers) -> dict[str, Any]:
    """Too many classes for a matrix get a list of the commonest confusions."""
    truth, predicted, _, classes = answers
    assert classes is not None
    matrix = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(matrix, (truth, predicted), 1)
    wrong = matrix - np.diag(matrix.diagonal())
    commonest = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_CONFUSIONS]
    pairs = zip(*np.unravel_index(commonest, wrong.shape), strict=True)
    return {
        "classes": summary.class_figures(answers),
        "matrix": matrix.tolist() if len(classes) <= _WIDEST_MATRIX else None,
        "confusions": [(classes[a], classes[b], wrong[a, b]) for a, b in pairs if wrong[a, b]],
    }


def _columns(study: Study) -> list[Column]:
    types, left_out = study.problem.table.types, study.problem.left_out
    unused = [Column(name, types[name].kind, _LEFT_OUT[why], 0) for name, why in left_out.items()]
    return sorted(study.model.columns_, key=lambda column: -column.weight) + unused


def _mistake(study: Study, mistake: Mistake, pictures: "Pictures | None") -> dict[str, Any]:
    problem, explanation = study.problem, mistake.explanation
    lines, unit = problem.lines, problem.table.source.unit
    view = {
        "line": lines[mistake.row],
        "truth": problem.y[mistake.row],
        "predicted": written(explanation.prediction, 4),
        "picture": pictures and pictures.row(mistake.row),
    }
    if pictures is None:
        laid_out = lay_out(explanation, lambda row: lines[row], unit)
        return view | {"table": Markup(as_html(laid_out))}  # It escapes its own text.
    heaviest = explanation.heaviest[:9]  # With the row itself, two lines of five on a phone.
    neighbors = zip(explanation.rows[heaviest], explanation.weights[heaviest], strict=True)
    shown = [(pictures.row(row), problem.y[row], lines[row], weight) for row, weight in neighbors]
    return view | {"neighbors": shown}


class Pictures(NamedTuple):
    """Rows of pixels as images inside the page."""

    shape: tuple[int, ...]
    pixels: Array

    @classmethod
    def of(cls, problem: Problem, shape: str) -> "Pictures":
        """`shape` is such as "8x8", or "32x32x3" in colour."""
        if not re.fullmatch(r"[1-9]\d*x[1-9]\d*(x3)?", shape):
            raise ValueError(f"--image-shape {shape} is not a shape. Write it as 8x8 or 32x32x3.")
        sizes, numeric = tuple(map(int, shape.split("x"))), problem.X.select_dtypes("number")
        if math.prod(sizes) != numeric.shape[1]:
            raise ValueError(
                f"--image-shape {shape} needs {math.prod(sizes):,} columns of numbers, but "
                f"{problem.table.source.path} gives {numeric.shape[1]:,}. Correct the shape, or "
                "--drop the columns that are not pixels."
            )
        return cls(sizes, numeric.to_numpy(np.float32))

    def row(self, row: int) -> str:
        pixels = np.nan_to_num(self.pixels[row]).reshape(self.shape)
        return _png((pixels - pixels.min()) / (np.ptp(pixels) or 1), "Greys")

    def weights(self, study: Study) -> str:
        pixels = study.problem.X.select_dtypes("number")
        weights = [column.weight for column in study.model.columns_ if column.name in pixels]
        plane = np.array(weights).reshape(*self.shape[:2], -1).sum(axis=2)
        return _png(plane / (plane.max() or 1), "Blues")


def _png(levels: Array, shades: str) -> str:
    from matplotlib.image import imsave  # It lists the fonts, which most reports can skip.

    file = io.BytesIO()
    imsave(file, levels, vmin=0, vmax=1, cmap=shades, format="png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _python_lines(study: Study, options: ReadOptions) -> list[str]:
    """Return the Python that builds the same model as a study."""
    problem, objective = study.problem, study.objective
    target, path = problem.target, str(problem.table.source.path)
    lines, scoring = ["import nearkin"], repr(objective.name)
    if objective.positive is not None:
        lines.append(f"from sklearn.metrics import {objective.name}_score, make_scorer")
        scoring = (
            f"make_scorer({objective.name}_score, response_method={objective.response!r}, "
            f"pos_label={objective.positive!r})"
        )
    column = problem.table.columns[target]
    given = {name: value for name, value in asdict(options).items() if value not in (None, ())}
    if column.type.kind != "text" and problem.y.dtype.kind == "O":  # Its labels are as written.
        given["text"] = [*options.text, target]
    lines += ["", f"table = nearkin.read_table({_arguments(repr(path), given)})"]
    if len(problem.rows) < len(problem.table.lines):
        lines.append(f"table = table.dropna(subset=[{target!r}])")
    categories = problem.X.select_dtypes("category").items()
    if numerals := [name for name, each in categories if any(map(is_figure, each.cat.categories))]:
        lines.append(f"table = table.astype({dict.fromkeys(numerals, 'category')!r})")
    keys = {"groups": problem.group, "times": problem.time}
    by = "".join(f", {key}=table[{name!r}]" for key, name in keys.items() if name is not None)
    return [
        *lines,
        f"X, y = table.drop(columns={[target, *problem.left_out]!r}), table[{target!r}]",
        f"model = nearkin.{type(study.model).__name__}({_arguments(scoring, study.params)})",
        f"model.fit(X, y{by})",
        "",
        "print(model)  # What it chose.",
        "print(model.explain(X.head(1)))  # Why it predicts what it does.",
    ]


def _arguments(first: str, named: dict[str, object]) -> str:
    return ", ".join([first, *(f"{name}={value!r}" for name, value in named.items())])


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: Array  # Only those between `low` and `high` are drawn.
    log: bool = False

    @classmethod
    def over(cls, title: str, values: Any, *, ticked: bool = True) -> "Axis":
        values = np.asarray(values, float)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
        margin = (high - low) * _MARGIN or abs(high) * _MARGIN or 1
        low, high = low - margin, high + margin
        ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
        return cls(title, low, high, ticks if ticked else ticks[:0])

    @classmethod
    def logarithmic(cls, title: str, values: Array) -> "Axis":
        ticks = np.outer(10 ** np.arange(8), [1, 2, 5]).ravel()
        return cls(title, values.min() / 1.15, values.max() * 1.15, ticks, log=True)

    def percent(self, values: Any) -> Array:
        """Return how far along the axis some values lie, in percent."""
        scale: Any = np.log if self.log else np.asarray
        low, high = scale([self.low, self.high])
        return (100 * (scale(np.asarray(values, float)) - low) / (high - low)).round(2)

    @property
    def labels(self) -> list[tuple[float, str]]:
        ticks = self.ticks[(self.ticks >= self.low) & (self.ticks <= self.high)] + 0.0  # Never -0.
        return [(at, f"{tick:,.8g}") for at, tick in zip(self.percent(ticks), ticks, strict=True)]


class Series(NamedTuple):
    shape: str  # "dots", "line", "guide" or "band".
    xs: Any
    ys: Any
    name: str = ""  # In the legend.
    colour: str = "c0"  # A class in the style sheet.
    tips: Sequence[str] = ()


class Chart(NamedTuple):
    caption: str
    x: Axis
    y: Axis
    series: list[Series]

    def points(self, series: Series) -> list[tuple[float, float]]:
        """Return positions from the left and from the top, without any that are undefined."""
        points = np.column_stack([self.x.percent(series.xs), 100 - self.y.percent(series.ys)])
        return [(x, y) for x, y in points[np.isfinite(points).all(axis=1)].round(2).tolist()]


def _threshold_chart(study: Study) -> Chart:
    """What it costs to demand a higher probability."""
    truth, predicted, probabilities, classes = study.held_out.tuned
    assert probabilities is not None and classes is not None
    if len(classes) == 2:
        sought = rarer(np.bincount(truth, minlength=2))
        threshold = study.model.threshold_ if sought else 1 - study.model.threshold_
        # A rare class is seldom likely, and its threshold would be lost at the edge.
        cuts = np.linspace(0, min(1, _SPAN * threshold), 51)
        label, right = quoted(str(classes[sought])), truth == sought
        called = probabilities[:, sought] >= cuts[:, None]
        recall = called[:, right].sum(axis=1) / (right.sum() or np.nan)
        reach = Series("line", cuts, recall, "recall")
        caption = (
            f"The model says {label} from a probability of {threshold:.3g}, the dashed line. A "
            "lower threshold finds more of those rows (recall), and a higher one raises fewer "
            "false alarms (precision)."
        )
        title, name, guides = f"Probability needed for {label}", "precision", [threshold]
    else:
        cuts, own = np.linspace(0, 1, 51), probabilities[np.arange(len(truth)), predicted]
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


def _residual_charts(study: Study) -> list[Chart]:
    shown = _sample(len(study.held_out.rows))
    truth, predicted, *_ = study.held_out.tuned.take(shown)
    tips, errors = _tips(study, study.held_out.rows[shown]), truth - predicted
    both = np.concatenate([truth, predicted])
    x, ends = Axis.over("Predicted", both), [both.min(), both.max()]
    caption = "Each dot is a held-out row. A perfect model would put them all on the dashed line."
    series = [Series("dots", predicted, truth, tips=tips), Series("guide", ends, ends)]
    fit = Chart(caption, x, Axis.over(f"True {study.problem.target}", both), series)
    caption = "The residuals. A curve means a bias, and a funnel that errors grow with the value."
    series = [Series("dots", predicted, errors, tips=tips), Series("guide", ends, [0, 0])]
    return [fit, Chart(caption, x, Axis.over("True minus predicted", [*errors, 0]), series)]


def _k_chart(study: Study) -> Chart:
    ks, means, deviations = study.model.k_scores_
    means, k = -means if study.objective.is_error else means, study.model.n_neighbors_
    outline = np.concatenate([means - deviations, (means + deviations)[::-1]])
    y = Axis.over(study.objective.heading, [*outline, *means])
    reason = "fixed by --k" if "n_neighbors" in study.params else "chosen to help the whole model"
    return Chart(
        "The leading vote's own score while it was tuned, with its spread over the folds. Its k "
        f"was {reason}, so it need not be at the peak. Only the score at the top of this page is "
        "a fair one.",
        Axis.logarithmic("Neighbours, k", np.append(ks, k)),
        y,
        [
            Series("band", [*ks, *ks[::-1]], outline),
            Series("line" if len(ks) > 1 else "dots", ks, means),
            Series("guide", [k, k], [y.low, y.high], f"chosen: k = {k}", "grey"),
        ],
    )


def _map_chart(study: Study) -> Chart:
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
    groups = [(str(label), f"c{number}", y == label) for number, label in enumerate(named)]
    others = [("others", "grey", ~np.isin(y, named))] if len(named) < len(classes) else []
    return others + groups


def _shades(y: Array) -> list[tuple[str, str, Array]]:
    edges = np.unique(np.quantile(y, np.linspace(0, 1, _SHADES + 1), method="nearest"))
    bands, groups = np.searchsorted(edges[1:-1], y), []
    for number, band in enumerate(np.unique(bands)):
        ends = dict.fromkeys([amount(y[bands == band].min()), amount(y[bands == band].max())])
        groups.append((" to ".join(ends), f"s{number}", bands == band))
    return groups


def _sample(n_rows: int) -> Array:
    return np.random.default_rng(0).permutation(n_rows)[:_MOST_DOTS]


def _tips(study: Study, rows: Array) -> list[str]:
    unit = study.problem.table.source.unit
    return [f"{unit} {line}" for line in study.problem.lines[rows]]
