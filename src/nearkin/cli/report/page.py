"""A study as one HTML page, which needs no network and runs no script.

The Python that builds the same model as a study.

Rows of pixels as pictures inside the page.
"""

import base64
import io
import math
import re
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

import nearkin
from nearkin._runtime.memory import Array
from nearkin.cli.report.charts import Axis, k_chart, map_chart, residual_charts, threshold_chart
from nearkin.cli.study import summary
from nearkin.cli.study.problem import Problem
from nearkin.cli.study.run import Mistake, Study
from nearkin.cli.study.scores import Answers
from nearkin.estimators.explanation import as_html, lay_out, written
from nearkin.tables.layout import is_figure
from nearkin.tables.source import Reading
from nearkin.wording import printable

_WIDEST_MATRIX, _MOST_CONFUSIONS = 16, 12
_LEFT_OUT = {
    "dropped": "left out with --drop",
    "group": "left out: it names the groups",
    "identifier": "left out: it looks like an identifier",
}


@dataclass(frozen=True)
class Pictures:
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

    def weights(self, weights: Array) -> str:
        plane = weights.reshape(*self.shape[:2], -1).sum(axis=2)
        return _png(plane / (plane.max() or 1), "Blues")


def _png(levels: Array, shades: str) -> str:
    from matplotlib.image import imsave  # It lists the fonts, which most reports can skip.

    file = io.BytesIO()
    imsave(file, levels, vmin=0, vmax=1, cmap=shades, format="png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def python_lines(study: Study, reading: Reading) -> list[str]:
    problem, objective, settings = study.problem, study.objective, study.settings
    target, path = problem.target, str(problem.table.source.path)
    lines, scoring = ["import nearkin"], repr(objective.name)
    if objective.positive is not None:
        lines.append(f"from sklearn.metrics import {objective.name}_score, make_scorer")
        scoring = (
            f"make_scorer({objective.name}_score, response_method={objective.response!r}, "
            f"pos_label={objective.positive!r})"
        )
    column = problem.table.columns[target]
    options = {name: value for name, value in asdict(reading).items() if value not in (None, ())}
    if column.type.kind != "text" and problem.y.dtype.kind == "O":  # Its labels are as written.
        options["text"] = [*reading.text, target]
    lines += ["", f"table = nearkin.read_table({_arguments(repr(path), options)})"]
    if len(problem.rows) < len(problem.table.lines):
        lines.append(f"table = table.dropna(subset=[{target!r}])")
    categories = problem.X.select_dtypes("category")
    if numerals := [
        name for name in categories if any(map(is_figure, categories[name].unique().dropna()))
    ]:
        lines.append(f"table = table.astype({dict.fromkeys(numerals, 'category')!r})")
    keys = {"groups": problem.group, "times": problem.time}
    by = "".join(f", {key}=table[{name!r}]" for key, name in keys.items() if name is not None)
    return [
        *lines,
        f"X, y = table.drop(columns={[target, *problem.left_out]!r}), table[{target!r}]",
        f"model = nearkin.{type(study.model).__name__}({_arguments(scoring, settings)})",
        f"model.fit(X, y{by})",
        "",
        "print(model)  # What it chose.",
        "print(model.explain(X.head(1)))  # Why it predicts what it does.",
    ]


def _arguments(first: str, named: dict[str, object]) -> str:
    return ", ".join([first, *(f"{name}={value!r}" for name, value in named.items())])


class ColumnLine(NamedTuple):
    name: str
    kind: str
    treatment: str
    weight: float


def render(study: Study, reading: Reading, pictures: Pictures | None = None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=_percent, count="{:,}".format, written=written)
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
        charts=[threshold_chart(study)] if problem.has_classes else residual_charts(study),
        columns=_columns(study),
        weights_picture=pictures and pictures.weights(_pixel_weights(study)),
        k_chart=k_chart(study),
        map_chart=map_chart(study),
        mistakes=[_mistake(study, each, pictures) for each in study.held_out.mistakes],
        python=python_lines(study, reading),
    )


def _percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%}"


def _of_classes(answers: Answers) -> dict[str, Any]:
    """Too many classes for a matrix get a list of the commonest confusions."""
    truth, predicted, _, classes = answers
    assert classes is not None
    counts = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(counts, (truth, predicted), 1)
    wrong = counts - np.diag(counts.diagonal())
    commonest = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_CONFUSIONS]
    pairs = zip(*np.unravel_index(commonest, wrong.shape), strict=True)
    return {
        "classes": summary.class_figures(answers),
        "matrix": counts.tolist() if len(classes) <= _WIDEST_MATRIX else None,
        "confusions": [(classes[a], classes[b], wrong[a, b]) for a, b in pairs if wrong[a, b]],
    }


def _columns(study: Study) -> list[ColumnLine]:
    types, left_out = study.problem.table.types, study.problem.left_out
    used = sorted(map(ColumnLine._make, study.model.columns_), key=lambda line: -line.weight)
    return used + [
        ColumnLine(name, types[name].kind, _LEFT_OUT[why], 0) for name, why in left_out.items()
    ]


def _pixel_weights(study: Study) -> Any:
    pixels = study.problem.X.select_dtypes("number")
    return np.array([column.weight for column in study.model.columns_ if column.name in pixels])


def _mistake(study: Study, mistake: Mistake, pictures: Pictures | None) -> dict[str, Any]:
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
    return view | {
        "neighbors": [
            (pictures.row(row), problem.y[row], lines[row], weight) for row, weight in neighbors
        ]
    }
