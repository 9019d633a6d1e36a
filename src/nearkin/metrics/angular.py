"""Metrics of direction, which become Euclidean between points on a sphere."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._core.rows import Rows, largest_magnitude
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import cached_property
from nearkin.metrics.base import ROUNDING, Metric, WeightedMetric, check_magnitude
from nearkin.metrics.minkowski import EUCLIDEAN
from nearkin.metrics.references import Angle, GreatCircle, Reference, distance, to_directions


class Cosine(Metric):
    """One minus the cosine, or one minus the correlation. A zero row is 1 from everything."""

    centred: bool = False

    geometry = EUCLIDEAN
    transforms_any_dtype = True

    @cached_property
    def reference(self) -> Reference:
        return Angle(self.centred)

    def check(self, rows: Rows) -> None:
        if self.centred:
            check_magnitude(rows, "correlation")

    def transform(self, rows: Array) -> tuple[Array, float]:
        return self._directions(rows, zero_length=1.0)

    def transform_queries(self, queries: Array) -> tuple[Array, float]:
        # A zero query stays at the origin, equally far from every row.
        return self._directions(queries, zero_length=0.0)

    def _directions(self, rows: Array, zero_length: float) -> tuple[Array, float]:
        points = np.empty((len(rows), self.width + 1))
        to_directions(frozen(np.ascontiguousarray(rows)), self.centred, zero_length, points)
        return points, (self.width + 8) * ROUNDING

    def to_geometry(self, distances: Array) -> Array:
        return np.sqrt(2 * np.minimum(distances, 2))

    def column_terms(self, query: Array, rows: Array) -> Array:
        """One minus the cosine is half the squared distance between the two unit vectors."""
        directions, _ = self.transform(np.vstack([query, rows]))
        return (directions[1:, :-1] - directions[0, :-1]) ** 2


def check_latitude_first(metric: Any, names: tuple[Any, ...] | None) -> None:
    """Refuse, under haversine, columns named longitude then latitude. Their values may not tell."""
    if metric != "haversine" or names is None or len(names) != 2:
        return
    # Both names may have either word in a prefix, as long_beach_lat and long_beach_lon do.
    longitudes, latitudes = (
        [len(re.findall(word, str(name), re.IGNORECASE)) for name in names]
        for word in ("lon|lng|[经經経]度", "lat|[纬緯]度")
    )
    if longitudes[0] > longitudes[1] and latitudes[0] < latitudes[1]:
        raise ValueError(
            f"metric='haversine' takes (latitude, longitude), but the columns of X are "
            f"{list(names)}. Put the latitude first: X[{list(names[::-1])}]."
        )


class Haversine(Metric):
    """The angle between (latitude, longitude) pairs in radians."""

    geometry = EUCLIDEAN
    reference = GreatCircle()

    def check(self, rows: Rows) -> None:
        for column, name, limit in ((0, "latitude", math.pi / 2), (1, "longitude", 2 * math.pi)):
            peak = largest_magnitude(rows[:, column])
            if peak > limit * (1 + 1e-6):  # float32 rounds the pole upwards.
                raise ValueError(
                    f"metric='haversine' takes (latitude, longitude) in radians, but a {name} "
                    f"in column {column} has size {peak:g}, above {limit:.3f}. Convert degrees "
                    "with np.radians(X), and put the latitude first."
                )

    def transform(self, rows: Array) -> tuple[Array, float]:
        points = np.empty((len(rows), 3))
        sines, cosines = np.sin(rows), np.cos(rows)
        points[:, 0] = cosines[:, 0] * cosines[:, 1]
        points[:, 1] = cosines[:, 0] * sines[:, 1]
        points[:, 2] = sines[:, 0]
        return points, 64 * ROUNDING

    def to_geometry(self, distances: Array) -> Array:
        return 2 * np.sin(np.minimum(distances, math.pi) / 2)

    def column_terms(self, query: Array, rows: Array) -> Array:
        terms = np.sin((rows - query) / 2) ** 2
        terms[:, 1] *= np.abs(np.cos(rows[:, 0]) * np.cos(query[0]))
        return terms

    def verify(self) -> None:
        if self.width != 2:
            raise ValueError(f"haversine has {self.width} columns")


class WeightedCorrelation(WeightedMetric):
    """The cosine distance between rows less their weighted means, in weighted columns."""

    geometry = Cosine.geometry

    @cached_property
    def reference(self) -> "_WeightedAngle":
        return _WeightedAngle(self.weights, int(self.weights.argmax()))

    def check(self, rows: Rows) -> None:
        check_magnitude(rows, "correlation")

    def transform(self, rows: Array) -> tuple[Array, float]:
        return Cosine(self.width).transform(self._centred(rows))

    def transform_queries(self, queries: Array) -> tuple[Array, float]:
        return Cosine(self.width).transform_queries(self._centred(queries))

    def to_geometry(self, distances: Array) -> Array:
        return Cosine(self.width).to_geometry(distances)

    def _centred(self, rows: Array) -> Array:
        centred = np.empty(rows.shape)
        _centre_all(self.reference, rows, centred)
        return centred

    def column_terms(self, query: Array, rows: Array) -> Array:
        centred = self._centred(np.vstack([query, rows]))
        return Cosine(self.width).column_terms(centred[0], centred[1:])


class _WeightedAngle(NamedTuple):
    weights: Array
    anchor: int  # A column that has weight. Measured from it, a constant row is exactly 0.

    def slow_path(self, a: Array, b: Array, spare: Array) -> float:
        _centre(self, a, spare)
        _centre(self, b, b)
        return distance(Angle(False), spare, b, spare)


@inline
def _centre(angle: _WeightedAngle, row: Array, out: Array) -> None:
    origin, mean = row[angle.anchor], 0.0
    for column in range(len(row)):
        mean += angle.weights[column] * (row[column] - origin)
    for column in range(len(row)):
        out[column] = (row[column] - origin - mean) * math.sqrt(angle.weights[column])


@kernel
def _centre_all(angle: _WeightedAngle, rows: Array, out: Array) -> None:
    for index in range(len(rows)):
        _centre(angle, rows[index], out[index])
