"""One sample before and after its gaps are filled, and how well the error bars hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ppca_dask.filling.validation import LEVELS, Validation
from ppca_dask.plots.canvas import literal, new_figure
from ppca_dask.plots.maps import Panel
from ppca_dask.plots.positions import coordinate_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CANDIDATES = 16
_SKEWED = 8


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
    seen, filled, std = three.values()

    figure = new_figure(12, 7.5)
    *axes, last = figure.subplots(2, 2).flat
    colours = {"cmap": "viridis", "norm": _norm(filled.values)}
    Panel.of(seen, "As seen").draw(axes[0], **colours)
    Panel.of(filled, "Filled").draw(axes[1], **colours)
    spread = _norm(std.values, from_zero=True)
    Panel.of(std, "Standard deviation").draw(axes[2], cmap="magma_r", norm=spread)
    _draw_calibration(last, model.validation_)
    labels = (f"{dim} = {arrays[0].get_index(dim)[at]}" for dim, at in where.items())
    labels = (label.removesuffix(" 00:00:00") for label in labels)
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


def _norm(values: np.ndarray, from_zero: bool = False) -> Any:
    """Logarithmic for positive values of which most would otherwise have one colour."""
    from matplotlib.colors import LogNorm, Normalize

    shown = values[np.isfinite(values) & ((values > 0) | (not from_zero))]
    low, middle, high = np.quantile(shown, [0.005, 0.5, 0.995]) if shown.size else (0, 0, 1)
    if low > 0 and high > _SKEWED * middle:
        return LogNorm(low, high, clip=True)
    return Normalize(0 if from_zero else low, high)


def _draw_calibration(ax: Axes, validation: Validation | None) -> None:
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
    if validation:
        ax.plot(LEVELS, validation.coverages, marker="o")
    ax.set(
        title="Calibration" if validation else "Calibration: nothing was held out",
        xlabel="probability of the interval",
        ylabel="share of held-out entries within it",
    )
