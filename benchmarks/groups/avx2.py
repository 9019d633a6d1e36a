"""The dense jobs of `exact`, with each library held to AVX2, as on most laptops.

scikit-learn-intelex and the peers' trees have no such switch, and use what they like.
"""

from dataclasses import replace
from functools import partial

from benchmarks.goals import Faster
from benchmarks.groups import exact
from benchmarks.job import SKLEARN, Job, Race

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+64bit,+sse2,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+bmi,+bmi2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_SIMD_LEVEL": "AVX2",
}


def _held_to_avx2(job: Job) -> Race:
    race = job.set_up()
    # scikit-learn is never the fastest on these, and would double the group's time.
    peers = [each for each in race.contenders if not each.environment and each.library != SKLEARN]
    held = [replace(each, environment=AVX2, new_interpreter=True) for each in peers]
    return Race(race.shape, held)


JOBS = [
    Job(f"{job.name}-avx2", partial(_held_to_avx2, job), [Faster(1.5)])
    for job in exact.JOBS
    if job.name != "tfidf"
]
