"""`nearkin explain`: the training rows behind a prediction."""

from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli import terminal
from nearkin.cli.options import ModelFile, TableFile, reads_new_rows

if TYPE_CHECKING:
    from nearkin.tables.source import Reading


@reads_new_rows
def explain(
    model: ModelFile,
    file: TableFile,
    reading: "Reading",
    line: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", help="A row's line in FILE; repeat for more. By default, the first row."
        ),
    ] = None,
) -> None:
    """Show the training rows behind a prediction.

    Each comes with its weight in the vote, and each column with its share of the distance.

    \b
    Examples:
      nearkin explain bank.nearkin new.csv
      nearkin explain bank.nearkin new.csv --line 12 --line 40
    """
    from nearkin.study.saved import open_model

    saved = open_model(model)
    if not hasattr(saved.model, "explain"):
        raise ValueError(f"{model} holds a {type(saved.model).__name__}, which cannot explain.")
    origin = saved.origin
    for order, (place, query) in enumerate(saved.pick(file, reading, line or [])):
        (explanation,) = saved.model.explain(query)
        if order:
            terminal.say()
        terminal.say(f"{file}, {place}, beside its neighbours in {origin.file}", "bold")
        terminal.block(explanation.text(terminal.width(), saved.line_of, origin.unit))
