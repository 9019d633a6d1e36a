"""The one form in which fitted state is kept."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nearkin.runtime.memory import Array, frozen


@dataclass(frozen=True, eq=False)
class Record:
    """Named read-only arrays, plain values, other records, and tuples of these.

    Anything else that a record holds is derived from its fields on demand, and not pickled.
    """

    def __post_init__(self) -> None:
        self.__dict__.update({name: _freeze(value) for name, value in self.__dict__.items()})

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


def _freeze(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_freeze, value))
    return frozen(value) if isinstance(value, np.ndarray) else value
