"""A study as one HTML page, which needs no network and runs no script."""

from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

import nearkin
from nearkin.estimators.explaining import display, sheet
from nearkin.report import figures
from nearkin.report.charts import Axis
from nearkin.report.pictures import Pictures
from nearkin.report.recipe import python_lines
from nearkin.study import summary
from nearkin.study.conduct import Study
from nearkin.study.holdout import Mistake
from nearkin.study.scores import Answers
from nearkin.tables.source import Reading
from nearkin.wording import printable

_WIDEST_MATRIX, _MOST_CONFUSIONS = 16, 12
_LEFT_OUT = {
    "dropped": "left out with --drop",
    "group": "left out: it names the groups",
    "identifier": "left out: it looks like an identifier",
}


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
    environment.filters.update(percent=_percent, count="{:,}".format, written=sheet.written)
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
        charts=[figures.threshold_chart(study)]
        if problem.has_classes
        else figures.residual_charts(study),
        columns=_columns(study),
        weights_picture=pictures and pictures.weights(_pixel_weights(study)),
        k_chart=figures.k_chart(study),
        map_chart=figures.map_chart(study),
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
        "predicted": sheet.written(explanation.prediction, 4),
        "picture": pictures and pictures.row(mistake.row),
    }
    if pictures is None:
        laid_out = sheet.lay_out(explanation, lambda row: lines[row], unit)
        return view | {"table": Markup(display.as_html(laid_out))}  # It escapes its own text.
    heaviest = explanation.heaviest[:9]  # With the row itself, two lines of five on a phone.
    neighbors = zip(explanation.rows[heaviest], explanation.weights[heaviest], strict=True)
    return view | {
        "neighbors": [
            (pictures.row(row), problem.y[row], lines[row], weight) for row, weight in neighbors
        ]
    }
