"""The one form in which fitted state is kept."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nearkin.runtime.memory import Array, frozen

_FREEZABLE = tuple, np.ndarray


class _Derived:
    """A cached property without Python 3.11's lock, which is slow and can hang a forked child."""

    def __init__(self, name: str, derive: Callable[[Any], Any]) -> None:
        self.name, self.derive = name, derive

    def __get__(self, record: Any, owner: Any = None) -> Any:
        if record is None:
            return self
        return record.__dict__.setdefault(self.name, self.derive(record))


@dataclass(frozen=True, eq=False)
class Record:
    """Named read-only arrays, plain values, other records, and tuples of these.

    Anything else that a record holds is derived from its fields on demand, and not pickled.
    """

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if isinstance(member, functools.cached_property):
                setattr(cls, name, _Derived(name, member.func))

    def __post_init__(self) -> None:
        for name, value in self.__dict__.items():
            if isinstance(value, _FREEZABLE):
                self.__dict__[name] = _freeze(value)

    def verify(self) -> None:
        """Raise ValueError unless the fields fit together, so that no kernel reads out of bounds.

        It is called on each record read from a file, after those inside it.
        """

    def __reduce__(self) -> tuple[Any, ...]:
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


def _freeze(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_freeze, value))
    if type(value) is np.ndarray and not value.flags.writeable:
        return value
    return frozen(value) if isinstance(value, np.ndarray) else value
