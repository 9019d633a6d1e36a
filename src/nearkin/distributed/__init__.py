"""Models on Dask: an index in shards, and queries in lazy blocks. Only `index` loads without Dask."""
