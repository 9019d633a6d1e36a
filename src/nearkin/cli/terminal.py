"""Where a command's results go: to the terminal, which only ever shows a file's text and never
obeys it, or to a file, which is never one of the inputs and is never left half written.
"""

import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TextIO, cast

from nearkin import wording

if TYPE_CHECKING:
    from rich.console import Console

    from nearkin.tables.source import Note

_MAX_WIDTH = 100
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".npz", ".pdf")
_BETWEEN_BREAKS = re.compile(r"[^\t\n]+")  # Tabs and newlines lay a table out.


def say(text: str = "", style: str = "", indent: int = 0, wrap: bool = True) -> None:
    """Print a paragraph. A path or a command that is not wrapped can be copied whole."""
    from rich.cells import cell_len
    from rich.text import Text

    console, line = _console(), Text(printable(text), style)
    line_width = console.width - indent if wrap else cell_len(line.plain) + 1
    for part in line.wrap(console, line_width):
        part.rstrip()
        console.print(Text(" " * indent) + part, soft_wrap=True)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def block(text: str) -> None:
    """Print lines that are already laid out."""
    print(*map(printable, text.split("\n")), sep="\n")


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), align: str = "") -> None:
    """Print aligned columns. `align` has "l" or "r" for each of the first."""
    cells = [[printable(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    console = _console()
    for number, line in enumerate(wording.tabulated(cells, align, console.width - 2)):
        style = "dim" if header and number == 0 else None
        console.print(f"  {line}".rstrip(), style=style, soft_wrap=True)


def show_json(values: dict[str, Any]) -> None:
    """An undefined score is null, since JSON has no NaN."""
    print(json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None), indent=2))


def warn(text: str) -> None:
    _console(stderr=True).print(f"Note: {printable(text)}", style="yellow", soft_wrap=True)


def warn_all(notes: Iterable["Note"]) -> None:
    for note in notes:
        warn(str(note))


def fail(text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    _console(stderr=True).print(f"Error: {lines}", style="red", soft_wrap=True)


@contextlib.contextmanager
def progress(
    what: str, total: int | None = None, disable: bool = False
) -> Iterator[Callable[[float], None]]:
    """Show a bar, on a terminal only. Call what it yields with the amount done so far."""
    if disable or not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import progress as bars

    count = "{task.percentage:.0f}%" if total else "{task.fields[count]}"
    columns = "{task.description}", bars.BarColumn(), count, bars.TimeElapsedColumn()
    console = _console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total, count="")
        yield lambda done: bar.update(task, completed=done, count=f"{done:,.0f}")


def width() -> int:
    return _console().width


def printable(text: object) -> str:
    """Return text with control codes, and what the terminal cannot encode, spelled out."""
    spelled = wording.printable(str(text))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return spelled.encode(encoding, "backslashreplace").decode(encoding)


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _MAX_WIDTH) if console.is_terminal else _MAX_WIDTH
    return console


class OutputError(Exception):
    """A result cannot be written where it was asked for."""


def check_output(path: Path | None, *others: Path | None) -> None:
    """Refuse, before any work is done, an output that is one of `others` or cannot be written."""
    if path is None:
        for other in filter(None, others):
            if _is_standard_output(other):
                raise OutputError(f"Standard output goes to {other}, an input. Send it elsewhere.")
        return
    if any(other is not None and _same_file(path, other) for other in others):
        reason = "this command already uses that file"
    elif path.is_dir():
        reason = "it is a folder"
    elif path.suffix.lower() in _OTHER_FORMATS:
        reason = f"tables are written as CSV, and nothing is written as {path.suffix}"
    elif not path.parent.is_dir():
        reason = f"there is no folder {path.parent}"
    elif not os.access(path if path.exists() else path.parent, os.W_OK):
        reason = "you may not write there"
    else:
        return
    raise OutputError(f"Cannot write {path}: {reason}. Choose another path.")


@contextlib.contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Report a failure to write as one about `path`."""
    try:
        yield
    except OSError as error:
        if error.filename not in (None, str(path)) or isinstance(error, BrokenPipeError):
            raise
        reason = error.strerror or error
        raise OutputError(f"Cannot write {path}: {reason}. Choose another path.") from error


@contextlib.contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """Yield a UTF-8 file that appears at `path` once it is whole, or else standard output."""
    from nearkin.storage.container import replacing

    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        with writing("standard output"):
            yield _guarded(sys.stdout)
            sys.stdout.flush()
        return
    is_device = path.exists() and not path.is_file()  # Such as /dev/null, which must stay one.
    with writing(path), path.open("wb") if is_device else replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            yield _guarded(text)
        finally:
            text.detach()


def _guarded(stream: TextIO) -> TextIO:
    """Return the stream or, for a terminal, one that spells out what that would obey."""
    if not stream.isatty():
        return stream

    def write(text: str) -> int:
        return stream.write(_BETWEEN_BREAKS.sub(lambda run: wording.printable(run[0]), text))

    return cast(TextIO, SimpleNamespace(write=write))


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def _is_standard_output(path: Path) -> bool:
    """After `>> FILE`, a command would add to its own input."""
    with contextlib.suppress(OSError):
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False
