"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer


def _check_share(share: float | None) -> float | None:
    if share is not None and not 0 < share < 1:
        raise typer.BadParameter("give a share between 0 and 1.")
    return share


TableFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV, TSV, xlsx, Parquet, npy or npz file.")
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `nearkin fit`.")]
Out = Annotated[
    Path | None, typer.Option(metavar="CSV", help="Write here, not to standard output.")
]
Raw = Annotated[
    bool, typer.Option("--raw", help="Do not escape text that a spreadsheet would run.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")]
ObjectiveName = Annotated[
    str | None,
    typer.Option(metavar="SCORE", help="Such as balanced_accuracy, accuracy, f1, auc, r2 or mae."),
]
Drop = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="Leave a column out. Repeat for more.")
]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="COL", help="Use a column that would be left out, such as an identifier."),
]
NeighborCount = Annotated[
    int | None,
    typer.Option("--k", "-k", min=1, metavar="N", help="How many similar rows to go by."),
]
Recall = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        callback=_check_share,
        help="Search faster, finding this share of neighbours: 0.95.",
    ),
]

_LAYOUT = {
    "sep": (str, typer.Option(metavar="CHAR", help="What separates cells: ';', tab, ...")),
    "encoding": (str, typer.Option(metavar="NAME", help="Such as cp1252 or shift_jis.")),
    "header": (bool, typer.Option(help="Whether the first row names the columns.")),
    "skip": (int, typer.Option(min=0, metavar="N", help="The number of lines above the table.")),
    "sheet": (str, typer.Option(metavar="NAME", help="A workbook's sheet.")),
    "decimal": (str, typer.Option(metavar="MARK", help="'.' or ',', to settle 1.234.")),
    "day_first": (bool, typer.Option("--day-first/--month-first", help="To settle 01/02/2024.")),
}
_TYPES = {
    "text": (
        list[str],
        typer.Option(metavar="COL", help="Read a column as categories, as written."),
    ),
    "number": (list[str], typer.Option(metavar="COL", help="Read a column as numbers.")),
}

Command = Callable[..., None]


def reads_table(command: Command) -> Command:
    """Put the options for reading a file in the place of a command's `reading` parameter."""
    return _with_reading(command, _LAYOUT | _TYPES)


def reads_new_rows(command: Command) -> Command:
    """As `reads_table`, where a model already knows the columns' types."""
    return _with_reading(command, _LAYOUT)


def _with_reading(command: Command, options: dict[str, tuple[Any, Any]]) -> Command:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from nearkin.tables.source import Reading

        given = {name: value for name in options if (value := arguments.pop(name)) is not None}
        if given.get("sep") in ("tab", "\\t"):
            given["sep"] = "\t"
        command(**arguments, reading=Reading(**given))

    own = inspect.signature(command).parameters
    parameters = [parameter for name, parameter in own.items() if name != "reading"] + [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, option],
        )
        for name, (kind, option) in options.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
