"""Writing to the terminal. Text from a file is only ever shown, never obeyed."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.tables.source import Note

_MAX_WIDTH = 100


def printable(text: object) -> str:
    """Return text with control codes, and what the terminal cannot encode, spelled out."""
    from nearkin.estimators.explaining import display

    spelled = display.printable(str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return spelled.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", style: str = "") -> None:
    """Print a paragraph."""
    _console().print(printable(text), style=style)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def warn(text: str) -> None:
    _console(stderr=True).print(f"Note: {printable(text)}", style="yellow", soft_wrap=True)


def with_flag(note: "Note") -> str:
    """Return a note on how a file was read, with the option that overrides it."""
    return note.text + f" [--{note.option.replace('_', '-')}]" * bool(note.option)


def warn_all(notes: Iterable["Note"]) -> None:
    for note in notes:
        warn(with_flag(note))


def fail(text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    _console(stderr=True).print(f"Error: {lines}", style="red", soft_wrap=True)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), right: str = "") -> None:
    """Print aligned columns. `right` has an "r" in the place of each that is set flush right."""
    from rich.padding import Padding
    from rich.table import Table

    cells = [[printable(cell) for cell in row] for row in rows]
    grid = Table(box=None, show_header=bool(header), header_style="dim", pad_edge=False)
    for place in range(len(header or cells[0])):
        grid.add_column(
            printable(header[place]) if header else "",
            justify="right" if right[place : place + 1] == "r" else "left",
            overflow="fold",
        )
    for row in cells:
        grid.add_row(*row)
    _console().print(Padding.indent(grid, 2))


@contextlib.contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar, on a terminal only. Call what it yields with each number of steps done."""
    from rich.progress import Progress

    console, hidden = _console(stderr=True), not sys.stderr.isatty()
    with contextlib.ExitStack() as stack:
        bar = Progress(console=console, transient=True, redirect_stdout=False)
        task = bar.add_task(what, total=total)
        if not hidden:
            stack.enter_context(bar)
        yield lambda steps=1: bar.advance(task, steps)


def _console(stderr: bool = False) -> Any:
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _MAX_WIDTH) if console.is_terminal else _MAX_WIDTH
    return console
