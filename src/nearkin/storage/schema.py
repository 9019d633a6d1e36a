"""Checking values against the annotations of the fields that hold them.

The only classes that a file can name: the public estimators, and the records listed here.

Files hold these names, so a name never changes. A class that is renamed or moved keeps its key.
An index with an unlisted record in it is saved without its cache, and is rebuilt when loaded.
"""

import enum
import functools
import importlib
import inspect
import numbers
import sys
import types
import typing
from typing import Any

import numpy as np

import nearkin
from nearkin.storage import (
    records_auto,
    records_data,
    records_engine,
    records_estimators,
    records_tasks,
)

PARTS = records_engine, records_data, records_estimators, records_auto, records_tasks
RECORDS = {name: each for part in PARTS for name, each in part.RECORDS.items()}
_PUBLIC = frozenset(vars(nearkin)["__all__"])
_KEYS = {f"nearkin.{each.path}": name for name, each in RECORDS.items()}
# What may stand for a plain type, besides itself.
_ALIKE: dict[Any, Any] = {bool: bool | np.bool_, int: numbers.Integral, float: numbers.Real}


class UnknownNameError(ValueError):
    """A file names a class, a field or a parameter that this version does not have."""


def record_name(kind: type) -> str | None:
    return _KEYS.get(f"{kind.__module__}.{kind.__qualname__}")


def record_named(name: str) -> Any:
    if name not in RECORDS:
        raise UnknownNameError(f"a record called {name!r}")
    module, _, attribute = RECORDS[name].path.rpartition(".")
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
