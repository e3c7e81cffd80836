"""Components drawn over their features: as maps on a grid, or as profiles along one dimension."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING, Any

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
from ppca_dask.plots.canvas import caption, literal, new_figure
from ppca_dask.plots.components import Components, choose, patterns_of, titles

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_NAMED_FEATURES = 40


def component_maps(source: Any, components: Components = None) -> Figure:
    """Draw a panel for each component, and for each variable of a joint fit.

    Two feature dimensions make a map, on which masked cells are grey. One makes a profile.

    Parameters
    ----------
    source : fitted model, DataArray or Dataset
        A model stands for its ``components_``. Pass ``model.loadings_``,
        ``model.regression_maps()`` or ``model.correlation_maps()`` to draw those.
    components : int or sequence of int, optional
        How many to draw, or which, counting from 0. The default is the first four.

    Returns
    -------
    matplotlib.figure.Figure
    """
    patterns = patterns_of(source)
    for pattern in patterns:
        if len(long_dims(pattern)) > 2:
            first, *_ = dims = long_dims(pattern)
            raise ValueError(
                f"A map has two dimensions, but the features have {dims}. Choose a slice, "
                f"as in component_maps(model.components_.isel({first}=0))."
            )
    chosen = choose(patterns[0], components, default=4)
    panels = [
        (pattern.sel(component=component), title)
        for component, title in zip(chosen, titles(source, chosen), strict=True)
        for pattern in patterns
    ]
    joint = len(patterns) > 1
    columns = len(patterns) if joint else min(2, len(panels))
    rows = ceil(len(panels) / columns)
    figure = new_figure(5.5 * columns, 3.2 * rows)
    for place, (pattern, title) in enumerate(panels, start=1):
        ax = figure.add_subplot(rows, columns, place)
        draw_pattern(ax, pattern)
        ax.set_title(f"{literal(pattern.name)}: {title}" if joint else title)
    return figure


def long_dims(pattern: xr.DataArray) -> list[str]:
    """The feature dimensions that have more than one entry."""
    return [str(dim) for dim, size in pattern.sizes.items() if size > 1 and dim != "component"]


def draw_pattern(ax: Axes, pattern: xr.DataArray) -> None:
    """Draw one component of one variable, in the way that suits its dimensions."""
    pattern = in_one_piece(pattern.squeeze().compute())
    if pattern.ndim == 2:
        _draw_map(ax, pattern)
    elif pattern.ndim == 1:
        _draw_profile(ax, pattern)
    else:
        _draw_profile(ax, xr.DataArray(pattern.values.ravel(), dims="feature"))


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
            # −80 to 40 reads better than 280 to 400.
            joined = lon + 360.0 * (lon < west - ROUNDING) - 360.0 * (west >= 180)
            pattern = pattern.assign_coords({name: (lon.dims, joined.values, lon.attrs)})
            return pattern.isel({line.dims[0]: order})
    return pattern


def _draw_map(ax: Axes, pattern: xr.DataArray) -> None:
    x, y = plane(pattern)
    # The sign of a component is arbitrary, so the colours are symmetric about zero.
    limit = float(abs(pattern).fillna(0).max()) or 1.0
    mesh = ax.pcolormesh(
        x.values,
        y.values,
        pattern.transpose(*(x.dims if x.ndim == 2 else (*y.dims, *x.dims))).values,
        shading="nearest",
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        rasterized=True,
    )
    ax.set(xlabel=caption(x), ylabel=caption(y), facecolor="0.75")
    ax.figure.colorbar(mesh, ax=ax, label=literal(pattern.attrs.get("units", "")))


def plane(pattern: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The horizontal and vertical coordinates: longitude and latitude, if there are both."""
    lon, lat = coordinate_of(pattern, "longitude"), coordinate_of(pattern, "latitude")
    if lon is None or lat is None or {*lon.dims, *lat.dims} != set(pattern.dims):
        rows, columns = map(str, pattern.dims)
        return _positions(pattern, columns), _positions(pattern, rows)
    if 2 in (lon.ndim, lat.ndim):
        lon, lat = xr.broadcast(lon, lat)
    # A grid that crosses the date line would otherwise smear its cells across the map.
    unwrapped = lon.values
    for axis in range(lon.ndim):
        unwrapped = np.unwrap(unwrapped, period=360, axis=axis)
    return lon.copy(data=unwrapped), lat


def coordinate_of(pattern: xr.DataArray, axis: str) -> xr.DataArray | None:
    coords = {name: coordinate for name, coordinate in pattern.coords.items() if coordinate.ndim}
    return next((coords[n] for n in geographic(coords, axis) if _is_finite(coords[n])), None)


def _positions(pattern: xr.DataArray, dim: str) -> xr.DataArray:
    """A dimension's coordinate if it can serve as an axis, else 0, 1, 2, …"""
    coordinate = pattern[dim]
    index = coordinate.to_index()
    if _is_finite(coordinate) and (index.is_monotonic_increasing or index.is_monotonic_decreasing):
        return coordinate
    return xr.DataArray(np.arange(coordinate.size), dims=dim, name=dim)


def _is_finite(coordinate: xr.DataArray) -> bool:
    return coordinate.dtype.kind in "iuf" and bool(np.isfinite(coordinate.values).all())


def _draw_profile(ax: Axes, pattern: xr.DataArray) -> None:
    dim = str(pattern.dims[0])
    labels, x = pattern[dim], _positions(pattern, dim)
    if labels.dtype.kind in "iuf":
        ax.plot(x.values, pattern.values, linewidth=0.8, marker="." if x.size < 100 else "")
    elif labels.size <= MOST_NAMED_FEATURES:
        ax.bar(x.values, pattern.values)
        ax.set_xticks(x.values, [literal(label) for label in labels.values], rotation=90)
    else:
        # Named features have no order, so no line joins them.
        ax.plot(x.values, pattern.values, ".", markersize=3, rasterized=True)
    ax.axhline(0, color="0.4", linewidth=0.6)
    ax.set(xlabel=caption(x), ylabel=literal(pattern.attrs.get("units", "")))
