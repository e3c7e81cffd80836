"""Where each feature is, on the sphere or on a plane."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import xarray as xr

from ppca_dask.labels.geography import degrees, geographic
from ppca_dask.labels.layout import Grid, Layout

_PLANE = {
    "X": ("x", "easting", "rlon", "projection_x_coordinate", "grid_longitude"),
    "Y": ("y", "northing", "rlat", "projection_y_coordinate", "grid_latitude"),
}
_MEASURED = 2048  # points whose nearest neighbours give the spacing
_COINCIDING = 64
_SAME = 1e-7  # of the extent: closer points, such as a pole's, are one place


@dataclass(frozen=True)
class Places:
    points: np.ndarray
    """(d, 3), in units of each variable's usual spacing; (d, 0) if nothing has a position."""
    layers: np.ndarray
    """Features are in one layer if they differ in position alone: not in variable or level."""
    counted: bool = False
    """Whether no label gives a position, so that any are counted along rows and columns."""

    @classmethod
    def of(cls, layout: Layout) -> "Places":
        points, layers, count = np.zeros((layout.width, 3)), np.arange(layout.width), layout.width
        start, counted = 0, not has_positions(layout)
        for grid in layout.grids:
            if found := _of_grid(grid, _counted(grid) if counted else _axes(grid.coords)):
                placed = np.flatnonzero(np.isfinite(found[0]).all(axis=1))
                points[start + placed], layers[start + placed] = found[0][placed], found[1][placed]
                layers[start + placed] += count
                count += grid.size
            start += grid.size
        layers = np.unique(layers, return_inverse=True)[1]
        return cls(points if points.any() else points[:, :0], layers, counted)

    def nowhere(self) -> "Places":
        return Places(self.points[:, :0], np.arange(len(self.layers)))


def has_positions(layout: Layout) -> bool:
    return any(_axes(grid.coords) for grid in layout.grids)


def _axes(coords: Mapping[Hashable, Any]) -> list[Any]:
    """Cartesian coordinates. On the sphere, so that poles and the date line are nothing special."""
    lat, lon = (
        [np.radians(degrees(coords[name])) for name in geographic(coords, axis)[:1]]
        for axis in ("latitude", "longitude")
    )
    if lat and lon:
        radius: Any = np.cos(lat[0])
        return [radius * np.cos(lon[0]), radius * np.sin(lon[0]), np.sin(lat[0])]
    plane = [
        [
            coord.variable.to_base_variable().astype(np.float64)
            for name, coord in coords.items()
            if coord.dtype.kind in "iuf"
            and (
                coord.attrs.get("axis") == axis
                or {str(name).lower(), str(coord.attrs.get("standard_name"))} & set(names)
            )
        ][:1]
        for axis, names in _PLANE.items()
    ]
    circle = [turn(angle) for angle in lat + lon for turn in (np.cos, np.sin)]
    return plane[0] + plane[1] if all(plane) else circle or plane[0] + plane[1]


def _counted(grid: Grid) -> list[Any]:
    """Along the two longest dimensions, as in an image. Features in a mere list have no order."""
    longest = sorted(zip(grid.dims, grid.shape, strict=False), key=lambda pair: pair[1])[-2:]
    axes = [xr.Variable([dim], np.arange(size, dtype=float)) for dim, size in longest if size > 1]
    return axes if len(axes) == 2 else []


def _of_grid(grid: Grid, axes: list[Any]) -> tuple[np.ndarray, np.ndarray] | None:
    if not axes:
        return None
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    points = np.zeros((grid.size, 3))
    for column, axis in zip(points.T, axes, strict=False):
        column[:] = axis.set_dims(sizes).values.ravel()
    others = {dim: n for dim, n in sizes.items() if not any(dim in axis.dims for axis in axes)}
    numbers = np.arange(np.prod(list(others.values()), dtype=int)).reshape(tuple(others.values()))
    layers = xr.Variable(tuple(others), numbers).set_dims(sizes).values.ravel()
    first = points[(layers == 0) & np.isfinite(points).all(axis=1)]
    if len(first) < 2 or not (extent := np.ptp(first, axis=0).max()):
        return None
    asked = first[:: len(first) // _MEASURED + 1]
    nearest = scipy.spatial.KDTree(first, balanced_tree=False).query(
        asked, min(_COINCIDING, len(first))
    )[0]
    spacing = np.where(nearest > _SAME * extent, nearest, extent).min(axis=1)
    return (points - first.mean(axis=0)) / np.median(spacing), layers
