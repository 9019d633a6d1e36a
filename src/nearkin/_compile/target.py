"""The CPU that Numba compiles for, which `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` can change."""

from llvmlite import binding
from numba.core import codegen, config

_SUM_OF_SQUARES = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)

define i32 @sum(<16 x i8> %bytes) {
  %wide = zext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
"""


def has_neon_dot(triple: str, cpu: str, flags: str) -> bool:
    """Return whether LLVM uses NEON's dot products on this target.

    It never lists them among the host's features, but knows them from the CPU's name.
    """
    if not triple.startswith(("aarch64", "arm64")):
        return False
    codegen.initialize_llvm()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, flags)
    return "udot" in machine.emit_assembly(binding.parse_assembly(_SUM_OF_SQUARES))


_CPU = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
_FLAGS = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+"))

AVX512 = "avx512bw" in FEATURES
AVX2 = "avx2" in FEATURES
VNNI = ("avx512vnni" if AVX512 else "avxvnni") in FEATURES
NEON_DOT = has_neon_dot(binding.get_process_triple(), _CPU, _FLAGS)

REGISTER_BYTES = 64 if AVX512 else 16 if NEON_DOT else 32

# The scan keeps six accumulators of this many bytes in registers: 24 of the 32 that AVX-512 and
# NEON have, and 12 of the 16 that AVX2 and AVX-VNNI have.
ACCUMULATOR_BYTES = 256 if AVX512 else 64
