"""The only classes that a file can name: the public estimators, and the records listed here.

Files hold these names, so a name never changes. A class that is renamed or moved keeps its key.
An index with an unlisted record in it is saved without its cache, and is rebuilt when loaded.
"""

import enum
import importlib
import inspect
import sys
from typing import Any

import nearkin

RECORDS = {
    # Metrics
    "Boolean": "metrics.columnwise.Boolean",
    "BrayCurtis": "metrics.columnwise.BrayCurtis",
    "Canberra": "metrics.columnwise.Canberra",
    "Cosine": "metrics.angles.Cosine",
    "Gower": "metrics.columnwise.Gower",
    "Hamming": "metrics.columnwise.Hamming",
    "Haversine": "metrics.angles.Haversine",
    "Mahalanobis": "metrics.norms.Mahalanobis",
    "MarkedGaps": "metrics.variants.MarkedGaps",
    "Minkowski": "metrics.norms.Minkowski",
    "NanEuclidean": "metrics.columnwise.NanEuclidean",
    "Precomputed": "metrics.given.Precomputed",
    "SquaredEuclidean": "metrics.norms.SquaredEuclidean",
    "WeightedCorrelation": "metrics.variants.WeightedCorrelation",
    "WeightedCounts": "metrics.variants.WeightedCounts",
    # Indexes
    "Recipe": "indexes.recipe.Recipe",
    "BallTree": "indexes.tree.BallTree",
    "BoxTree": "indexes.tree.BoxTree",
    "Inverted": "indexes.inverted.Inverted",
    "Lookup": "indexes.lookup.Lookup",
    "Outline": "indexes.sharded.Outline",
    "Repeats": "indexes.repeats.Repeats",
    "Scan": "indexes.scan.Scan",
    "Aim": "indexes.approximate.calibrated.Aim",
    "Calibrated": "indexes.approximate.calibrated.Calibrated",
    "Graph": "indexes.approximate.graph.Graph",
    "InvertedFile": "indexes.approximate.ivf.InvertedFile",
    "Hashing": "indexes.approximate.lsh.Hashing",
    "LikelyBytes": "indexes.approximate.likely.LikelyBytes",
    "RowBytes": "indexes.approximate.likely.RowBytes",
    "Bits": "indexes.coding.Bits",
    "Doubles": "indexes.coding.Doubles",
    "GridBytes": "indexes.coding.GridBytes",
    "ScaledBytes": "indexes.coding.ScaledBytes",
    "Singles": "indexes.coding.Singles",
    # Estimators
    "CategoryCodes": "estimators.columns.CategoryCodes",
    "Fitted": "estimators.base.Fitted",
    "Labels": "estimators.targets.Labels",
    "Numbering": "estimators.numbering.Numbering",
    "Numbers": "estimators.targets.Numbers",
    # Tuning
    "Blend": "tuning.blending.blend.Blend",
    "Choices": "tuning.blending.blend.Choices",
    "Encoder": "tuning.preparing.features.Encoder",
    "Flags": "tuning.preparing.flags.Flags",
    "Measures": "tuning.preparing.measures.Measures",
    "Panel": "tuning.blending.blend.Panel",
    "Space": "tuning.preparing.space.Space",
    "Table": "tuning.preparing.table.Table",
    "Thinning": "tuning.blending.thinning.Thinning",
    "Tuned": "tuning.sweeping.base.Tuned",
    "Vote": "tuning.blending.votes.Vote",
    # Tasks
    "Densities": "tasks.outliers.Densities",
    "Donated": "tasks.imputer.Donated",
    "Oddness": "tasks.detecting.Oddness",
    "Ratings": "tasks.ratings.Ratings",
    "Resampling": "tasks.resampling.Resampling",
    "Tastes": "tasks.recommender.Tastes",
}
_PUBLIC = frozenset(vars(nearkin)["__all__"])
_KEYS = {f"nearkin.{place}": name for name, place in RECORDS.items()}


class UnknownNameError(ValueError):
    """A file names a class, a field or a parameter that this version does not have."""


def record_name(kind: type) -> str | None:
    return _KEYS.get(f"{kind.__module__}.{kind.__qualname__}")


def record_named(name: str) -> Any:
    if name not in RECORDS:
        raise UnknownNameError(f"a record called {name!r}")
    module, _, attribute = RECORDS[name].rpartition(".")
    return getattr(importlib.import_module(f"nearkin.{module}"), attribute)


def model_name(kind: type) -> str | None:
    name = kind.__name__
    is_public = kind.__module__.startswith("nearkin.") and name in _PUBLIC
    return name if is_public and getattr(nearkin, name) is kind else None


def model_named(name: str) -> Any:
    kind = getattr(nearkin, name) if name in _PUBLIC else None
    if not isinstance(kind, type):
        raise UnknownNameError(f"an estimator called {name!r}")
    return kind


def enum_member(module: str, path: str, name: str) -> Any:
    """Return a member of an Enum that the program has defined already, or else None.

    Nothing is imported, and no property or other hook is called on the way.
    """
    kind: Any = sys.modules.get(module)
    for part in path.split("."):
        kind = inspect.getattr_static(kind, part, None)
    return kind.__members__.get(name) if issubclass(type(kind), enum.EnumMeta) else None
