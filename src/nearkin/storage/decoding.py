"""From a file, in the present format once `migration` has run, to a model. Nothing is trusted."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

import nearkin
from nearkin._core.rows import MOST_ROWS, Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, UnknownNameError
from nearkin.data.arrays import check_finite
from nearkin.estimators.nearest import BallTree, KDTree, NearestNeighbors
from nearkin.index.base import Index
from nearkin.index.factory import IndexConfig
from nearkin.metrics.base import Metric
from nearkin.metrics.supplied import Precomputed
from nearkin.storage import container, schema
from nearkin.storage.container import Contents, ModelFileError
from nearkin.storage.migration import upgrade

_COLLECTIONS = {"tuple": tuple, "set": set, "dict": dict}
_SPARSE_CLASSES = ("csr_matrix", "csr_array", "csc_matrix", "csc_array")
# Indexes may hold the same rows, but not so often that a small file makes endless work.
_MOST_REBUILDS = 100


@contextlib.contextmanager
def opened(path: str | os.PathLike[str], mmap: bool) -> Iterator[Contents]:
    """Yield a file's contents in the present format. An error in the block blames the file."""
    with open(os.fspath(path), "rb") as file:
        try:
            yield upgrade(container.read(file, mmap))
        except (OSError, MemoryError, ImportError, Warning):
            raise  # These are about the machine, not the file.
        except Exception as error:  # A header can be wrong in any way, and so raise anything.
            if isinstance(error, ModelFileError) and error.__cause__:
                raise  # It names a shard's file already.
            raise ModelFileError(f"{os.fspath(path)!r} {_complaint(error)}") from error


class ModelDecoder:
    """Raises UnknownNameError for what only a newer version has, and any error for the rest."""

    def __init__(self, contents: Contents, read_shards: Callable[..., Index] | None = None) -> None:
        self._arrays = contents.arrays
        self._bytes_to_rebuild = _MOST_REBUILDS * contents.size
        self._read_shards = read_shards

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return self._each(node) if isinstance(node, list) else node
        ((tag, body),) = node.items()
        match tag:
            case "tuple" | "set" | "dict":
                return _COLLECTIONS[tag](self._each(body))
            case "array":
                return self._arrays[body]
            case "objects":
                return self._objects(*body)
            case "strings":
                return self._objects(*body).astype(np.dtypes.StringDType())
            case "sparse":
                return _sparse(*self._each(body))
            case "scalar":
                return _scalar(*body)
            case "enum":
                return _enum_member(*body)
            case "record":
                return self._record(*body)
            case "index":
                return self._index(body)
            case "sharded" if self._read_shards:
                return self._read_shards(*self._each(body))
            case "model":
                return self._model(body)
        if tag not in schema.SCALARS:
            raise UnknownNameError(f"a kind of value called {tag!r}")
        return schema.SCALARS[tag].join(*self._each(body))

    def _each(self, nodes: list[Any]) -> list[Any]:
        return [self.decode(node) for node in nodes]

    def _objects(self, shape: list[int], items: list[Any]) -> Array:
        return np.fromiter(self._each(items), object, len(items)).reshape(shape)

    def _record(self, name: str, fields: dict[str, Any], layout: int | None = None) -> Record:
        """A field added since the file was written takes its default, except in a cache."""
        kind, attributes = schema.record_class(name), schema.RECORDS[name].attributes
        if unknown := fields.keys() - attributes.keys():
            raise UnknownNameError(f"a field of {name} called {min(unknown)!r}")
        if layout != schema.LAYOUTS.get(name) or (layout and fields.keys() != attributes.keys()):
            raise ValueError(f"{name} has another layout")
        values = {attributes[field]: self.decode(node) for field, node in fields.items()}
        for attribute, value in values.items():
            schema.check_field(kind, attribute, value)
        record = kind(**values)
        if isinstance(record, Index):
            _check_rows(record.rows, record.metric)
        record.verify()
        return record

    def _index(self, node: dict[str, Any]) -> Index:
        metric, config = self.decode(node["metric"]), self.decode(node["recipe"])
        if not (isinstance(metric, Metric) and isinstance(config, IndexConfig)):
            raise ValueError("an index lacks its metric or its settings")
        return self._cached(node) or self._rebuilt(self.decode(node["rows"]), metric, config)

    def _cached(self, node: dict[str, Any]) -> Index | None:
        """Return the index as it was built, or None if this version cannot use all of it."""
        with contextlib.suppress(LookupError, TypeError, ValueError):
            name, fields, layout = node["cache"]["record"]
            if (fields["rows"], fields["metric"]) == (node["rows"], node["metric"]):
                index = self._record(name, fields, layout)
                return index if isinstance(index, Index) else None
        return None

    def _rebuilt(self, rows: Rows, metric: Metric, config: IndexConfig) -> Index:
        _check_rows(rows, metric)
        parts = [rows] if isinstance(rows, np.ndarray) else [rows.data, rows.indptr]
        self._bytes_to_rebuild -= sum(part.nbytes for part in parts)
        if self._bytes_to_rebuild < 0:
            raise ValueError("it holds more indexes than its size allows")
        check_finite(rows, metric.allows_nan)
        metric.check(rows)
        index = config.build(rows, metric)
        index.verify()  # The rows may be of a kind that the metric does not take.
        return index

    def _model(self, node: dict[str, Any]) -> Any:
        """A parameter added since the file was written takes its default."""
        if (kind := schema.model_class(node["name"])) is None:
            raise UnknownNameError(f"an estimator called {node['name']!r}")
        fitted = self.decode(node["fitted"])
        params = {key: self.decode(value) for key, value in node["params"].items()}
        if unknown := params.keys() - inspect.signature(kind).parameters.keys():
            raise UnknownNameError(f"a parameter of {kind.__name__} called {min(unknown)!r}")
        if issubclass(kind, KDTree | BallTree):
            if not (isinstance(fitted, NearestNeighbors) and hasattr(fitted, "_fitted")):
                raise ValueError("a tree has no rows")
            tree = object.__new__(kind)  # Its constructor would build it again.
            tree.sample_weight, tree._search = params["sample_weight"], fitted
            return tree
        model = kind(**params)
        if fitted is not None:
            schema.check_field(kind, "_fitted", fitted)
            model._adopt(fitted)
        return model.set_output(transform=node["output"]) if "output" in node else model


