"""Every command's arguments and help, and how a failure becomes a message and an exit code.

A command imports the module that does its work only when it runs, so that `--help` and a mistyped
line wait for neither NumPy nor pandas.
"""

import contextlib
import enum
import functools
import inspect
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nearkin
from nearkin.cli import terminal
from nearkin.cli.terminal import OutputError, check_output
from nearkin.cli.warmup import warmup

if TYPE_CHECKING:
    from nearkin.tables.source import ReadOptions

BAD_INPUT, BAD_OUTPUT = 1, 3  # A mistyped command line is 2, and Ctrl-C is 130.

_EXAMPLES = """\b
Examples:
  nearkin demo
  nearkin fit bank.csv --target y
  nearkin predict bank.nearkin new.csv --out answers.csv
  nearkin fit --help
"""


def _option(metavar: str, text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, **more)


def _fraction(fraction: float | None) -> float | None:
    if fraction is not None and not 0 < fraction < 1:
        raise typer.BadParameter("give a share between 0 and 1.")
    return fraction


TableFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV, TSV, xlsx, Parquet, npy or npz file.")
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `nearkin fit`.")]
Out = Annotated[Path | None, _option("CSV", "Write here, not to standard output.")]
Raw = Annotated[
    bool, typer.Option("--raw", help="Do not escape text that a spreadsheet would run.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")]
ObjectiveName = Annotated[
    str | None, _option("SCORE", "Such as balanced_accuracy, accuracy, f1, auc, r2 or mae.")
]
Drop = Annotated[list[str] | None, _option("COL", "Leave a column out. Repeat for more.")]
Keep = Annotated[
    list[str] | None, _option("COL", "Use a column that would be left out, such as an identifier.")
]
K = Annotated[int | None, _option("N", "How many similar rows to go by.", "--k", "-k", min=1)]
Recall = Annotated[
    float | None,
    _option("SHARE", "Search faster, finding this share of neighbours: 0.95.", callback=_fraction),
]

_LAYOUT = {
    "sep": (str, _option("CHAR", "What separates cells: ';', tab, ...")),
    "encoding": (str, _option("NAME", "Such as cp1252 or shift_jis.")),
    "header": (bool, typer.Option(help="Whether the first row names the columns.")),
    "skip": (int, _option("N", "The number of lines above the table.", min=0)),
    "sheet": (str, _option("NAME", "A workbook's sheet.")),
    "decimal": (str, _option("MARK", "'.' or ',', to settle 1.234.")),
    "day_first": (bool, typer.Option("--day-first/--month-first", help="To settle 01/02/2024.")),
}
# Where a model already knows the columns' types, a command has no use for these.
_TYPES = {
    "text": (list[str], _option("COL", "Read a column as categories, as written.")),
    "number": (list[str], _option("COL", "Read a column as numbers.")),
}

Task = enum.StrEnum("Task", ["classification", "regression"])
Metric = enum.StrEnum("Metric", ["manhattan", "euclidean", "cosine"])
Method = enum.StrEnum("Method", ["distance", "lof"])
Command = Callable[..., None]


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit code."""
    try:
        # Where standard output is closed, as under some schedulers, Python has None for it.
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stdout or io.StringIO()):
            warnings.showwarning = lambda message, *_: terminal.warn(str(message))
            typer.main.get_command(app).main(arguments, prog_name="nearkin")
    except SystemExit as stop:
        return int(stop.code or 0)
    except OutputError as error:
        return _fail(str(error), BAD_OUTPUT)
    except ValueError as error:  # The library's word for input that it cannot use.
        return _fail(str(error))
    except MemoryError as error:
        return _fail(f"Out of memory ({error}). Use fewer rows or columns.")
    except OSError as error:
        unopened = f"Cannot open {error.filename}: {error.strerror}. Check the path."
        return _fail(unopened if error.filename else str(error))
    return 0


def _fail(text: str, code: int = BAD_INPUT) -> int:
    terminal.fail(text)
    return code


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nearkin {nearkin.__version__}")
        raise typer.Exit


@app.callback()
def _nearkin(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Predict from a table by its nearest neighbours, and see why."""


