"""The CPU that Numba compiles for, which `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` can change."""

from numba.core import codegen, config

_FLAGS = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+"))

AVX512 = "avx512bw" in FEATURES
AVX2 = "avx2" in FEATURES
VNNI = ("avx512vnni" if AVX512 else "avxvnni") in FEATURES
NEON_DOT = "dotprod" in FEATURES

REGISTER_BYTES = 64 if AVX512 else 16 if NEON_DOT else 32

# The scan keeps six accumulators of this many bytes in registers: 24 of the 32 that AVX-512 and
# NEON have, and 12 of the 16 that AVX2 and AVX-VNNI have.
ACCUMULATOR_BYTES = 256 if AVX512 else 64
