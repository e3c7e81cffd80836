"""Latitude and longitude, by the CF conventions or else by their usual names."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

ROUNDING = 1e-4
"""In degrees: a few times what float32 does to a longitude near 360."""

_UNITS = {"latitude": r"degrees?[_ ]?n(orth)?", "longitude": r"degrees?[_ ]?e(ast)?"}
_NAMES = {
    "latitude": r"(nav_|geo|[xtu])?lat(itude)?s?",
    "longitude": r"(nav_|geo|[xtu])?lon(g|gitude)?s?",
}


def geographic(coords: Mapping[Any, Any], axis: str) -> list[Hashable]:
    """The names of the coordinates that hold `axis`: "latitude" or "longitude"."""
    numeric = {name: c.attrs for name, c in coords.items() if c.dtype.kind in "iuf"}
    by_convention = [
        name
        for name, attrs in numeric.items()
        if attrs.get("standard_name") == axis
        or re.fullmatch(_UNITS[axis], str(attrs.get("units", "")).lower())
    ]
    by_name = [name for name in numeric if re.fullmatch(_NAMES[axis], str(name).lower())]
    return by_convention or by_name


def degrees(coordinate: xr.DataArray) -> xr.Variable:
    angle = coordinate.variable.to_base_variable().astype(np.float64)
    return angle * (180 / np.pi) if _in_radians(coordinate) else angle


def longitudes(coords: Mapping[Any, Any]) -> list[Hashable]:
    """The names of the coordinates whose labels mean the same after adding 360."""
    return [
        name
        for name, c in coords.items()
        if geographic({name: c}, "longitude") and not (_in_radians(c) or (abs(c) > 720).any())
    ]


def _in_radians(coordinate: xr.DataArray) -> bool:
    return str(coordinate.attrs.get("units", "")).lower().startswith("rad")


def east_of(longitude: Any, origin: Any) -> np.ndarray:
    """The difference, the short way round: from −180 to 180."""
    return (np.subtract(longitude, origin, dtype=np.float64) + 180) % 360 - 180


def reduced(angle: xr.Variable) -> xr.Variable:
    """Without the dimensions along which it only repeats itself, as in a mesh of a plain grid."""
    for dim in angle.dims:
        highest = angle.reduce(np.fmax.reduce, [dim])
        if not (highest - angle.reduce(np.fmin.reduce, [dim]) > ROUNDING).any():
            angle = highest
    return angle


def from_western_edge(longitude: np.ndarray) -> np.ndarray:
    """The order that runs eastward from the widest gap, so that a region is in one piece."""
    order = np.argsort(longitude)
    gaps = np.diff(longitude[order], prepend=longitude[order[-1]] - 360)
    # A grid that goes all the way round has no edge, and keeps its own start.
    has_edge = gaps.max() > 1.5 * max(gaps[0], np.median(gaps))
    return np.roll(order, -gaps.argmax()) if has_edge else order
