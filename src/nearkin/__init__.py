"""k-nearest neighbours: exact, fast, and a drop-in replacement for `sklearn.neighbors`."""

import sys

import lazy_loader

__version__ = "0.1.0"

# __init__.pyi lists the public names. Each loads on first use, so that the command line starts
# without NumPy, Numba or scikit-learn.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_IN_SCIKIT_LEARN = "KernelDensity", "NearestCentroid", "NeighborhoodComponentsAnalysis"


def __getattr__(name: str) -> object:
    if name not in _IN_SCIKIT_LEARN:
        return _load(name)
    message = f"{name} stays with scikit-learn. Use `from sklearn.neighbors import {name}`."
    # `hasattr` needs an AttributeError, whose message `from nearkin import ...` would discard.
    if sys._getframe(1).f_code.co_name == "_handle_fromlist":
        raise ImportError(message, name=__name__)
    raise AttributeError(message)
