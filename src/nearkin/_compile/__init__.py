"""From Python functions to machine code. Kernels reach Numba only through this package."""
