"""Machine code on disk: one self-checking file for each kernel, signature and CPU.

Numba's own cache will not read a folder that it cannot write, and misses changes to inlined
helpers. It also numbers its files through an index, so that processes which compile at the same
time, or one that is stopped while saving, can leave the wrong code under a number.
"""

import contextlib
import functools
import hashlib
import multiprocessing
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parents[1]
# The version, and the files whose functions, records and constants any kernel may take in. A
# kernel elsewhere takes its helpers from these or from its own file.
_ENGINE_PACKAGES = "_runtime", "_compile", "_core", "metrics", "index"
_ENGINE_MODULES = ("__init__.py",)
_VOTES = _PACKAGE / "estimators/votes.py"  # Kernels above the engine may also take in its records.
_SEAL_BYTES = 32

_COMPILING = "nearkin is compiling its code for this processor. Later runs reuse it."
_NOT_KEPT = (
    "nearkin cannot save its compiled code, so every run will compile again. "
    "Set NUMBA_CACHE_DIR to a folder that it may write to."
)


class KernelCache(NullCache):
    """What a Numba dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        # Read now, since the files may change while the process runs.
        own = Path(function.__code__.co_filename)
        others = () if own in _engine_files() else (own, _VOTES)
        self._sources = _engine_digest() + b"".join(map(_file_digest, others))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        name = self._file_name(sig, target_context)
        for folder in _folders():
            try:
                content = (folder / name).read_bytes()
            except OSError:
                continue
            seal, body = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
            saved_sig, parts = pickle.loads(body) if seal == self._seal(body) else (None, ())
            if saved_sig == sig:  # The file's name is no proof: two records may share a name.
                if b"NRT_" in body:  # Numba's allocator is slow to set up, and seldom called.
                    target_context.refresh()
                return CompileResult._rebuild(target_context, *parts)
        _tell_once(_COMPILING)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # It holds addresses in this process.
            return
        name = self._file_name(sig, cres.target_context)
        body = serialize.dumps((sig, cres._reduce()))
        if not any(_write(folder / name, self._seal(body) + body) for folder in _folders()):
            _tell_once(_NOT_KEPT)

    def _file_name(self, sig: Any, target_context: Any) -> str:
        cpu, python = target_context.codegen().magic_tuple(), sys.implementation.cache_tag
        key = [str(each) for each in sig], cpu, python, config.BOUNDSCHECK, config.OPT
        return f"{self._name}-{_digest(repr(key).encode()).hex()[:16]}"

    def _seal(self, body: bytes) -> bytes:
        """A file that is damaged, or was made from other sources, has another seal."""
        return _digest(self._sources + body)


def _folders() -> list[Path]:
    """Code is read from any of these, and saved in the first that allows it."""
    install = f"nearkin-{_digest(bytes(_PACKAGE)).hex()[:16]}"
    first = Path(config.CACHE_DIR, install) if config.CACHE_DIR else _PACKAGE / "__pycache__"
    personal = Path(user_cache_dir("numba", appauthor=False), install)
    return [first, personal] if personal.is_absolute() else [first]  # Or there is no home.


def _write(path: Path, content: bytes) -> bool:
    """Replace a file in one step. A full disk costs a recompile, not the answer."""
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        return False
    return True


@functools.cache
def _tell_once(message: str) -> None:
    """Write to a person at a terminal or in a notebook, but never to a log or from a worker."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # No stderr, or a closed one.
        watched = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        if watched and multiprocessing.parent_process() is None:
            print(message, file=sys.stderr, flush=True)


@functools.cache
def _engine_digest() -> bytes:
    versions = f"{numba.__version__} {llvmlite.__version__}".encode()
    return _digest(versions + b"".join(map(_file_digest, _engine_files())))


@functools.cache
def _engine_files() -> list[Path]:
    packaged = (path for name in _ENGINE_PACKAGES for path in (_PACKAGE / name).rglob("*.py"))
    return sorted([*packaged, *(_PACKAGE / name for name in _ENGINE_MODULES)])


@functools.cache
def _file_digest(path: Path) -> bytes:
    return _digest(path.read_bytes())


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
