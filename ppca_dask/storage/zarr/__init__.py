"""Read Zarr arrays and groups."""
