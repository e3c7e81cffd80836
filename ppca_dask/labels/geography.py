"""Latitude and longitude, by the CF conventions or else by their usual names."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from ppca_dask.labels.layout import Grid

_UNITS = {"latitude": r"degrees?[_ ]?n(orth)?", "longitude": r"degrees?[_ ]?e(ast)?"}
_NAMES = {
    "latitude": r"(nav_|geo|[xtu])?lat(itude)?s?",
    "longitude": r"(nav_|geo|[xtu])?lon(g|gitude)?s?",
}


def geographic(grid: Grid, axis: str) -> list[Hashable]:
    """The names of the grid's coordinates that hold `axis`: "latitude" or "longitude"."""
    numeric = {name: c.attrs for name, c in grid.coords.items() if c.dtype.kind in "iuf"}
    by_convention = [
        name
        for name, attrs in numeric.items()
        if attrs.get("standard_name") == axis
        or re.fullmatch(_UNITS[axis], str(attrs.get("units", "")).lower())
    ]
    by_name = [name for name in numeric if re.fullmatch(_NAMES[axis], str(name).lower())]
    return by_convention or by_name


def root_cosine(grid: Grid) -> xr.Variable:
    """`√cos φ`, which makes each cell count in proportion to its area. It is 0 at a pole."""
    names = geographic(grid, "latitude")
    if len(names) != 1:
        found = f"the latitudes {names}" if names else f"only the coordinates {list(grid.coords)}"
        raise ValueError(
            f'weights="coslat" needs one latitude coordinate over the features, but the data has '
            f'{found}. Give one coordinate the units "degrees_north", or pass weights as an array.'
        )
    latitude = grid.coords[names[0]].variable.to_base_variable().astype(np.float64)
    if str(grid.coords[names[0]].attrs.get("units", "")).lower().startswith("rad"):
        latitude = latitude * (180 / np.pi)
    if (extreme := float(abs(latitude).max())) > 90.001:
        raise ValueError(
            f"The latitude {names[0]!r} reaches {extreme:g}, beyond 90 degrees. "
            "Correct it, or pass weights as an array."
        )
    cosine = np.where(abs(latitude.values) > 90 - 1e-5, 0, np.cos(np.deg2rad(latitude.values)))
    return xr.Variable(latitude.dims, np.sqrt(cosine))
