"""All that a file can name, and what stands for it in the code. A name in files never changes, so
renaming or moving a class or a field changes only the code's side of its entry.
"""

import datetime
import decimal
import enum
import fractions
import functools
import importlib
import inspect
import numbers
import sys
import types
import typing
import uuid
import zoneinfo
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

import nearkin
from nearkin._runtime.record import Record, UnknownNameError


class Saved(NamedTuple):
    """How one kind of record is written."""

    path: str  # Of its class, under `nearkin`. Loading imports only the classes that a file has.
    attributes: dict[str, str]  # For each field's name in a file, its name in the class.


def _saved(path: str, fields: str) -> Saved:
    """A field is listed as `name`, or as `name_in_files=name_in_class` once it has been renamed."""
    names = (field.split("=") for field in fields.split())
    return Saved(path, {each[0]: each[-1] for each in names})


# Each record by its name in files.
RECORDS = {
    # Metrics
    "Boolean": _saved("metrics.columnwise.Boolean", "width name"),
    "BrayCurtis": _saved("metrics.columnwise.BrayCurtis", "width"),
    "Canberra": _saved("metrics.columnwise.Canberra", "width"),
    "Cosine": _saved("metrics.angular.Cosine", "width centred"),
    "Gower": _saved("metrics.columnwise.Gower", "width factors"),
    "Hamming": _saved("metrics.columnwise.Hamming", "width binary"),
    "Haversine": _saved("metrics.angular.Haversine", "width"),
    "Mahalanobis": _saved("metrics.minkowski.Mahalanobis", "width whitening"),
    "MarkedGaps": _saved("metrics.columnwise.MarkedNanEuclidean", "width marker squared"),
    "Minkowski": _saved("metrics.minkowski.Minkowski", "width p factors"),
    "NanEuclidean": _saved("metrics.columnwise.NanEuclidean", "width"),
    "Precomputed": _saved("metrics.supplied.Precomputed", "width"),
    "SquaredEuclidean": _saved("metrics.minkowski.SquaredEuclidean", "width"),
    "WeightedCorrelation": _saved("metrics.angular.WeightedCorrelation", "width shares=weights"),
    "WeightedCounts": _saved("metrics.columnwise.WeightedCounts", "width name shares=weights"),
    # Indexes and their quantizers
    "Recipe": _saved("index.factory.IndexConfig", "algorithm k recall seed queries"),
    "BallTree": _saved(
        "index.tree.BallTreeIndex",
        "rows metric panels children visits coding=quantizer places=ids fences=volumes",
    ),
    "BoxTree": _saved(
        "index.tree.KDTreeIndex",
        "rows metric panels children visits coding=quantizer places=ids fences=volumes",
    ),
    "Inverted": _saved(
        "index.sparse.SparseInvertedIndex",
        "rows metric scale columns ranks postings common sizes reads",
    ),
    "Lookup": _saved("index.precomputed.PrecomputedIndex", "rows metric"),
    "Repeats": _saved("index.deduplicated.DeduplicatedIndex", "rows metric distinct groups"),
    "Scan": _saved("index.flat.FlatIndex", "rows metric panels coding=quantizer facts=stats"),
    "Aim": _saved("index.calibration.RecallTarget", "k recall seed queries"),
    "Calibrated": _saved(
        "index.calibration.CalibratedIndex", "rows metric inner families effort measured aim=target"
    ),
    "Graph": _saved("index.graph.GraphIndex", "rows metric codes links coding=quantizer"),
    "InvertedFile": _saved(
        "index.ivf.IVFIndex",
        "rows metric panels coding=quantizer guide=coarse_quantizer centres=centroids facts=stats "
        "places=ids starts=indptr",
    ),
    "Hashing": _saved(
        "index.lsh.LSHIndex",
        "rows metric codes offsets members coding=quantizer poles=hyperplanes starts=indptr",
    ),
    "LikelyBytes": _saved(
        "index.approximate.ExpectedErrorQuantizer", "metric scale origin blur=transform_error"
    ),
    "RowBytes": _saved(
        "index.approximate.RowMajorQuantizer",
        "metric scale origin blur=transform_error halved=four_bit",
    ),
    "Bits": _saved("index.quantizers.BinaryQuantizer", "metric scale origin blur=transform_error"),
    "Doubles": _saved(
        "index.quantizers.Float64Quantizer", "metric scale origin blur=transform_error"
    ),
    "GridBytes": _saved(
        "index.quantizers.Uint8Quantizer", "metric scale origin blur=transform_error step"
    ),
    "ScaledBytes": _saved(
        "index.quantizers.Int8Quantizer", "metric scale origin blur=transform_error"
    ),
    "Singles": _saved(
        "index.quantizers.Float32Quantizer", "metric scale origin blur=transform_error"
    ),
    # Tables and estimators
    "CategoryCodes": _saved("data.frames.CategoryCodes", "categories contents=kinds"),
    "Table": _saved("data.table.Table", "names kinds cells levels identifiers untidy=coerced"),
    "Fitted": _saved(
        "estimators.state.Fitted",
        "index names codes targets metric_name metric_params numbering relative_weights outliers "
        "multiplicities=sample_weight recipe=config",
    ),
    "Labels": _saved("data.targets.Labels", "classes codes class_weights sizes"),
    "Numbering": _saved("estimators.state.Numbering", "n_dropped kept"),
    "Numbers": _saved("data.targets.Numbers", "values flat"),
    "Outline": _saved(
        "distributed.index.Manifest", "name sizes algorithm recall multiplicities=counts"
    ),
    # Automatic mode
    "Blend": _saved(
        "auto.ensemble.Ensemble",
        "indexes table targets limits numbering groups times n_tuned first_added least_k "
        "choices=tuned recipes=configs",
    ),
    "Choices": _saved(
        "auto.ensemble.Hyperparameters",
        "encoder class_weight column_weights overview curve panels=member_groups "
        "blend_worth=prior_strength thinning=undersampling",
    ),
    "Encoder": _saved(
        "auto.encoders.Encoder", "n_columns version measures=numeric flags=token_encoders"
    ),
    "Flags": _saved("auto.encoders.TokenEncoder", "source tokens"),
    "Measures": _saved(
        "auto.encoders.NumericEncoder",
        "sources periods phases units means deviations quantiles overhang",
    ),
    "Panel": _saved("auto.ensemble.MemberGroup", "space=embedding votes=predictors shares=weights"),
    "Space": _saved("auto.embedding.Embedding", "title scaling metric kept mapping"),
    "Thinning": _saved("auto.ensemble.Undersampling", "label rate least_rows stride"),
    "Vote": _saved("auto.predictors.Predictor", "k weighting ridge taper max_slopes"),
    # Cross-validation and the tasks
    "Tuned": _saved(
        "model_selection.cv.FittedSearch",
        "grid preprocessor model names width originals means=mean_scores parts=fold_scores",
    ),
    "Densities": _saved("tasks.outliers.Densities", "radii reaches"),
    "Donated": _saved(
        "tasks.imputer.FittedImputer", "index names codes typical keeps_zones had_gaps=had_missing"
    ),
    "Oddness": _saved("tasks.outliers.OutlierScores", "k scores threshold basis"),
    "Ratings": _saved("tasks.ratings.Ratings", "users items table min_rating headings"),
    "Resampling": _saved("tasks.samplers.FittedSampler", "names width quotas sources"),
    "Tastes": _saved(
        "tasks.recommender.FittedRecommender", "ratings by_item neighbors weights leaders=nodes"
    ),
}
_RECORD_NAMES = {f"nearkin.{each.path}": name for name, each in RECORDS.items()}

