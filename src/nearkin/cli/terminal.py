"""Writing to the terminal. Text from a file is only ever shown, never obeyed."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nearkin import wording

if TYPE_CHECKING:
    from nearkin.tables.source import Note

_MAX_WIDTH = 100


def printable(text: object) -> str:
    """Return text with control codes, and what the terminal cannot encode, spelled out."""
    spelled = wording.printable(str(text))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return spelled.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", style: str = "", indent: int = 0, wrap: bool = True) -> None:
    """Print a paragraph. A path or a command that is not wrapped can be copied whole."""
    from rich.cells import cell_len
    from rich.text import Text

    console, line = _console(), Text(printable(text), style)
    room = console.width - indent if wrap else cell_len(line.plain) + 1
    for part in line.wrap(console, room):
        part.rstrip()
        console.print(Text(" " * indent) + part, soft_wrap=True)


def block(text: str) -> None:
    """Print lines that are already laid out."""
    print(*map(printable, text.split("\n")), sep="\n")


def width() -> int:
    return int(_console().width)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def warn(text: str) -> None:
    _console(stderr=True).print(f"Note: {printable(text)}", style="yellow", soft_wrap=True)


def warn_all(notes: Iterable["Note"]) -> None:
    for note in notes:
        warn(str(note))


def fail(text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    _console(stderr=True).print(f"Error: {lines}", style="red", soft_wrap=True)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), align: str = "") -> None:
    """Print aligned columns. `align` has an "r" in the place of each that is set flush right."""
    from rich.padding import Padding
    from rich.table import Table

    cells = [[printable(cell) for cell in row] for row in rows]
    grid = Table(box=None, show_header=bool(header), header_style="dim", pad_edge=False)
    for place in range(len(header or cells[0])):
        grid.add_column(
            printable(header[place]) if header else "",
            justify="right" if align[place : place + 1] == "r" else "left",
            overflow="fold",
        )
    for row in cells:
        grid.add_row(*row)
    console = _console()
    with console.capture() as drawn:
        console.print(Padding.indent(grid, 2))
    print(*map(str.rstrip, drawn.get().splitlines()), sep="\n")


def show_json(values: dict[str, Any]) -> None:
    """An undefined score is null, since JSON has no NaN."""
    print(json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None), indent=2))


@contextlib.contextmanager
def progress(
    what: str, total: int | None = None, hidden: bool = False
) -> Iterator[Callable[..., None]]:
    """Show a bar, on a terminal only. Call what it yields with each number of steps done."""
    if hidden or not sys.stderr.isatty():
        yield lambda steps=1: None
        return
    from rich import progress as bars

    count = "{task.percentage:.0f}%" if total else "{task.fields[count]}"
    columns = "{task.description}", bars.BarColumn(), count, bars.TimeElapsedColumn()
    console = _console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total, count="")

        def advance(steps: float = 1) -> None:
            bar.update(task, advance=steps, count=f"{bar.tasks[0].completed + steps:,.0f}")

        yield advance


def _console(stderr: bool = False) -> Any:
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _MAX_WIDTH) if console.is_terminal else _MAX_WIDTH
    return console
