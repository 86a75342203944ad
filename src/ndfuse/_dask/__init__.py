"""Our arrays as Dask's chunks. It has no public names: Dask loads it through entry points."""
