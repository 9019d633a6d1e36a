"""An index in shards on a Dask cluster, and lazy queries. Only `index` loads without Dask."""