# The parts of a built index, which is only a cache. Raise a number when that record's fields, or
# what its arrays mean, change: each saved index that has it is then built again from its rows.
LAYOUTS = {
    "Scan": 1, "BoxTree": 1, "BallTree": 1, "Inverted": 1, "Lookup": 1, "Repeats": 1,
    "InvertedFile": 1, "Graph": 1, "Hashing": 1, "Calibrated": 1, "Aim": 1,
    # Quantizers, which several kinds of index have in common.
    "Singles": 1, "Doubles": 1, "Bits": 1, "ScaledBytes": 1, "GridBytes": 1,
    "LikelyBytes": 1, "RowBytes": 1,
}  # fmt: skip

# What may stand for a plain type in a field, besides itself.
_ALIKE: dict[Any, Any] = {bool: bool | np.bool_, int: numbers.Integral, float: numbers.Real}
_hints = functools.cache(typing.get_type_hints)


def record_name(kind: type) -> str | None:
    return _RECORD_NAMES.get(f"{kind.__module__}.{kind.__qualname__}")


def record_class(name: str) -> type[Record]:
    if name not in RECORDS:
        raise UnknownNameError(f"a record called {name!r}")
    module, _, attribute = RECORDS[name].path.rpartition(".")
    return getattr(importlib.import_module(f"nearkin.{module}"), attribute)


def model_class(name: str) -> Any:
    """Return an estimator or a tree, or else None. Their public names are as lasting as files."""
    kind = getattr(nearkin, name) if name in vars(nearkin)["__all__"] else None
    return kind if hasattr(kind, "get_params") or hasattr(kind, "query") else None


