"""What `weights="coslat"` stands for: each cell counts in proportion to its area.

The area is proportional to cos φ only on a grid of evenly spaced parallels and meridians.
"""

import re
from collections.abc import Callable, Hashable

import numpy as np
import scipy
import xarray as xr

from ppca_dask.labels.geography import ROUNDING, degrees, geographic, reduced
from ppca_dask.labels.layout import Grid

_SAME_STEP = 0.02  # a Gaussian grid's steps differ by under 1%
_WIDEST_CELL = 20.0  # degrees; a longer step is a gap between the parts that were selected
_FEWEST_IN_AXIS = 8  # fewer steps may be those of a list that was picked by hand
_FEWEST_IN_MESH = 30  # fewer stations may be evenly spread by chance


def root_area(grid: Grid) -> xr.Variable:
    """`√cos φ` where that is right, and else the root of the cells' areas, on the same scale."""
    latitudes, longitudes = (_axis(grid, axis) for axis in ("latitude", "longitude"))
    area = _relative_area(grid)
    if len(latitudes) != 1:
        if area is not None:
            return area**0.5
        found = (
            f"the latitudes {latitudes}" if latitudes else f"only the coordinates {[*grid.coords]}"
        )
        raise ValueError(
            f'weights="coslat" needs one latitude coordinate over the features, but the data has '
            f'{found}. Give one coordinate the units "degrees_north", or pass weights as an array.'
        )
    cosine = _cosine(grid.coords[latitudes[0]])
    latitude = reduced(degrees(grid.coords[latitudes[0]]))
    longitude = reduced(degrees(grid.coords[longitudes[0]])) if longitudes else xr.Variable((), 0.0)
    if area is not None and not _is_regular(latitude, longitude, _is_even):
        return (area * cosine.max()) ** 0.5
    if kind := _irregular_kind(grid, latitudes[0], latitude, longitude):
        raise ValueError(
            f'weights="coslat" needs the cells\' areas, because this grid is {kind}. Pass the '
            "square root of the areas as weights, or attach them as a coordinate called "
            "cell_area. For the cosine regardless, pass weights=np.sqrt(np.cos(np.deg2rad(lat)))."
        )
    return cosine**0.5


def _standard(grid: Grid, standard_name: str) -> list[Hashable]:
    return [n for n, c in grid.coords.items() if c.attrs.get("standard_name") == standard_name]


def _axis(grid: Grid, axis: str) -> list[Hashable]:
    """A grid with a rotated pole is a plain one in its own latitude and longitude."""
    return _standard(grid, f"grid_{axis}") or geographic(grid.coords, axis)


def _relative_area(grid: Grid) -> xr.Variable | None:
    """Arithmetic may drop `cell_measures`, so a coordinate can also speak for itself."""
    measures = re.findall(r"\barea:\s*(\S+)", grid.measures)
    declared = [name for name in grid.coords if name in measures]
    usual = [n for n in grid.coords if re.fullmatch("areacell.?|cell_?area", str(n).lower())]
    if len(names := declared or _standard(grid, "cell_area") or usual) != 1:
        return None
    area = grid.coords[names[0]].variable.to_base_variable().astype(np.float64)
    return area.where(area >= 0) / area.max()


def _cosine(coordinate: xr.DataArray) -> xr.Variable:
    """It is exactly 0 at a pole."""
    latitude = abs(degrees(coordinate))
    if (extreme := float(latitude.max())) > 90.001:
        raise ValueError(
            f"The latitude {coordinate.name!r} reaches {extreme:g}, beyond 90 degrees. "
            "Correct it, or pass weights as an array."
        )
    cosine = np.where(latitude.values > 90 - 1e-5, 0, np.cos(np.deg2rad(latitude.values)))
    return xr.Variable(latitude.dims, cosine)


def _irregular_kind(
    grid: Grid, name: Hashable, latitude: xr.Variable, longitude: xr.Variable
) -> str | None:
    """What the grid is, unless it is part of a regular one, or stations, which have no area."""
    if _is_regular(latitude, longitude, _is_selected_from_even):
        return None
    if max(latitude.ndim, longitude.ndim) > 1:
        return "curvilinear"
    coordinate = grid.coords[name]
    is_axis = name in grid.dims or coordinate.ndim > 1 or longitude.ndim
    if is_axis and latitude.dims != longitude.dims:
        return "unevenly spaced"
    has_cells = grid.measures or "bounds" in {*coordinate.attrs, *coordinate.encoding}
    return "an unstructured mesh" if has_cells or _is_mesh(latitude, longitude) else None


def _is_regular(
    latitude: xr.Variable, longitude: xr.Variable, accepts: Callable[[np.ndarray], bool]
) -> bool:
    """Whether the steps between the distinct parallels, and between the meridians, are accepted."""
    if max(latitude.ndim, longitude.ndim) > 1:
        return False
    lat, lon = (np.unique(x.values[np.isfinite(x.values)]) for x in (latitude, longitude % 360))
    around = np.diff(lon, append=lon[:1] + 360)
    # The longest step is the one outside the region, wherever the labels start again from 0.
    within = np.roll(around, -around.argmax())[1:] if around.size else around
    return all(accepts(steps[steps > ROUNDING]) for steps in (np.diff(lat), within))


def _is_even(steps: np.ndarray) -> bool:
    """No label is further from its place than keeping only a few decimals would put it."""
    return len(steps) < 2 or abs(np.cumsum(steps - steps.mean())).max() < steps.mean() / 8


def _is_selected_from_even(steps: np.ndarray) -> bool:
    steps = steps[steps <= _WIDEST_CELL]
    if _is_even(steps):
        return True
    # Three like steps in a row are cells, and not gaps: there must be one size of them.
    alike = np.isclose(steps[1:], steps[:-1], _SAME_STEP, ROUNDING)
    cells = steps[1:-1][alike[1:] & alike[:-1]]
    if not np.allclose(cells, cells[:1], _SAME_STEP, ROUNDING):
        return False
    # Gaps are whole numbers of cells, though even the closest two may not have been neighbours.
    is_list = len(steps) < _FEWEST_IN_AXIS and not cells.size
    counts = np.outer(np.arange(1, 21 if is_list else 5), steps / steps.min())
    whole = np.isclose(counts, counts.round(), _SAME_STEP if cells.size else 0, _SAME_STEP)
    return bool(whole.all(axis=1).any())


def _is_mesh(latitude: xr.Variable, longitude: xr.Variable) -> bool:
    """A mesh's point has two neighbours about equally near; at random, the median ratio is 0.7."""
    phi, lam = np.deg2rad(np.broadcast_arrays(latitude.values, longitude.values))
    points = np.column_stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)])
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < _FEWEST_IN_MESH:
        return False
    some = points[:: max(1, len(points) // 1000)]
    nearest, second = scipy.spatial.KDTree(points, balanced_tree=False).query(some, [2, 3])[0].T
    return bool(np.mean(nearest > 0.9 * second) > 0.5)
