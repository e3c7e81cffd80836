"""One sample before and after its gaps are filled, and how well the error bars hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ppca_dask.filling.validation import LEVELS, Validation
from ppca_dask.plots.canvas import caption, literal, new_figure
from ppca_dask.plots.positions import coordinate_of, in_one_piece, plane

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CANDIDATES = 16


def fill_summary(model: Any, data: xr.DataArray | xr.Dataset | list[xr.DataArray]) -> Figure:
    """Draw a sample as seen, as filled and with its standard deviation; and the calibration.

    The sample is one with more gaps than most. Of several variables or levels, the first is drawn.

    Returns
    -------
    matplotlib.figure.Figure
    """
    results = data, *model.impute(data, return_std=True)
    arrays = [_first_variable(x, model) for x in results]
    where = _gappy_sample(arrays[0], model.sample_dims_)
    sample = arrays[0].isel(where)
    coordinates = (coordinate_of(sample, axis) for axis in ("longitude", "latitude"))
    drawn = {dim for c in coordinates if c is not None for dim in c.dims}
    drawn = drawn or set(sample.squeeze().dims[-2:])
    where |= {dim: 0 for dim in sample.dims if dim not in drawn}
    three = xr.Dataset({str(k): x.isel(where) for k, x in enumerate(arrays)}).compute()
    seen, filled, std = map(in_one_piece, three.values())

    figure = new_figure(12, 7.5)
    *axes, last = figure.subplots(2, 2).flat
    ranges = (_range(filled),) * 2 + ((0, _range(std)[1]),)
    titles = "As seen", "Filled", "Standard deviation"
    for ax, values, title, limits in zip(axes, (seen, filled, std), titles, ranges, strict=True):
        _draw(ax, values, limits, "magma_r" if values is std else "viridis")
        ax.set_title(title)
    _draw_calibration(last, model.validation_)
    labels = (f"{dim} = {arrays[0].get_index(dim)[at]}" for dim, at in where.items())
    figure.suptitle(literal(f"{arrays[0].name or 'The data'} at {', '.join(labels)}"))
    return figure


def _first_variable(data: Any, model: Any) -> xr.DataArray:
    if isinstance(data, xr.Dataset):
        return data[model.variables_[0]]
    return data[0] if isinstance(data, list) else data


def _gappy_sample(array: xr.DataArray, dims: tuple[Any, ...]) -> dict[Any, int]:
    """The upper quartile, among a few samples from all over the data."""
    shape = [array.sizes[dim] for dim in dims]
    numbers = np.unique(np.linspace(0, np.prod(shape) - 1, _CANDIDATES).astype(int))
    places = [dict(zip(dims, map(int, np.unravel_index(n, shape)), strict=True)) for n in numbers]
    places.sort(key=lambda place: int(array.isel(place).count()))
    return places[len(places) // 4]


def _range(values: xr.DataArray) -> tuple[float, float]:
    finite = values.values[np.isfinite(values.values)]
    low, high = np.quantile(finite, [0.005, 0.995]) if finite.size else (0, 1)
    return low, high


def _draw(ax: Axes, values: xr.DataArray, limits: tuple[float, float], colours: str) -> None:
    style: dict[str, Any] = {"vmin": limits[0], "vmax": limits[1], "cmap": colours}
    x, y = coordinate_of(values, "longitude"), coordinate_of(values, "latitude")
    drawn: Any
    if values.ndim == 2:
        x, y = plane(values)
        image = values.transpose(*(x.dims if x.ndim == 2 else (*y.dims, *x.dims))).values
        drawn = ax.pcolormesh(x.values, y.values, image, rasterized=True, **style)
    elif x is not None and y is not None:
        size = np.clip(2e4 / values.size, 1, 40)
        drawn = ax.scatter(x.values, y.values, size, values.values, rasterized=True, **style)
    else:
        ax.plot(values.values.ravel(), ".", rasterized=True)
        ax.set(xlabel="feature", ylabel=literal(values.attrs.get("units", "")))
        return
    ax.set(xlabel=caption(x), ylabel=caption(y), facecolor="0.8")
    ax.figure.colorbar(drawn, ax=ax, label=literal(values.attrs.get("units", "")))


def _draw_calibration(ax: Axes, validation: Validation | None) -> None:
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
    if validation:
        ax.plot(LEVELS, validation.coverages, marker="o")
    ax.set(
        title="Calibration" if validation else "Calibration: nothing was held out",
        xlabel="probability of the interval",
        ylabel="share of held-out entries within it",
    )