def _scalar(dtype: str, digits: str) -> np.generic:
    cell = np.frombuffer(bytes.fromhex(digits), container.parse_dtype(dtype))
    (value,) = container.checked_text(cell)
    return value


def _enum_member(module: str, path: str, name: str) -> Any:
    if (member := schema.enum_member(module, path, name)) is None:
        raise ModelFileError(
            f"holds {path}.{name}, of an Enum that this program has not defined. Import it from "
            f"{module} first: loading imports nothing, so that it runs no code."
        )
    return member


def _sparse(name: str, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Rows:
    are_integers = all(part.dtype in (np.int32, np.int64) for part in (indices, indptr))
    if name not in _SPARSE_CLASSES or not are_integers:
        raise ValueError(f"{name!r} with indices of {indices.dtype} is not a sparse matrix")
    if type(shape) is not tuple:
        raise ValueError("a sparse matrix has no shape")
    matrix = getattr(scipy.sparse, name)((data, indices, indptr), shape)
    # SciPy's own full check skips the indptr of a matrix that claims to be empty.
    if matrix.ndim != 2 or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("a sparse matrix has rows of negative length")
    matrix.check_format(full_check=True)
    return matrix


def _check_rows(rows: object, metric: Metric) -> None:
    """Raise ValueError unless an index can hold these rows. Every `verify` takes that as given."""
    if isinstance(rows, scipy.sparse.sparray | scipy.sparse.spmatrix):
        if rows.format != "csr" or not rows.has_canonical_format:
            raise ValueError("the sparse rows are out of order")
    elif not isinstance(rows, np.ndarray):
        raise ValueError("an index has no rows")
    n_rows, width = rows.shape
    is_numeric = rows.dtype.kind in "biu" or rows.dtype in (np.float32, np.float64)
    if not (is_numeric and 0 < n_rows <= MOST_ROWS and width > 0):
        raise ValueError(f"the rows are {rows.dtype} {rows.shape}")
    if width != metric.width or (isinstance(metric, Precomputed) and width != n_rows):
        raise ValueError(f"the rows have shape {rows.shape}, but the metric takes {metric.width}")


def _complaint(error: Exception) -> str:
    if isinstance(error, ModelFileError):
        return str(error)
    if isinstance(error, UnknownNameError):
        return (
            f"was saved by a newer nearkin than this {nearkin.__version__}: it holds {error}. "
            "Upgrade nearkin."
        )
    detail = error if type(error) is ValueError else f"its header is malformed ({error!r})"
    return f"was altered after it was saved: {detail}. Restore it, or save the model again."
