"""From a model to a tree of JSON values and a list of arrays. `decoding` is the way back."""

import contextlib
import enum
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record
from nearkin.distributed.index import ShardedIndex
from nearkin.estimators.base import Compacting
from nearkin.estimators.nearest import BallTree, KDTree
from nearkin.estimators.parameters import UNSAVED
from nearkin.index.base import Index
from nearkin.index.delta import config_of
from nearkin.index.exact import LazyIndex
from nearkin.metrics.supplied import Function
from nearkin.storage import schema
from nearkin.storage.container import is_portable

# Only `fit` reads these parameters, so a model works without the objects that they can hold.
# An estimator lists any more in `_unsaved_parameters`.
_FIT_ONLY = ("cv", "scoring", "random_state")


class UnsavableError(TypeError):
    """A model holds something that a file could bring back only by running code."""


class ModelEncoder:
    """Collects the arrays of what it encodes. `where` names a value, in case it is refused."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.sharded: ShardedIndex | None = None  # Its shards go in files of their own.
        self._positions: dict[tuple[object, ...], int] = {}  # In `arrays`, by address and shape.

    def encode(self, value: Any, where: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return self._each(value, where)
        if kind in (tuple, set):
            return {kind.__name__: self._each(value, where)}
        if isinstance(value, dict):
            return {"dict": [self._each(map(_plain, item), where) for item in value.items()]}
        if tag := schema.scalar_tag(kind):
            return {tag: self._each(schema.SCALARS[tag].split(value), where)}
        if isinstance(value, enum.Enum):
            path = [kind.__module__, kind.__qualname__, value.name]
            if schema.enum_member(*path) is value:  # Not so if a function defined it.
                return {"enum": path}
        if isinstance(value, np.generic):
            return {"scalar": self._scalar(value, where)}
        if isinstance(value, np.ndarray) and not np.ma.is_masked(value):
            return self._array(np.asarray(value), where)
        if scipy.sparse.issparse(value) and value.format in ("csr", "csc"):
            parts = value.data, value.indices, value.indptr, tuple(map(int, value.shape))
            return {"sparse": [kind.__name__, *self._each(parts, where)]}
        if isinstance(value, ShardedIndex):
            if self.sharded not in (None, value):
                raise UnsavableError(f"Cannot save {where}: a folder holds one sharded model.")
            self.sharded = value
            return {"sharded": self._each([value.metric, value.manifest], where)}
        if isinstance(value, Index):
            return {"index": self._index(value, where)}
        if isinstance(value, Record):
            return self._record(value, where)
        if schema.model_class(kind.__name__) is kind:
            return {"model": self._model(value, kind.__name__)}
        raise _refusal(value, where)

    def _each(self, values: Iterable[Any], where: str) -> list[Any]:
        return [self.encode(value, where) for value in values]

    def _scalar(self, value: np.generic, where: str) -> list[str]:
        cell = np.array([value])
        if not is_portable(cell.dtype):
            raise _refusal(value, where)
        cell = cell.astype(cell.dtype.newbyteorder("<"))
        return [cell.dtype.str, cell.tobytes().hex()]

    def _array(self, array: Array, where: str) -> Any:
        if array.dtype.kind in "OT":
            tag = "objects" if array.dtype.kind == "O" else "strings"
            return {tag: [list(array.shape), self._each(array.ravel().tolist(), where)]}
        if not is_portable(array.dtype):
            raise UnsavableError(
                f"Cannot save {where}: arrays of {array.dtype} differ between machines. "
                "Convert it to float64 or to text, and fit again."
            )
        key = array.__array_interface__["data"][0], array.dtype, array.shape, array.strides
        if key not in self._positions:  # An array that several records hold is written once.
            self._positions[key] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._positions[key]}

    def _record(self, record: Record, where: str) -> dict[str, Any]:
        kind = type(record.intact())
        if (name := schema.record_name(kind)) is None:
            raise _refusal(record.function if isinstance(record, Function) else record, where)
        layout, fields = schema.LAYOUTS.get(name), {}
        for field, attribute in schema.RECORDS[name].attributes.items():
            value = getattr(record, attribute)
            # An index inside another is never built again alone, so it needs no config.
            encode = self._record if layout and isinstance(value, Index) else self.encode
            fields[field] = encode(value, f"{where}.{attribute}")
            schema.check_field(kind, attribute, value)  # Else the file could not be loaded.
        return {"record": [name, fields, layout] if layout else [name, fields]}

    def _index(self, index: Index, where: str) -> dict[str, Any]:
        """Hold all that builds the index again and, if the schema lists it, what was built."""
        node = {"recipe": self.encode(config_of(index), where)}
        if isinstance(index, LazyIndex):
            index = index.built()
        node["rows"] = self.encode(index.rows, where)
        node["metric"] = self.encode(index.metric, f"{where}.metric")
        with contextlib.suppress(UnsavableError):
            node["cache"] = self._record(index, where)
        return node

    def _model(self, model: Any, name: str) -> dict[str, Any]:
        fitted: Any
        if isinstance(model, KDTree | BallTree):
            params, fitted = {"sample_weight": model.sample_weight}, model._search
        else:
            params, fitted = model.get_params(deep=False), getattr(model, "_fitted", None)
        if fitted is not None and isinstance(model, Compacting):
            fitted = model._to_save()
        node = {
            "name": name,
            "params": {key: self._parameter(model, key, value) for key, value in params.items()},
            "fitted": self.encode(fitted, name),
        }
        if output := getattr(model, "_sklearn_output_config", None):
            node["output"] = output["transform"]
        return node

    def _parameter(self, model: Any, name: str, value: Any) -> Any:
        try:
            return self.encode(_plain(value), f"{type(model).__name__}'s {name}")
        except UnsavableError:
            if name not in (*_FIT_ONLY, *getattr(model, "_unsaved_parameters", ())):
                raise
            return UNSAVED + _describe(value)


def _plain(value: Any) -> Any:
    """A parameter given as a pandas table, such as a covariance, is only ever read as an array."""
    return np.asarray(value) if hasattr(value, "to_numpy") and np.ndim(value) else value


def _describe(value: Any) -> str:
    return getattr(value, "__name__", None) or " ".join(repr(value).split())[:200]


def _refusal(value: Any, where: str) -> UnsavableError:
    kind = type(value)
    if hasattr(value, "fit"):
        what = f"{kind.__name__} is not one of nearkin's own estimators"
        cure = "Keep that step out of the saved model"
    elif isinstance(value, enum.Enum):
        what = f"{value!r} cannot be found again by its name"
        cure = "Define its Enum at the top of a module"
    elif callable(value):
        what, cure = f"{_describe(value)} is a function", "Use one of the built-in choices"
    else:
        what = f"{_describe(value)} is a {kind.__module__}.{kind.__name__}"
        cure = "Use plain values, such as strings, numbers and dates"
    return UnsavableError(
        f"Cannot save {where}: {what}, and a model file holds no code, so that it is safe to "
        f"open. {cure}, or use pickle if you trust everyone who can write the file."
    )
