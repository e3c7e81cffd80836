"""Where features go on a page: a grid's axes, or the positions of stations and cells."""

import numpy as np
import xarray as xr

from ppca_dask.labels.geography import (
    ROUNDING,
    degrees,
    from_western_edge,
    geographic,
    longitudes,
    reduced,
)


def long_dims(pattern: xr.DataArray) -> list[str]:
    """The feature dimensions that have more than one entry."""
    return [str(dim) for dim, size in pattern.sizes.items() if size > 1 and dim != "component"]


def in_one_piece(pattern: xr.DataArray) -> xr.DataArray:
    """From west to east, even if the labels cut the region in two: 0 to 40, and 280 to 360."""
    for name in longitudes(pattern.coords):
        line = reduced(degrees(pattern[name]))
        is_axis = name in pattern.dims or (pattern.ndim == 2 and plane(pattern)[0].name == name)
        if not is_axis or line.ndim != 1 or line.isnull().any():
            continue
        order = from_western_edge(line.values)
        west = line.values[order[0]]
        if west not in (line.values[0], line.values.min()):
            lon = pattern[name]
            joined = _east_from(lon.values, west)
            pattern = pattern.assign_coords({name: (lon.dims, joined, lon.attrs)})
            return pattern.isel({line.dims[0]: order})
    return pattern


def plane(pattern: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The horizontal and vertical coordinates: longitude and latitude, if there are both."""
    lon, lat = coordinate_of(pattern, "longitude"), coordinate_of(pattern, "latitude")
    if lon is None or lat is None or {*lon.dims, *lat.dims} != set(pattern.dims):
        rows, columns = map(str, pattern.dims)
        return along(pattern, columns), along(pattern, rows)
    lon, lat = _in_degrees(lon), _in_degrees(lat)
    if 2 in (lon.ndim, lat.ndim):
        lon, lat = xr.broadcast(lon, lat)
    # A grid that crosses the date line would otherwise smear its cells across the map.
    unwrapped = lon.values
    for axis in range(lon.ndim):
        unwrapped = np.unwrap(unwrapped, period=360, axis=axis)
    return lon.copy(data=unwrapped), lat


def sites(pattern: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The positions of features that stand in one list, if they have any. Some may be NaN."""
    coords = {name: c for name, c in pattern.coords.items() if c.ndim and c.dtype.kind in "iuf"}
    lon, lat = geographic(coords, "longitude"), geographic(coords, "latitude")
    if not (lon and lat):
        return (coords["x"], coords["y"]) if {"x", "y"} <= set(coords) else None
    x, y = _in_degrees(coords[lon[0]]), _in_degrees(coords[lat[0]])
    known = np.unique(x.values[np.isfinite(x.values)])
    west = known[from_western_edge(known)[0]] if known.size else 0
    return x.copy(data=_east_from(x.values, west)), y


def on_globe(x: xr.DataArray, y: xr.DataArray) -> bool:
    return bool(geographic({x.name: x}, "longitude") and geographic({y.name: y}, "latitude"))


def _in_degrees(angle: xr.DataArray) -> xr.DataArray:
    return xr.DataArray(degrees(angle).values, dims=angle.dims, name=angle.name, attrs=angle.attrs)


def _east_from(longitude: np.ndarray, west: float) -> np.ndarray:
    """−80 to 40 reads better than 280 to 400."""
    return longitude + 360.0 * (longitude < west - ROUNDING) - 360.0 * (west >= 180)


def coordinate_of(pattern: xr.DataArray, axis: str) -> xr.DataArray | None:
    coords = {name: coordinate for name, coordinate in pattern.coords.items() if coordinate.ndim}
    return next((coords[n] for n in geographic(coords, axis) if _is_finite(coords[n])), None)


def along(pattern: xr.DataArray, dim: str) -> xr.DataArray:
    """A dimension's coordinate if it can serve as an axis, else 0, 1, 2, …"""
    coordinate = pattern[dim]
    index = coordinate.to_index()
    if _is_finite(coordinate) and (index.is_monotonic_increasing or index.is_monotonic_decreasing):
        return coordinate
    return xr.DataArray(np.arange(coordinate.size), dims=dim, name=dim)


def _is_finite(coordinate: xr.DataArray) -> bool:
    return coordinate.dtype.kind in "iuf" and bool(np.isfinite(coordinate.values).all())
