"""Find a model's own region in a larger field."""

from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import scipy
import xarray as xr

from ppca_dask.labels.genes import has_genes
from ppca_dask.labels.geography import ROUNDING, degrees, geographic
from ppca_dask.labels.layout import Grid
from ppca_dask.labels.matching import order_along
from ppca_dask.labels.variants import has_variants

_AXES = ("latitude", "longitude")


def within(array: xr.DataArray, grid: Grid) -> xr.DataArray:
    """The part at the grid's points, in the array's own order, so that nothing else is read.

    Whatever cannot be found is left as it is, for the matching to refuse.
    """
    if has_variants(grid) or has_genes(grid):
        return array
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    for find in (_by_labels, _by_positions):
        if larger := [dim for dim, size in sizes.items() if array.sizes[dim] > size]:
            for dim, found in find(array, grid, larger).items():
                if len(found := np.unique(found)) == sizes[dim]:
                    run = found[-1] - found[0] == len(found) - 1
                    array = array.isel({dim: slice(found[0], found[-1] + 1) if run else found})
    return array


def _by_labels(array: xr.DataArray, grid: Grid, dims: list[Hashable]) -> dict[Hashable, np.ndarray]:
    found = {}
    for dim in dims:
        with suppress(ValueError):
            if (order := order_along(dim, grid.coords, array.coords, "the data's")) is not None:
                found[dim] = order
    return found


def _by_positions(
    array: xr.DataArray, grid: Grid, dims: list[Hashable]
) -> dict[Hashable, np.ndarray]:
    """For a curvilinear grid or a mesh, whose dimensions have no labels."""
    names = [name for axis in _AXES for name in geographic(grid.coords, axis)[:1]]
    given = Grid.of(array, [dim for dim in array.dims if dim not in grid.dims])
    if len(names) < len(_AXES) or not set(names) <= set(given.coords):
        return {}
    (_, wanted), (known, among) = _points(grid, names), _points(given, names)
    distance, nearest = scipy.spatial.KDTree(among, boxsize=360).query(
        wanted, distance_upper_bound=2 * ROUNDING
    )
    if np.isinf(distance).any():
        return {}
    places = zip(given.dims, np.unravel_index(known[nearest], given.shape), strict=True)
    return {dim: found for dim, found in places if dim in dims}


def _points(grid: Grid, names: list[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """The features that have a position, and those positions, from 0 up to 360."""
    points = np.column_stack([grid.flat(degrees(grid.coords[name])) for name in names])
    known = np.flatnonzero(np.isfinite(points).all(axis=1))
    return known, (points[known] + 720) % 360
