"""Passing for scikit-learn's class of the same name, as imbalanced-learn's samplers require."""

import abc
import sys
from typing import Any


def namesake_class(name: str) -> Any:
    """Return a `__class__` under which `isinstance` takes a model for `sklearn.neighbors`' `name`.

    Registering a virtual subclass at import would load that package for everyone. Whoever asks
    `isinstance` has loaded it, and `isinstance` starts by reading `__class__`.
    """

    def own_class(model: Any) -> type:
        namesake = getattr(sys.modules.get("sklearn.neighbors"), name, None)
        if isinstance(namesake, abc.ABCMeta):  # A program may have put ours in its place.
            namesake.register(type(model))
        return type(model)

    return property(own_class, vars(object)["__class__"].__set__)
