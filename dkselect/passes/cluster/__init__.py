"""Running graphs on a Dask cluster, whose workers may come, go or be unfit."""
