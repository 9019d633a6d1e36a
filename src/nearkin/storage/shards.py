"""A sharded model's folder. Workers write and read the shards' files, which the client never opens.
A shard's file bears the name of its fit, so saving over another model leaves that one whole until
the file that lists the shards is replaced.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from nearkin.distributed.index import Manifest, RemoteRows, Shard, ShardedIndex
from nearkin.distributed.lazy import LazyList
from nearkin.estimators.state import Fitted
from nearkin.metrics.base import Metric
from nearkin.storage import container
from nearkin.storage.container import ModelFileError
from nearkin.storage.decoding import ModelDecoder, opened
from nearkin.storage.encoding import ModelEncoder

_SHARD_NAME = re.compile(r"[0-9a-f]{32}-\d+\.shard")
_SHARED = "The client and every worker must see the same folder under the same path."


@contextlib.contextmanager
def writing(index: ShardedIndex, folder: Path) -> Iterator[None]:
    """Write the shards. Those of any other model go if the block finishes, and otherwise these."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{str(folder)!r} is a file, but a sharded model is saved as a folder.")
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    before = {path for path in folder.iterdir() if _SHARD_NAME.fullmatch(path.name)}
    paths = _paths(folder, index.manifest)
    try:
        # Each failure is returned, so that no worker is still writing during the clearing up.
        if error := next(filter(None, index.shards.map(_write, paths).compute()), None):
            raise error
        if not set(paths) <= set(folder.iterdir()):
            raise FileNotFoundError(f"The shards did not appear in {str(folder)!r}. {_SHARED}")
        yield
    except BaseException:
        for path in set(paths) - before:
            path.unlink(missing_ok=True)
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise
    for path in before - set(paths):
        path.unlink(missing_ok=True)


def read(folder: Path, mmap: bool, metric: Metric, manifest: Manifest) -> ShardedIndex:
    """Have the workers load the shards. A lost one is read again from its file."""
    if not (isinstance(metric, Metric) and isinstance(manifest, Manifest)):
        raise ValueError("the shards are not described")
    files = zip(_paths(folder, manifest), manifest.sizes, strict=True)
    calls = ((path, mmap, (size, metric.width)) for path, size in files)
    shards = LazyList.apply(_read, calls).persist()
    shards.map(bool).compute()  # Any error shows now.
    return ShardedIndex(RemoteRows((sum(manifest.sizes), metric.width)), metric, manifest, shards)


def _paths(folder: Path, manifest: Manifest) -> list[Path]:
    return [folder / f"{manifest.name}-{number}.shard" for number in range(len(manifest.sizes))]


def _write(shard: Shard, path: Path) -> OSError | None:
    if not path.parent.is_dir():
        return FileNotFoundError(f"A worker cannot find {str(path.parent)!r}. {_SHARED}")
    # In a file, a shard is the state of a model that has only its rows.
    encoder, fitted = ModelEncoder(), Fitted(shard.index, None, None, shard.targets, shard.counts)
    header = {"file": path.name, "shard": encoder.encode(fitted, "a shard")}
    try:
        with container.replacing(path) as file:
            container.write(file, header, encoder.arrays)
    except OSError as error:
        return error
    return None


def _read(path: Path, mmap: bool, shape: tuple[int, int]) -> Shard:
    if not path.exists():
        raise FileNotFoundError(
            f"A worker cannot find {str(path)!r}. Copy a sharded model's folder whole. {_SHARED}"
        )
    with opened(path, mmap) as contents:
        shard = ModelDecoder(contents).decode(contents.header["shard"])
        fits = isinstance(shard, Fitted) and shard.index.rows.shape == shape
        if not fits or contents.header["file"] != path.name:
            raise ModelFileError("holds another shard than its name says. Restore the folder.")
        return Shard(shard.index, shard.targets, shard.sample_weight)
