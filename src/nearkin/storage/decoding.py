"""Opening one file, and saying what is wrong with it.

From a file's tree and arrays to a model, trusting nothing that the file says.
"""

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
from nearkin.data.arrays import check_finite
from nearkin.estimators.trees import BallTree, KDTree
from nearkin.index.base import Index
from nearkin.index.factory import IndexConfig
from nearkin.metrics.base import Metric
from nearkin.metrics.supplied import Precomputed
from nearkin.storage import container
from nearkin.storage.container import ModelFileError
from nearkin.storage.encoding import LAYOUT, SCALARS
from nearkin.storage.schema import (
    RECORDS,
    UnknownNameError,
    check_field,
    enum_member,
    model_named,
    record_named,
)

_SPARSE = ("csr_matrix", "csr_array", "csc_matrix", "csc_array")
_ROW_TYPES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
# Indexes may share their rows, but not so often that a small file makes endless work.
_MOST_REBUILDS = 100


class ModelDecoder:
    """Raises UnknownNameError for what only a newer version has, and any error for the rest."""

    def __init__(self, contents: container.Contents, read_shards: Any = None) -> None:
        self._arrays = contents.arrays
        self._bytes_to_rebuild = _MOST_REBUILDS * contents.size
        self._open_caches = 0
        self._read_shards = read_shards

    def _reader(self, tag: str) -> Callable[[Any], Any]:
        # Kept on the decoder, these would form a cycle that held the arrays after the model went.
        readers: dict[str, Callable[[Any], Any]] = {
            "tuple": lambda items: tuple(self._each(items)),
            "set": lambda items: set(self._each(items)),
            "dict": lambda items: dict(self._each(items)),
            "array": self._arrays.__getitem__,
            "scalar": _scalar,
            "enum": lambda body: _member(*body),
            "objects": lambda body: self._objects(*body),
            "strings": lambda body: self._objects(*body).astype(np.dtypes.StringDType()),
            "sparse": lambda body: _sparse(*self._each(body)),
            "record": lambda body: self._record(*body),
            "index": self._index,
            "sharded": lambda body: self._read_shards(*self._each(body)),
            "model": self._model,
        }
        if tag not in readers:
            raise UnknownNameError(f"a kind of value called {tag!r}")
        return readers[tag]

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return self._each(node) if isinstance(node, list) else node
        ((tag, body),) = node.items()
        if tag in SCALARS:
            return SCALARS[tag].join(*self._each(body))
        return self._reader(tag)(body)

    def _each(self, nodes: list[Any]) -> list[Any]:
        return [self.decode(node) for node in nodes]

    def _objects(self, shape: list[int], items: list[Any]) -> Array:
        return np.fromiter(self._each(items), object, len(items)).reshape(shape)

    def _record(self, name: str, nodes: dict[str, Any]) -> Any:
        """A field added since the file was written takes its default, except in a cache."""
        kind = record_named(name)
        attributes = RECORDS[name].attributes
        names = attributes.keys()
        if unknown := nodes.keys() - names:
            raise UnknownNameError(f"a field of {name} called {min(unknown)!r}")
        if issubclass(kind, Index) and not self._open_caches:
            raise ValueError(f"{name} is not laid out as an index")
        if (
            self._open_caches
            and nodes.keys() != names
            and not issubclass(kind, Metric | IndexConfig)
        ):
            raise ValueError(f"{name} has other fields now")
        values = {attributes[key]: self.decode(node) for key, node in nodes.items()}
        for key, value in values.items():
            check_field(kind, key, value)
        record = kind(**values)
        record.verify()
        return record

    def _index(self, node: dict[str, Any]) -> Index:
        rows, metric, config = self._each([node["rows"], node["metric"], node["recipe"]])
        if not (isinstance(metric, Metric) and isinstance(config, IndexConfig)):
            raise ValueError("an index lacks its metric or its settings")
        _check_rows(rows, metric)
        return self._cached(node) or self._rebuilt(rows, metric, config)

    def _cached(self, node: dict[str, Any]) -> Index | None:
        """Return the index as it was built, or None if this version lays it out differently."""
        if node.get("layout") != LAYOUT:
            return None
        name, fields = node["cache"]["record"]
        if (fields.get("rows"), fields.get("metric")) != (node["rows"], node["metric"]):
            return None
        self._open_caches += 1
        try:
            index = self._record(name, fields)
        except (ValueError, TypeError):
            return None
        finally:
            self._open_caches -= 1
        return index if isinstance(index, Index) else None

    def _rebuilt(self, rows: Rows, metric: Metric, config: IndexConfig) -> Index:
        dense = isinstance(rows, np.ndarray)
        self._bytes_to_rebuild -= rows.nbytes if dense else rows.data.nbytes + rows.indptr.nbytes
        if self._bytes_to_rebuild < 0:
            raise ValueError("it holds more indexes than its size allows")
        check_finite(rows, metric.allows_nan)
        metric.check(rows)
        index = config.build(rows, metric)
        index.verify()  # The rows may be of a kind that the metric does not take.
        return index

    def _model(self, node: dict[str, Any]) -> Any:
        """A parameter added since the file was written takes its default."""
        kind, fitted = model_named(node["name"]), self.decode(node["fitted"])
        params = {key: self.decode(value) for key, value in node["params"].items()}
        if unknown := params.keys() - inspect.signature(kind).parameters.keys():
            raise UnknownNameError(f"a parameter of {kind.__name__} called {min(unknown)!r}")
        if kind in (KDTree, BallTree):
            tree = kind.__new__(kind)
            tree.sample_weight, tree._search = params["sample_weight"], fitted
            fitted._queries(None)
            return tree
        model = kind(**params)
        if fitted is not None:
            check_field(kind, "_fitted", fitted)
            model._adopt(fitted)
        return model.set_output(transform=node["output"]) if "output" in node else model


