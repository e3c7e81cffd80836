"""Longitude and latitude on the page: as plain axes, or through one of cartopy's projections."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ALL_ROUND, _POLE_TO_POLE = 325, 150  # degrees between the centres of a grid's outer cells
_STEPS = [1, 2, 3, 5, 6, 10]  # of ticks, so that they fall on 30° and 60°


def _crs() -> Any:
    if find_spec("cartopy") is None:
        raise ImportError(
            "Projections and coastlines need cartopy. Install it with: "
            "pip install 'ppca-dask[maps]'"
        )
    return import_module("cartopy.crs")


def check_projection(name: str) -> type:
    """The class of cartopy's that has this name, in any case, and needs no settings."""
    crs = _crs()
    kinds = {
        key: kind
        for key, kind in vars(crs).items()
        if isinstance(kind, type) and issubclass(kind, crs.Projection) and key[0] != "_"
        if "central_longitude" in signature(kind).parameters
    }
    for key, kind in kinds.items():
        if key.lower() == name.lower():
            return kind
    raise ValueError(f"projection={name!r} is not one of cartopy's: {', '.join(sorted(kinds))}.")


def projection_over(projection: Any, lon: np.ndarray, lat: np.ndarray) -> Any:
    """One of cartopy's own as it is; one that is only named, centred on these places."""
    if not isinstance(projection, str):
        return projection
    kind = check_projection(projection)
    takes = signature(kind).parameters
    south, north = np.nanmin(lat), np.nanmax(lat)
    across, up = (np.nanmin(lon) + np.nanmax(lon)) / 2, (south + north) / 2
    polar = "Polar" in kind.__name__ or ("central_latitude" in takes and south * north > 0)
    if polar and _span(lon) > _ALL_ROUND:
        across, up = 0, np.copysign(90, up)
    settings = {"central_longitude": across}
    if "central_latitude" in takes and "standard_parallels" not in takes:
        settings["central_latitude"] = up
    return kind(**settings)


def placement(ax: Axes) -> dict[str, Any]:
    """What tells these axes that positions are in degrees."""
    return {"transform": _crs().PlateCarree()} if hasattr(ax, "coastlines") else {}


def shape(lon: np.ndarray, lat: np.ndarray, projection: Any = None) -> float:
    """The height of a map of these places over its width."""
    if projection is None:
        return _span(lat) * _stretch(lat) / _span(lon)
    x, y = _projected(projection, lon, lat)
    return _span(y) / _span(x)


def frame(ax: Any, lon: np.ndarray, lat: np.ndarray, coastlines: bool | str, margin: float) -> None:
    """Give a map its proportions, its degrees and any coastlines."""
    from matplotlib.path import Path
    from matplotlib.ticker import MaxNLocator

    across, up = MaxNLocator(6, steps=_STEPS), MaxNLocator(6, steps=_STEPS)
    if not hasattr(ax, "coastlines"):
        if coastlines:
            raise ValueError("Coastlines need axes that were made with a cartopy projection.")
        ax.set_aspect(_stretch(lat) if 0.1 < shape(lon, lat) < 3 else "auto")
        ax.xaxis.set(major_locator=across)
        ax.yaxis.set(major_locator=up)
        ax.xaxis.set_major_formatter(lambda x, _: _bearing((x + 180) % 360 - 180, "EW"))
        ax.yaxis.set_major_formatter(lambda y, _: _bearing(y, "NS"))
        return
    x, y = _projected(ax.projection, lon, lat)
    # Meridians that meet leave no room for their labels.
    meeting = _span(lon) > _ALL_ROUND and not isinstance(ax.projection, _crs().PlateCarree)
    labels = {"left": "y"} if meeting else {"left": "y", "bottom": "x"}
    if _span(lon) > _ALL_ROUND and _span(lat) > _POLE_TO_POLE:
        ax.set_global()
    elif np.ptp(x) and np.ptp(y):
        ends = np.array([-margin, 1 + margin])
        ax.set(xlim=x.min() + np.ptp(x) * ends, ylim=y.min() + np.ptp(y) * ends)
        if meeting and 0.98 < np.ptp(y) / np.ptp(x) < 1.02:
            ax.set_boundary(
                Path(np.asarray(Path.unit_regular_polygon(120).vertices) / 2 + 0.5), ax.transAxes
            )
            labels = {}
    if coastlines:
        ax.coastlines("auto" if coastlines is True else coastlines, linewidth=0.5, color="0.15")
    meridians = np.asarray(across.tick_values(np.nanmin(lon), np.nanmax(lon)))
    ax.gridlines(
        xlocs=np.unique((meridians + 180) % 360 - 180),
        ylocs=up.tick_values(np.nanmin(lat), np.nanmax(lat)),
        draw_labels=labels or False,
        x_inline=False,
        y_inline=False,
        rotate_labels=False,
        xlabel_style={"size": "small"},
        ylabel_style={"size": "small"},
        linewidth=0.3,
        color="0.4",
        alpha=0.5,
    )


def _projected(projection: Any, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """The x and y of those places that are in view: the corners of their box may not bound them."""
    points = projection.transform_points(_crs().PlateCarree(), lon.ravel(), lat.ravel())[:, :2]
    low, high = np.transpose([projection.x_limits, projection.y_limits])
    return points[np.isfinite(points).all(axis=1)].clip(low, high).T


def _span(values: np.ndarray) -> float:
    return float(np.nanmax(values) - np.nanmin(values)) or 1.0


def _stretch(lat: np.ndarray) -> float:
    """Of a degree of latitude against one of longitude, in the middle of the map."""
    return 1 / np.cos(np.radians(min(abs(np.nanmin(lat) + np.nanmax(lat)) / 2, 70)))


def _bearing(angle: float, sides: str) -> str:
    angle = round(angle, 4)
    return f"{abs(angle):g}°" + ("" if abs(angle) in (0, 180) else sides[int(angle < 0)])
