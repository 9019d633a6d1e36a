"""Checking values against the annotations of the fields that hold them."""

import functools
import numbers
import types
import typing
from typing import Any

import numpy as np

# What may stand for a plain type, besides itself.
_ALIKE: dict[Any, Any] = {bool: bool | np.bool_, int: numbers.Integral, float: numbers.Real}


def check_field(owner: type, name: str, value: Any) -> None:
    """Raise ValueError unless a value is of the type that a class declares for an attribute."""
    hint = _hints(owner).get(name, Any)
    if not _fits(value, hint):
        raise ValueError(f"{owner.__name__}.{name} is a {type(value).__name__}, not {hint}")


@functools.cache
def _hints(owner: type) -> dict[str, Any]:
    return typing.get_type_hints(owner)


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
