"""k-nearest neighbours: exact, fast, and a drop-in replacement for `sklearn.neighbors`."""

import lazy_loader

__version__ = "0.1.0"

# __init__.pyi lists the public names. Each loads on first use, so that the command line starts
# without NumPy, Numba or scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
