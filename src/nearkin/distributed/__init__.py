"""Fitting and querying on Dask. Only a Dask input or a sharded model imports this package."""

try:
    import dask.array
    import dask.task_spec  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Sharded models and Dask input need the dask extra. Run: pip install "nearkin[dask]"'
    ) from error