def _reads(shared: dict[str, tuple[Any, Any]]) -> Callable[[Command], Command]:
    """Replace a command's `options` parameter by some flags for reading a file."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            from nearkin.tables.source import ReadOptions

            given = {name: value for name in shared if (value := arguments.pop(name)) is not None}
            if given.get("sep") in ("tab", "\\t"):
                given["sep"] = "\t"
            command(**arguments, options=ReadOptions(**given))

        own = inspect.signature(command).parameters
        keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        parameters = [parameter for name, parameter in own.items() if name != "options"] + [
            keyword(name, default=None, annotation=Annotated[type_ | None, option])
            for name, (type_, option) in shared.items()
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


@app.command()
@_reads(_LAYOUT | _TYPES)
def fit(
    file: TableFile,
    options: "ReadOptions",
    target: Annotated[str, _option("COL", "The column to predict.")],
    drop: Drop = None,
    keep: Keep = None,
    out: Annotated[Path | None, _option("MODEL", "By default, NAME.nearkin here.")] = None,
    report: Annotated[Path | None, _option("PAGE", "By default, MODEL.html.")] = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no page.")] = False,
    as_json: Json = False,
    task: Annotated[Task | None, _option("TASK", "classification or regression.")] = None,
    objective: ObjectiveName = None,
    k: Annotated[int | None, _option("N", "Fix k.", "--k", "-k", min=1)] = None,
    metric: Annotated[Metric | None, _option("NAME", "manhattan, euclidean or cosine.")] = None,
    group: Annotated[str | None, _option("COL", "Hold out whole groups, such as patients.")] = None,
    time: Annotated[str | None, _option("COL", "Predict later rows from earlier ones.")] = None,
    budget: Annotated[float | None, _option("SECONDS", "Cut the tuning short.", min=0.001)] = None,
    seed: Annotated[int | None, _option("N", "Shuffles the folds.", min=0, max=2**32 - 1)] = None,
    recall: Recall = None,
    image_shape: Annotated[str | None, _option("HxW", "Show rows as pictures: 8x8.")] = None,
) -> None:
    """Tune a model, score it on held-out rows, and write a report.

    \b
    Examples:
      nearkin fit bank.csv --target y
      nearkin fit bank.csv --target y --drop duration --objective f1
      nearkin fit sales.xlsx --target revenue --time date --out sales.nearkin
    """
    out = out or Path(f"{file.stem}.nearkin")
    report = None if no_report else report or Path(f"{out}.html")
    check_output(out, file)
    if out.suffix.lower() in (".csv", ".tsv"):  # As for `predict`, and it may hold other data.
        raise OutputError(f"Cannot write {out}: here --out names the model. End it in .nearkin.")
    check_output(report, file, out)

    from nearkin.cli.model_commands import fit_file
    from nearkin.cli.report.summary import show_study
    from nearkin.cli.study.problem import Roles

    roles = Roles(target, task.value if task else None, drop or (), keep or (), group, time)
    given: dict[str, Any] = {"n_neighbors": k, "time_budget": budget, "random_state": seed}
    given["metric"] = metric.value if metric else None
    given |= {} if recall is None else {"algorithm": "approximate", "recall": recall}
    params = {name: value for name, value in given.items() if value is not None}
    study = fit_file(file, options, roles, objective, params, image_shape, out, report)
    show_study(study, out, report, as_json)


@app.command()
@_reads(_LAYOUT)
def predict(
    model: ModelFile,
    file: TableFile,
    options: "ReadOptions",
    out: Out = None,
    keep: Annotated[
        list[str] | None, _option("COL", "Copy a column of FILE to the output.")
    ] = None,
    raw: Raw = False,
) -> None:
    """Predict each row of a file, as CSV.

    The columns are the row's line and any identifiers, the prediction, each class's probability,
    and whether the row is unlike the training rows.

    \b
    Examples:
      nearkin predict bank.nearkin new.csv
      nearkin predict bank.nearkin new.csv --keep age --out answers.csv
    """
    check_output(out, model, file)
    from nearkin.cli import model_commands

    model_commands.predict(model, file, options, out, keep or [], raw)


@app.command()
@_reads(_LAYOUT)
def evaluate(
    model: ModelFile,
    file: TableFile,
    options: "ReadOptions",
    target: Annotated[
        str | None, _option("COL", "The answers, if not named as in training.")
    ] = None,
    objective: ObjectiveName = None,
    as_json: Json = False,
) -> None:
    """Score a model on a file that has the true answers.

    \b
    Examples:
      nearkin evaluate bank.nearkin june.csv
      nearkin evaluate bank.nearkin june.csv --objective accuracy --json
    """
    from nearkin.cli import model_commands

    model_commands.evaluate(model, file, options, target, objective, as_json)


@app.command()
@_reads(_LAYOUT)
def explain(
    model: ModelFile,
    file: TableFile,
    options: "ReadOptions",
    line: Annotated[
        list[int] | None,
        _option("N", "A row's line in FILE; repeat for more. By default, the first row."),
    ] = None,
) -> None:
    """Show the training rows behind a prediction.

    Each comes with its weight in the vote, and each column with its share of the distance.

    \b
    Examples:
      nearkin explain bank.nearkin new.csv
      nearkin explain bank.nearkin new.csv --line 12 --line 40
    """
    from nearkin.cli import model_commands

    model_commands.explain(model, file, options, line or [])


@app.command()
@_reads(_LAYOUT | _TYPES)
def similar(
    file: TableFile,
    options: "ReadOptions",
    line: Annotated[int, _option("N", "The row's line in FILE.")],
    model: Annotated[
        Path | None, _option("MODEL", "Search this model's training rows, not FILE.", "--model")
    ] = None,
    count: Annotated[int, _option("N", "How many.", "--count", "-k", min=1)] = 10,
    drop: Drop = None,
    keep: Keep = None,
    out: Annotated[Path | None, _option("CSV", "Write every column here.")] = None,
    raw: Raw = False,
) -> None:
    """List the rows most like a given one.

    \b
    Examples:
      nearkin similar cars.csv --line 12
      nearkin similar new.csv --line 12 --model cars.nearkin --out alike.csv
    """
    if model is not None and (drop or keep or options.text or options.number):
        raise typer.BadParameter(
            "--model fixes the columns: omit --drop, --keep, --text, --number."
        )
    check_output(out, file, model)
    from nearkin.cli import table_commands

    if model is None:
        table = table_commands.load_unsupervised(file, options, drop or [], keep or [])
        found = table_commands.similar_in_table(table, line, count)
    else:
        found = table_commands.similar_in_training(model, file, options, line, count)
    table_commands.show_similar(found, out, raw)


@app.command()
@_reads(_LAYOUT | _TYPES)
def outliers(
    file: TableFile,
    options: "ReadOptions",
    top: Annotated[int, _option("N", "How many rows to show.", min=1)] = 10,
    out: Annotated[Path | None, _option("CSV", "Also write every row, oddest first.")] = None,
    method: Annotated[
        Method, typer.Option(help="Far from its neighbours, or in a sparser place than they are.")
    ] = Method.distance,
    k: K = None,
    recall: Recall = None,
    drop: Drop = None,
    keep: Keep = None,
    as_json: Json = False,
    raw: Raw = False,
) -> None:
    """Rank a table's rows by how odd they are.

    Each comes with the columns in which it differs most from the rows that are most like it.

    \b
    Examples:
      nearkin outliers orders.csv
      nearkin outliers orders.csv --drop notes --out ranked.csv
    """
    check_output(out, file)
    from nearkin.cli import table_commands

    table = table_commands.load_unsupervised(file, options, drop or [], keep or [])
    with terminal.progress("Comparing rows"):
        report = table_commands.OutlierReport(table, method.value, k, recall)
    table_commands.outliers(report, top, out, as_json, raw)


@app.command()
@_reads(_LAYOUT | _TYPES)
def impute(
    file: TableFile,
    options: "ReadOptions",
    out: Out = None,
    k: K = None,
    drop: Drop = None,
    keep: Keep = None,
    raw: Raw = False,
) -> None:
    """Fill a table's empty cells from the most similar rows.

    A number gets their mean, and a category their vote. Every other cell is written back as it
    was, and so are the gaps in identifiers, remarks and any column given to --drop.

    \b
    Example:
      nearkin impute survey.csv --out filled.csv
    """
    check_output(out, file)
    from nearkin.cli import table_commands

    table = table_commands.load_unsupervised(file, options, drop or [], keep or [])
    table_commands.impute(table, k, out, raw)


@app.command()
def demo(folder: Annotated[Path, _option("DIR", "Where to write.")] = Path()) -> None:
    """Classify handwritten digits, and draw the mistakes.

    It writes a picture, a report, the digits as CSV and a model, each named nearkin-demo.*.
    """
    paths = [folder / f"nearkin-demo.{suffix}" for suffix in ("png", "html", "csv", "nearkin")]
    for path in paths:
        check_output(path)

    terminal.say("Handwritten digits, 8 x 8 pixels", "bold")
    terminal.say(
        "Classifying them. The first run takes longer, as it compiles the searches.", "dim"
    )
    from nearkin.cli.demo import run_demo

    run_demo(*paths)


app.command()(warmup)
