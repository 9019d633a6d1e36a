"""The list of commands, and how a failure becomes a message and an exit code."""

import contextlib
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import nearkin
from nearkin.cli import terminal
from nearkin.cli.fit import demo, fit
from nearkin.cli.model_commands import evaluate, explain, predict
from nearkin.cli.outputs import OutputError
from nearkin.cli.table_commands import impute, outliers, similar
from nearkin.cli.warmup import warmup

BAD_INPUT, BAD_OUTPUT = 1, 3  # A mistyped command line is 2, and Ctrl-C is 130.

_EXAMPLES = """\b
Examples:
  nearkin demo
  nearkin fit bank.csv --target y
  nearkin predict bank.nearkin new.csv --out answers.csv
  nearkin fit --help
"""

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (fit, predict, evaluate, explain, similar, outliers, impute, demo, warmup):
    app.command()(command)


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
        terminal.fail(str(error))
        return BAD_OUTPUT
    except ValueError as error:  # The library's word for input that it cannot use.
        terminal.fail(str(error))
        return BAD_INPUT
    except MemoryError as error:
        terminal.fail(f"Out of memory ({error}). Use fewer rows or columns.")
        return BAD_INPUT
    except OSError as error:
        terminal.fail(
            f"Cannot open {error.filename}: {error.strerror}. Check the path."
            if error.filename
            else str(error)
        )
        return BAD_INPUT
    return 0