def _scalar(body: list[str]) -> np.generic:
    dtype = container.parse_dtype(body[0])
    (value,) = container.checked_text(np.frombuffer(bytes.fromhex(body[1]), dtype))
    return value


def _member(module: str, path: str, name: str) -> Any:
    if (member := enum_member(module, path, name)) is None:
        raise container.ModelFileError(
            f"holds {path}.{name}, of an Enum that this program has not defined. Import it from "
            f"{module} first: loading imports nothing, so that it runs no code."
        )
    return member


def _sparse(name: str, values: Array, places: Array, starts: Array, shape: tuple[int, int]) -> Rows:
    if name not in _SPARSE or not all(
        part.dtype.str[1:] in ("i4", "i8") for part in (places, starts)
    ):
        raise ValueError(f"{name!r} with indices of {places.dtype} is not a sparse matrix")
    if type(shape) is not tuple:
        raise ValueError("a sparse matrix has no shape")
    matrix = getattr(scipy.sparse, name)((values, places, starts), shape)
    # SciPy's own full check skips the starts of a matrix that claims to be empty.
    if matrix.ndim != 2 or (starts[1:] < starts[:-1]).any():
        raise ValueError("a sparse matrix has rows of negative length")
    matrix.check_format(full_check=True)
    return matrix


def _check_rows(rows: Rows, metric: Metric) -> None:
    if scipy.sparse.issparse(rows):
        if rows.format != "csr" or not rows.has_canonical_format:
            raise ValueError("the sparse rows are out of order")
    elif not isinstance(rows, np.ndarray):
        raise ValueError("an index has no rows")
    size, width = rows.shape
    if rows.dtype.str[1:] not in _ROW_TYPES or not (0 < size <= MOST_ROWS and width > 0):
        raise ValueError(f"the rows are {rows.dtype} {rows.shape}")
    if width != metric.width or (isinstance(metric, Precomputed) and width != size):
        raise ValueError(f"the rows have shape {rows.shape}, but the metric takes {metric.width}")


@contextlib.contextmanager
def opened(path: str | os.PathLike[str], mmap: bool) -> Iterator[container.Contents]:
    """Yield a file's checked contents. An error in decoding them is blamed on the file."""
    with open(os.fspath(path), "rb") as file:
        try:
            contents = container.read(file, mmap)
            for number in range(len(contents.arrays)):
                container.check(contents, number)
            yield contents
        except (OSError, MemoryError, ImportError, Warning):
            raise  # These are about the machine, not the file.
        except Exception as error:  # A header can be wrong in any way, and so raise anything.
            if isinstance(error, ModelFileError) and error.__cause__:
                raise  # It names a shard's file already.
            raise ModelFileError(f"{os.fspath(path)!r} {_complaint(error)}") from error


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
