"""The engine is exact as compiled for lesser CPUs, and stays inside its arrays."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nearkin import NearestNeighbors
from nearkin.simd.target import AVX2

HASWELL = "+64bit,+sse2,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+bmi,+bmi2"
BUILDS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": HASWELL},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "bounds-checked": {"NUMBA_BOUNDSCHECK": "1"},
}
REPLAY = """
import pickle, sys
from numpy.testing import assert_array_equal
from nearkin.simd.target import AVX2, AVX512

for search, queries, answer in pickle.load(sys.stdin.buffer):
    assert_array_equal(search.kneighbors(queries), answer)
print("avx512" if AVX512 else "avx2" if AVX2 else "generic")
"""


@pytest.fixture(params=BUILDS)
def build(request):
    if request.param == "avx2" and not AVX2:
        pytest.skip("this CPU cannot run AVX2")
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


def test_the_portable_tests_pass(python):
    python("-m", "pytest", "-qx", "-m", "portable", "-p", "no:cacheprovider", Path(__file__).parent)


def test_a_model_fitted_here_gives_the_same_bits_there(python, build):
    rows, queries = np.split(np.random.default_rng(0).normal(size=(520, 21)), [500])
    searches = [
        NearestNeighbors(metric=metric, algorithm=algorithm).fit(rows)
        for metric, algorithm in [("l2", "brute"), ("l1", "brute"), ("cosine", "kd_tree")]
    ]
    answers = [(search, queries, search.kneighbors(queries)) for search in searches]

    target = python("-c", REPLAY, stdin=pickle.dumps(answers)).strip()

    assert build in (target, "bounds-checked")
