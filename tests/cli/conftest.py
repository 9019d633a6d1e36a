"""Commands run in this process, on small tables whose answers are known."""

import contextlib
import csv
import io
import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from nearkin.cli.app import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def words(self):
        """The output, whatever the width at which it was wrapped."""
        return " ".join(self.out.split())

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out, newline="")))

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def run():
    def run(*arguments, code=0):
        with (
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            outcome = Outcome(main([*map(str, arguments)]), out.getvalue(), err.getvalue())
        assert outcome.code == code, outcome.err
        return outcome

    return run


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def _birds(n_rows=90, seed=0):
    """Length tells the kinds apart, but for some overlap, and with the site it gives the mass."""
    rng = np.random.default_rng(seed)
    kind, site = rng.integers(3, size=n_rows), rng.integers(2, size=n_rows)
    length = (10 + 3 * kind + rng.normal(size=n_rows)).round(2)
    return pd.DataFrame(
        {
            "ring id": [f"R{seed}-{n}" for n in range(n_rows)],
            "length": length,
            "wing": (kind + rng.normal(size=n_rows)).round(2),
            "site": np.array(["01", "02"])[site],
            "adult": rng.random(n_rows) < 0.5,
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(30, size=n_rows), "D"),
            "mass": (5 * length + 20 * site + 4 * rng.normal(size=n_rows)).round(1),
            "kind": np.array(["007", "NA", "=海鸥"])[kind],
        }
    )


@pytest.fixture(scope="session")
def birds():
    return _birds


class Fitted(NamedTuple):
    table: object
    model: object
    page: object
    outcome: Outcome


def _fitted(run, folder, *options):
    table, model = folder / "birds.csv", folder / "birds.nearkin"
    _birds().to_csv(table, index=False)
    outcome = run("fit", table, "--out", model, *options)
    return Fitted(table, model, folder / "birds.nearkin.html", outcome)


@pytest.fixture(scope="session")
def classifier(run, tmp_path_factory):
    return _fitted(run, tmp_path_factory.mktemp("classifier"), "--target", "kind")


@pytest.fixture(scope="session")
def regressor(run, tmp_path_factory):
    return _fitted(run, tmp_path_factory.mktemp("regressor"), "--target", "mass", "--json")
