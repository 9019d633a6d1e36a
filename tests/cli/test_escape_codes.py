"""Text from a file is spelled out on a terminal, and kept whole in a file."""

import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nearkin.cli.app import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")

CODES = "\x1b]0;title\x07\x9b2J\x08\x7f\u202e\u2066z"
SPELLED = r"\x1b]0;title\x07\x9b2J\x08\x7f\u202e\u2066z"
OBEYED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
STYLES = re.compile(r"\x1b\[[\d;?]*[mhlAK]|\r(?=\x1b\[)")  # nearkin's own colours and bars.


@pytest.fixture(scope="module")
def files(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    x = np.random.default_rng(0).normal(size=80).round(3)
    table = pd.DataFrame(
        {
            f"x{CODES}": np.where(np.arange(80) == 5, np.nan, x),
            "site": np.where(x > 1.2, f"far{CODES}", "near the old harbour wall"),
            "y": np.where(x > 0.9, f"up{CODES}", "down"),
        }
    )
    table.to_csv(folder / "table.csv", index=False)
    table[["site"]].to_csv(folder / "short.csv", index=False)
    run("fit", folder / "table.csv", "--target", "y", "--out", folder / "model")
    return folder


def on_a_terminal(command):
    """Run a command, in which TTY stands for the terminal's path, and return what that received."""
    screen, device = os.openpty()

    def read():
        parts = []
        with contextlib.suppress(OSError):  # How Linux reports the end.
            while part := os.read(screen, 1 << 16):
                parts.append(part)
        os.close(screen)
        return b"".join(parts).decode()

    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(read)
        with (
            open(device, "w", encoding="utf-8") as stream,
            contextlib.redirect_stdout(stream),
            contextlib.redirect_stderr(stream),
        ):
            main(command.replace("TTY", os.ttyname(device)).split())
        return received.result()


@pytest.mark.parametrize(
    "command",
    [
        "predict model table.csv --keep site",
        "predict model table.csv --raw",
        "predict model table.csv --out TTY",
        "predict model short.csv",
        "impute table.csv",
        "impute table.csv --raw --out TTY",
        "outliers table.csv --out TTY",
        "similar table.csv --line 2 --out TTY",
        "explain model table.csv --line 2",
        "evaluate model table.csv",
        "fit table.csv --target y --out again",
        "fit table.csv --target absent",
    ],
)
def test_labels_cannot_drive_the_terminal(files, command, monkeypatch):
    monkeypatch.chdir(files)

    shown = STYLES.sub("", on_a_terminal(command))

    assert SPELLED[:8] in shown
    assert OBEYED.findall(shown) == []


def test_a_file_or_a_pipe_gets_the_text_whole(files, run):
    piped = run("predict", files / "model", files / "table.csv").rows
    run("impute", files / "table.csv", "--out", "filled.csv")

    assert {row["prediction"] for row in piped} == {"down", f"up{CODES}"}
    assert f"far{CODES}" in Path("filled.csv").read_text("utf-8")
