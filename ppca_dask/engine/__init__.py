"""Map over strips, reduce, broadcast and cache: all that builds Dask graphs."""