def enum_member(module: str, path: str, name: str) -> Any:
    """Return a member of an Enum that the program has defined already, or else None.

    Nothing is imported, and no property or other hook is called on the way.
    """
    kind: Any = sys.modules.get(module)
    for part in path.split("."):
        kind = inspect.getattr_static(kind, part, None)
    return kind.__members__.get(name) if issubclass(type(kind), enum.EnumMeta) else None


def check_field(owner: type, name: str, value: Any) -> None:
    """Raise ValueError unless a value is of the type that a class declares for an attribute."""
    hint = _hints(owner).get(name, Any)
    if not _fits(value, hint):
        raise ValueError(f"{owner.__name__}.{name} is a {type(value).__name__}, not {hint}")


def _fits(value: Any, hint: Any) -> bool:
    if hint is Any:
        return True
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if hasattr(origin, "__value__"):  # An alias made by a `type` statement, as NumPy's may be.
        return _fits(value, origin.__value__)
    if not isinstance(value, _ALIKE.get(origin, origin)):
        return False
    if origin in (int, float) and isinstance(value, int):
        return type(value) is not bool and abs(value) < 2**63  # No kernel takes the others.
    if origin is dict and arguments:
        return all(_fits(item, tuple[arguments]) for item in value.items())  # type: ignore[valid-type]
    if origin is tuple and arguments and arguments[-1] is not ...:
        return len(value) == len(arguments) and all(map(_fits, value, arguments))
    if origin in (tuple, list) and arguments and arguments[0] is not Any:
        return all(_fits(item, arguments[0]) for item in value)
    return True


class Scalar(NamedTuple):
    """A kind of single value, beyond JSON's own, that a label, category or column name can be."""

    type_name: str  # The top package and the class, so that pandas need not be imported to look.
    split: Callable[[Any], tuple[Any, ...]]  # Into simpler values.
    join: Callable[..., Any]


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _clock(value: Any) -> tuple[Any, ...]:
    return value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold


def _from_clock(kind: Any) -> Callable[..., Any]:
    return lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _timestamp(instant: Any, zone: Any) -> Any:
    stamp = _pandas().Timestamp(instant)
    if zone is None:
        return stamp
    # Given a name, pandas would open any file as a time zone.
    if not isinstance(zone, datetime.tzinfo):
        raise ValueError(f"{zone!r} is not a time zone")
    return stamp.tz_localize("UTC").tz_convert(zone)


# Each kind of scalar by its tag in files.
SCALARS = {
    "float": Scalar("builtins.float", lambda value: (repr(value),), float),
    "complex": Scalar("builtins.complex", attrgetter("real", "imag"), complex),
    "bytes": Scalar("builtins.bytes", lambda value: (value.hex(),), bytes.fromhex),
    "range": Scalar("builtins.range", attrgetter("start", "stop", "step"), range),
    "decimal": Scalar("decimal.Decimal", lambda value: (str(value),), decimal.Decimal),
    "fraction": Scalar(
        "fractions.Fraction",
        fractions.Fraction.as_integer_ratio,
        lambda top, bottom: fractions.Fraction(top, bottom or 0),
    ),
    "uuid": Scalar("uuid.UUID", lambda value: (str(value),), uuid.UUID),
    "date": Scalar("datetime.date", lambda value: (str(value),), datetime.date.fromisoformat),
    "time": Scalar("datetime.time", _clock, _from_clock(datetime.time)),
    "datetime": Scalar("datetime.datetime", _clock, _from_clock(datetime.datetime)),
    "timedelta": Scalar(
        "datetime.timedelta", attrgetter("days", "seconds", "microseconds"), datetime.timedelta
    ),
    "offset": Scalar("datetime.timezone", lambda zone: (zone.utcoffset(None),), datetime.timezone),
    "zone": Scalar("zoneinfo.ZoneInfo", lambda zone: (zone.key,), zoneinfo.ZoneInfo),
    "pandas.NA": Scalar("pandas.NAType", lambda _: (), lambda: _pandas().NA),
    "pandas.NaT": Scalar("pandas.NaTType", lambda _: (), lambda: _pandas().NaT),
    "pandas.Timestamp": Scalar("pandas.Timestamp", attrgetter("asm8", "tzinfo"), _timestamp),
    "pandas.Timedelta": Scalar(
        "pandas.Timedelta", lambda value: (value.asm8,), lambda length: _pandas().Timedelta(length)
    ),
    "pandas.Interval": Scalar(
        "pandas.Interval", attrgetter("left", "right", "closed"), lambda *p: _pandas().Interval(*p)
    ),
    "pandas.Period": Scalar(
        "pandas.Period",
        attrgetter("ordinal", "freqstr"),
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
}
_SCALAR_TAGS = {scalar.type_name: tag for tag, scalar in SCALARS.items()}


def scalar_tag(kind: type) -> str | None:
    return _SCALAR_TAGS.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}")
