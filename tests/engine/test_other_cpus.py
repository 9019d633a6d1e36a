"""The engine is exact as compiled for lesser CPUs, and stays inside its arrays."""

import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite import binding, ir

from nearkin import NearestNeighbors
from nearkin._compile.simd import byte_sums
from nearkin._compile.simd.vector import I32, I64, Emit
from nearkin._compile.target import AVX2, AVX512, FEATURES, VNNI, has_neon_dot

LINUX_ARM, MAC_ARM = "aarch64-unknown-linux-gnu", "arm64-apple-darwin"
HASWELL = "+64bit,+sse2,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+bmi,+bmi2"
BUILDS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": HASWELL},
    "avxvnni": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": f"{HASWELL},+avxvnni"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "bounds-checked": {"NUMBA_BOUNDSCHECK": "1"},
}
REPLAY = """
import pickle, sys
from numpy.testing import assert_array_equal
from nearkin._compile.target import AVX2, AVX512, VNNI

for search, queries, answer in pickle.load(sys.stdin.buffer):
    assert_array_equal(search.kneighbors(queries), answer)
print("avx512" if AVX512 else "avxvnni" if VNNI else "avx2" if AVX2 else "generic")
"""


@pytest.fixture(params=BUILDS)
def build(request):
    if request.param.startswith("avx") and request.param not in FEATURES:
        pytest.skip(f"this CPU lacks {request.param}")
    if request.param == "avx2" and AVX2 and not (AVX512 or VNNI):
        pytest.skip("every other test runs as AVX2 on this CPU")
    return request.param


@pytest.fixture
def python(build, cache):
    """Run Python with this build's settings, and a folder for its code."""
    folder = cache.mkdir(f"numba-{build}")
    environment = {**os.environ, **BUILDS[build], "NUMBA_CACHE_DIR": str(folder)}

    def run(*arguments, stdin=None):
        command = [sys.executable, *arguments]
        result = subprocess.run(
            command, input=stdin, env=environment, capture_output=True, check=False
        )
        assert result.returncode == 0, (result.stdout + result.stderr)[-8000:].decode()
        return result.stdout.decode()

    return run


def test_the_portable_tests_pass_and_a_model_fitted_here_gives_the_same_bits(python, build):
    """As two tests, these would run side by side, and each compile the same kernels."""
    chosen = "byte" if build == "avxvnni" else ""  # All else compiles as it does for AVX2.
    options = "-qx", "-m", "portable", "-k", chosen, "-p", "no:cacheprovider"
    python("-m", "pytest", *options, Path(__file__).parent)

    rows, queries = np.split(np.random.default_rng(0).normal(size=(520, 21)), [500])
    searches = [
        NearestNeighbors(metric=metric, algorithm=algorithm).fit(rows)
        for metric, algorithm in [("l2", "brute"), ("l1", "brute"), ("cosine", "kd_tree")]
    ]
    answers = [(search, queries, search.kneighbors(queries)) for search in searches]

    target = python("-c", REPLAY, stdin=pickle.dumps(answers)).strip()

    assert build in (target, "bounds-checked")


@pytest.fixture
def arm():
    """LLVM can write assembly for Arm on any machine, where it was built with that target."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        return binding.Target.from_triple(LINUX_ARM)
    except RuntimeError:
        pytest.skip("this LLVM cannot compile for Arm")


def test_neon_dot_products_are_known_from_the_name_of_the_cpu(arm):
    assert has_neon_dot(LINUX_ARM, "neoverse-n1", "+neon,+crc,+lse")
    assert has_neon_dot(MAC_ARM, "apple-m1", "")
    assert has_neon_dot(LINUX_ARM, "generic", "+dotprod")
    assert not has_neon_dot(LINUX_ARM, "cortex-a72", "+neon,+crc")
    assert not has_neon_dot("x86_64-unknown-linux-gnu", "haswell", HASWELL)


@pytest.mark.parametrize(
    ("operation", "lane", "instruction"),
    [(byte_sums.add_byte_products, I32, "sdot"), (byte_sums.add_byte_differences, I64, "udot")],
)
def test_neon_sums_take_one_dot_product_a_register(arm, monkeypatch, operation, lane, instruction):
    neon = {"AVX2": False, "VNNI": False, "NEON_DOT": True, "REGISTER_BYTES": 16}
    for name, value in neon.items():
        monkeypatch.setattr(byte_sums, name, value)
    module, four_registers = ir.Module(), ir.VectorType(lane, 512 // lane.width)
    function = ir.Function(module, ir.FunctionType(four_registers, [four_registers] * 3), "sums")
    builder = ir.IRBuilder(function.append_basic_block())
    emit = Emit(None, builder, SimpleNamespace(args=(), return_type=None))
    builder.ret(inspect.unwrap(operation)(emit, *function.args))

    machine = arm.create_target_machine("neoverse-n1")
    assembly = machine.emit_assembly(binding.parse_assembly(str(module)))

    assert assembly.split().count(instruction) == 4
