"""SIMD vectors as Numba values, so that a kernel is written once for every CPU."""
