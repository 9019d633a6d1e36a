"""What is compiled, where it is kept, and who is told."""

import ast
import collections
import importlib.util
import io
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numba.core import config

from nearkin._compile import cache

SOURCE = """
from nearkin._compile.decorators import kernel

@kernel
def first(values):
    return values[0] + {}
"""


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Call a small kernel as a new process would; return its answer and whether it compiled."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "chosen"))
    monkeypatch.setattr(cache, "user_cache_dir", lambda *_, **__: tmp_path / "personal")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    cache._tell_once.cache_clear()

    def call(dtype=float, addend=1):
        (path := tmp_path / "small.py").write_text(SOURCE.format(addend))
        cache._file_digest.cache_clear()
        spec = importlib.util.spec_from_file_location("small", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "small", module)
        spec.loader.exec_module(module)
        return module.first(np.array([5], dtype)), bool(module.first.stats.cache_misses)

    return call


def test_code_is_reused_until_its_source_or_the_engine_changes(call, monkeypatch):
    assert [call(), call(), call(int), call(), call(addend=2)] == [
        (6, True),
        (6, False),
        (6, True),
        (6, False),
        (7, True),
    ]
    monkeypatch.setattr(cache, "_engine_digest", lambda: b"another")
    assert [call(addend=2), call(addend=2)] == [(7, True), (7, False)]


PACKAGE = Path(cache.__file__).parents[1]


def sources_of(path, every_name):
    """Return the files from which a module takes names: for anything, or for its compiled code."""
    body = ast.parse(path.read_text("utf-8")).body
    imported, defined, waiting = {}, {}, []
    for node in body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nearkin"):
            for alias in node.names:
                stem = PACKAGE.parent.joinpath(*node.module.split("."))
                files = stem / f"{alias.name}.py", stem.with_suffix(".py"), stem / "__init__.py"
                imported[alias.asname or alias.name] = next(filter(Path.exists, files))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined[node.name] = node
            if {"kernel", "inline", "method"} & set(map(ast.unparse, node.decorator_list)):
                waiting.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            defined |= {each.id: node for each in names if isinstance(each.ctx, ast.Store)}
    used = set()
    while waiting:
        used.add(name := waiting.pop())
        nodes = ast.walk(defined[name]) if name in defined else ()
        waiting += {each.id for each in nodes if isinstance(each, ast.Name)} - used
    return {file for name, file in imported.items() if every_name or name in used}


def test_the_key_covers_every_file_that_a_kernel_takes_anything_from():
    covered = {*cache._engine_files(), PACKAGE / "wording.py"}  # Kernels have no words.
    taken = {path: sources_of(path, path in covered) for path in PACKAGE.rglob("*.py")}
    covered.add(cache._VOTES)

    assert PACKAGE / "index/shortlist.py" in taken[PACKAGE / "index/scan.py"]
    assert PACKAGE / "_core/neighbors.py" in taken[cache._VOTES]
    assert {path: files - covered for path, files in taken.items() if files - covered} == {}


def test_a_damaged_or_misplaced_file_is_compiled_again(call, tmp_path):
    call(float), call(int)
    one, other = tmp_path.glob("chosen/*/*")

    one.write_bytes(other.read_bytes())
    other.write_bytes(other.read_bytes()[:-9])

    assert [call(float), call(int), call(float), call(int)] == [(6, True)] * 2 + [(6, False)] * 2


def test_bounds_checked_code_is_kept_apart(call, monkeypatch):
    call()
    monkeypatch.setattr(config, "BOUNDSCHECK", not config.BOUNDSCHECK)

    assert call() == (6, True)


def test_code_goes_to_the_users_folder_if_the_first_is_closed(call, tmp_path):
    (tmp_path / "chosen").touch()  # Unlike a permission, this stops the administrator too.

    assert [call(), call()] == [(6, True), (6, False)]


def test_compiling_is_kept_off_the_thread_that_ctrl_c_interrupts(call, monkeypatch):
    threads = []
    monkeypatch.setattr(
        cache.KernelCache, "save_overload", lambda *_: threads.append(threading.current_thread())
    )

    assert call() == (6, True)
    assert [each is threading.main_thread() for each in threads] == [False]


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize(("stream", "lines"), [(Terminal, 1), (Notebook, 1), (io.StringIO, 0)])
def test_a_person_is_told_once_of_compiling(call, monkeypatch, stream, lines):
    monkeypatch.setattr(sys, "stderr", stream())

    call(float), call(int)
    cache._tell_once.cache_clear()
    call(float)

    assert ["compiling" in line for line in sys.stderr.getvalue().splitlines()] == [True] * lines


def test_with_nowhere_to_save_it_answers_and_names_the_cure(call, tmp_path, monkeypatch):
    (tmp_path / "chosen").touch(), (tmp_path / "personal").touch()
    monkeypatch.setattr(sys, "stderr", Terminal())

    assert [call(), call()] == [(6, True)] * 2
    assert sys.stderr.getvalue().count("NUMBA_CACHE_DIR") == 1


USUAL_JOBS = """
import gc, pickle
import numba, numpy as np
from nearkin import KNeighborsClassifier, KNeighborsRegressor
from nearkin._compile.cache import KernelCache

for width in (3, 64):
    X, y = np.random.default_rng(0).normal(size=(3000, width)), np.arange(3000) % 3
    for estimator in (KNeighborsClassifier, KNeighborsRegressor):
        for rows, weights in [(X, "uniform"), (np.asfortranarray(X), "distance")]:
            model = estimator(weights=weights, n_jobs=2).fit(rows, y)
            for model in (model, pickle.loads(pickle.dumps(model))):
                for queries in (X[:1], X[:9].astype("f4"), X[::9], X[:9].tolist(), None):
                    model.predict(queries), model.kneighbors(queries)
                    getattr(model, "predict_proba", model.predict)(queries)

for each in gc.get_objects():
    if type(each) is numba.core.registry.CPUDispatcher and type(each._cache) is KernelCache:
        print(*[f"{each.__module__}.{each.__name__}"] * len(each.signatures))
"""


def test_the_usual_jobs_compile_each_kernel_once():
    """Every further signature is a wait on first use: the form of the input must not add one."""
    names = subprocess.check_output([sys.executable, "-c", USUAL_JOBS], text=True).split()

    repeated = {name: count for name, count in collections.Counter(names).items() if count > 1}
    assert repeated == {}
    assert len(names) <= 18, names
