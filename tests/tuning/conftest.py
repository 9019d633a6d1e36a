import numpy as np
import pandas as pd
import pytest

TOWNS = {"Lyon": 0.0, "Oslo": 2.0, "Pune": -2.0, "Quito": 1.0}


@pytest.fixture(scope="session")
def shop():
    """Makes a table with every kind of column, and takings to which all but `noise` add."""

    def make(n_rows, seed=0):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(
            {
                "size": rng.lognormal(4, 1, n_rows),
                "town": rng.choice(list(TOWNS), n_rows),
                "open": rng.random(n_rows) < 0.5,
                "day": pd.Timestamp("2020-01-01")
                + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
                "note": [
                    f"{rng.choice(['Sale', 'quiet'])} week, till {rng.integers(10**6)}"
                    for _ in range(n_rows)
                ],
                "staff": np.where(rng.random(n_rows) < 0.3, np.nan, rng.integers(9, size=n_rows)),
                "noise": rng.normal(0, 1000, n_rows),
            }
        )
        y = np.log(frame["size"]) + frame.town.map(TOWNS) + 2 * frame.open
        y += 2 * (frame.day.dt.day_of_week >= 5) + 2 * frame.note.str.startswith("Sale")
        return frame, (y + 2 * frame.staff.isna()).to_numpy() + rng.normal(0, 0.1, n_rows)

    return make
