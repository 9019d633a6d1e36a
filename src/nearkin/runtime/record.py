"""The one form in which fitted state is kept."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from nearkin.runtime.memory import frozen


@dataclass(frozen=True, eq=False)
class Record:
    """Named read-only arrays, plain values, other records, and tuples of these.

    Anything else that a record holds is derived from its fields on demand, and not pickled.
    """

    def __post_init__(self) -> None:
        self.__dict__.update({name: _freeze(value) for name, value in self.__dict__.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


def _freeze(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_freeze, value))
    return frozen(value) if isinstance(value, np.ndarray) else value
