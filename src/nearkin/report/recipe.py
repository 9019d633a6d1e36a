"""The Python that builds the same model as a study."""

from dataclasses import asdict

from nearkin.study.conduct import Study
from nearkin.tables.headers import is_figure
from nearkin.tables.source import Reading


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
