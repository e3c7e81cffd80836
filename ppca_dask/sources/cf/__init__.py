"""The CF conventions, which NetCDF and Zarr share."""
