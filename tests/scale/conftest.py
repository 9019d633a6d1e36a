"""A cluster of worker processes on loopback, and a model fitted on it."""

import dask
import distributed
import pytest
from partitioned import ROWS, spread

from nearkin import NearestNeighbors
from nearkin.distributed import index, lazy


@pytest.fixture(scope="module")
def client():
    with (
        pytest.MonkeyPatch.context() as patch,
        # A worker that is compiling on a busy machine is slow to answer, but not lost.
        dask.config.set({f"distributed.comm.timeouts.{each}": 600 for each in ("connect", "tcp")}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=None,  # By default it shrinks as the machine's cores grow.
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        patch.setattr(lazy, "_FAN_IN", 3)  # Four shards then make a tree of two levels.
        patch.setattr(index, "_BLOCK_BYTES", 1500)  # Blocks of up to 18 queries.
        yield client


@pytest.fixture(scope="module")
def search(client):
    return NearestNeighbors(n_neighbors=7, radius=2.3).fit(spread(ROWS))
