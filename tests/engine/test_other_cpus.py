"""The engine is exact as compiled for lesser CPUs, and stays inside its arrays."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nearkin import NearestNeighbors
from nearkin.simd.target import FEATURES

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
from nearkin.simd.target import AVX2, AVX512, VNNI

for search, queries, answer in pickle.load(sys.stdin.buffer):
    assert_array_equal(search.kneighbors(queries), answer)
print("avx512" if AVX512 else "avxvnni" if VNNI else "avx2" if AVX2 else "generic")
"""


@pytest.fixture(params=BUILDS)
def build(request):
    if request.param.startswith("avx") and request.param not in FEATURES:
        pytest.skip(f"this CPU lacks {request.param}")
    return request.param


@pytest.fixture
def python(build, cache):
    """Run Python with this build's settings. Numba's cache does not record them all."""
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


def test_the_portable_tests_pass(python, build):
    chosen = "byte" if build == "avxvnni" else ""  # All else compiles as it does for AVX2.
    options = "-qx", "-m", "portable", "-k", chosen, "-p", "no:cacheprovider"

    python("-m", "pytest", *options, Path(__file__).parent)


def test_a_model_fitted_here_gives_the_same_bits_there(python, build):
    rows, queries = np.split(np.random.default_rng(0).normal(size=(520, 21)), [500])
    searches = [
        NearestNeighbors(metric=metric, algorithm=algorithm).fit(rows)
        for metric, algorithm in [("l2", "brute"), ("l1", "brute"), ("cosine", "kd_tree")]
    ]
    answers = [(search, queries, search.kneighbors(queries)) for search in searches]

    target = python("-c", REPLAY, stdin=pickle.dumps(answers)).strip()

    assert build in (target, "bounds-checked")
