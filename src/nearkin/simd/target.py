"""The CPU that Numba compiles for, which `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` can change."""

from numba.core import codegen, config

_FLAGS = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+"))

AVX512 = "avx512bw" in FEATURES
AVX2 = "avx2" in FEATURES
VNNI = AVX512 and "avx512vnni" in FEATURES

# The scan keeps six accumulators of this many bytes in registers: 24 of AVX-512's 32,
# 12 of AVX2's 16.
ACCUMULATOR_BYTES = 256 if AVX512 else 64
