"""Samples as a series: their order, and how much each one owes to the one before."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from ppca_dask.labels.dimensions import time_dimensions


def in_series(array: xr.DataArray, dims: Sequence[Hashable]) -> xr.DataArray:
    """With these dimensions first: flattened, time runs forward through each member in turn."""
    times = time_dimensions(array, dims)
    for dim in times:
        index = array.indexes.get(dim)
        if isinstance(index, xr.CFTimeIndex) or (index is not None and index.dtype.kind in "iufmM"):
            if index.is_monotonic_decreasing:
                array = array.isel({dim: slice(None, None, -1)})
            elif not index.is_monotonic_increasing:
                array = array.sortby(dim)
    return array.transpose(*sorted(dims, key=lambda dim: dim in times), ...)


def independence(scores: xr.DataArray) -> np.ndarray:
    """The part of an independent sample that each one is worth, to each component's variance.

    That is `(1 − r²) / (1 + r²)`, for scores whose lag-one autocorrelation is r.
    """
    dims = [dim for dim in scores.dims if dim != "component"]
    values = in_series(scores, dims).values.reshape(-1, scores.sizes["component"])
    values = values[~np.isnan(values).any(axis=1)]
    values = values - values.mean(axis=0)
    squares = np.sum(values**2, axis=0)
    r = np.sum(values[1:] * values[:-1], axis=0) / np.where(squares > 0, squares, 1)
    return (1 - r**2) / (1 + r**2)
