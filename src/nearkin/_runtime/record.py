"""The one form in which fitted state is kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, Self, TypeVar, dataclass_transform, overload

import numpy as np
from numpy.typing import DTypeLike

from nearkin._runtime.mapped import MappedFile, is_any_watched, owner
from nearkin._runtime.memory import Array, frozen

Value = TypeVar("Value")

_FREEZABLE = tuple, np.ndarray


class UnknownNameError(ValueError):
    """A file names a class, a field, a parameter or a version that this nearkin does not have."""


class cached_property(Generic[Value]):
    """As in `functools`, without Python 3.11's lock, which is slow and can hang a forked child.

    Threads may each work out the value, and all get the first one stored.
    """

    def __init__(self, derive: Callable[[Any], Value]) -> None:
        self._derive, self._name, self.__doc__ = derive, derive.__name__, derive.__doc__

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: Any = None) -> Value: ...
    def __get__(self, instance: object, owner: Any = None) -> Value | Self:
        if instance is None:
            return self
        return instance.__dict__.setdefault(self._name, self._derive(instance))


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """Named read-only arrays, plain values, other records, and tuples of these.

    Every subclass is a frozen dataclass. Anything else that a record holds is derived from its
    fields on demand, and not pickled.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True, eq=False)(cls)

    def __post_init__(self) -> None:
        for name, value in self.__dict__.items():
            if isinstance(value, _FREEZABLE):
                self.__dict__[name] = _freeze(value)

    def verify(self) -> None:
        """Raise ValueError unless the fields fit together, so that no kernel reads out of bounds.

        It is called on each record read from a file, after those inside it.
        """

    def intact(self) -> Self:
        """Return the record, or raise RuntimeError if a file that it maps has changed.

        Call it before reading arrays that an earlier call stored.
        """
        for file in self._mapped_files:
            file.check()
        return self

    @cached_property
    def _mapped_files(self) -> tuple[MappedFile, ...]:
        if not is_any_watched():  # Each update makes new records, and need not search them.
            return ()
        return tuple(set(_files_under(tuple(getattr(self, each.name) for each in fields(self)))))

    def __reduce__(self) -> tuple[Any, ...]:
        self.intact()
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


def expect(array: Array, dtype: DTypeLike, shape: tuple[int, ...], what: str) -> None:
    """Raise ValueError unless an array has this type and shape."""
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"{what} is {array.dtype} {array.shape}, not {np.dtype(dtype)} {shape}")


def expect_within(array: Array, low: float, high: float, what: str) -> None:
    """Raise ValueError unless every value lies from `low` to `high`, both included."""
    if array.size and not low <= array.min() <= array.max() <= high:
        raise ValueError(f"{what} holds a value outside {low} to {high}")


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of nested records and tuples, with `change` applied to all else in them."""
    if isinstance(value, Record):
        held = {field.name: getattr(value, field.name) for field in fields(value)}
        return type(value)(**{name: with_leaves(each, change) for name, each in held.items()})
    if type(value) is tuple:
        return tuple(with_leaves(each, change) for each in value)
    return change(value)


def array_bytes(value: Any) -> int:
    """Return the size of the arrays in nested records, counting one that they share once."""
    sizes = {}

    def note(leaf: Any) -> None:
        for array in (leaf.data, leaf.indices) if hasattr(leaf, "indptr") else (leaf,):
            if isinstance(array, np.ndarray):
                sizes[array.ctypes.data] = array.nbytes

    with_leaves(value, note)
    return sum(sizes.values())


def _files_under(value: Any) -> Iterator[MappedFile]:
    if isinstance(value, np.ndarray):
        if isinstance(file := owner(value), MappedFile):
            yield file
    elif isinstance(value, Record):
        yield from value._mapped_files
    elif isinstance(value, tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _files_under(each)
    elif hasattr(value, "indptr"):
        yield from _files_under((value.data, value.indices, value.indptr))


def _freeze(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return frozen(value) if value.flags.writeable or type(value) is not np.ndarray else value
    return tuple(map(_freeze, value)) if type(value) is tuple else value
