"""Weights, and other values that a user gives for the features, as one number for each column."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.areas import root_area
from ppca_dask.labels.frames import merely_numbered, plain_columns
from ppca_dask.labels.geography import longitudes
from ppca_dask.labels.layout import Grid, Layout, coords_over
from ppca_dask.labels.matching import check_positions, locate, order_along
from ppca_dask.storage.limits import require_real


def feature_weights(weights: Any, layout: Layout) -> np.ndarray:
    """NaN is kept: it is fine over a mask, which only the fit can tell."""
    if weights is None:
        # It takes no memory, so that data too wide to fit is refused before anything is allocated.
        return np.broadcast_to(1.0, layout.width)
    flat = np.concatenate(
        list(map(_weights_on, _for_each(weights, layout, "weights"), layout.grids))
    )
    if not (flat > 0).any() or (flat < 0).any() or np.isinf(flat).any():
        raise ValueError(
            "weights must be finite, not negative and not all zero, but run from "
            f"{np.fmin.reduce(flat):g} to {np.fmax.reduce(flat):g}. "
            'For area weighting by latitude, use weights="coslat".'
        )
    return flat


def over_features(values: Any, layout: Layout, what: str) -> np.ndarray:
    """`values` as (d,) float64: matched by label if they have labels, and else broadcast.

    A mapping has an entry for each variable, in which None stands for 1. Errors name `what`.
    """
    parts = zip(_for_each(values, layout, what), layout.grids, strict=True)
    return np.concatenate([_on_grid(own, grid, what) for own, grid in parts])


def _weights_on(weights: Any, grid: Grid) -> np.ndarray:
    if not isinstance(weights, str):
        return _on_grid(weights, grid, "weights")
    if weights != "coslat":
        raise ValueError(f'weights={weights!r} is not known. Use None, "coslat" or an array.')
    return grid.flat(root_area(grid))


def _for_each(values: Any, layout: Layout, what: str) -> list[Any]:
    """Each variable's own. A list of variables may have a list of them."""
    if layout.kind != "list" or not isinstance(values, list | tuple):
        return [_for_variable(values, grid, what) for grid in layout.grids]
    if len(values) != len(layout.grids):
        raise ValueError(
            f"{what} is a list of {len(values)}, but there are {len(layout.grids)} variables. "
            "Give one entry for each: None leaves a variable as it is."
        )
    return list(values)


def _for_variable(values: Any, grid: Grid, what: str) -> Any:
    if not isinstance(values, Mapping):
        return values
    if grid.columns is not None:
        return pd.Series(values)
    if grid.name not in values:
        raise ValueError(
            f"{what} has entries for {list(values)}, but none for the variable {grid.name!r}. "
            "Add one: None leaves a variable as it is."
        )
    return values[grid.name]


def _on_grid(values: Any, grid: Grid, what: str) -> np.ndarray:
    if values is None:
        return np.ones(grid.size)
    whose = f"the {what}'" if what.endswith("s") else f"those of {what}"
    if isinstance(values, xr.DataArray) and values.ndim == 1 and grid.columns is not None:
        values = values.to_series()
    if isinstance(values, pd.Series):
        values = _in_order(values, grid, whose)
    if isinstance(values, xr.DataArray) and grid.dims:
        return grid.flat(_by_label(values, grid, what, whose)).astype(np.float64)
    given = np.ma.asarray(values)
    require_real(given.dtype, what)
    numbers = np.ma.filled(given.astype(np.float64), np.nan)
    try:
        return np.broadcast_to(numbers, grid.shape).ravel()
    except ValueError:
        raise ValueError(
            f"{what} of shape {numbers.shape} do not broadcast over the features, which have the "
            f"shape {grid.shape}. Reshape them, or pass a DataArray, which is matched by name."
        ) from None


def _in_order(values: pd.Series, grid: Grid, whose: str) -> pd.Series:
    """In the order of the features' own labels, if they have one list of them."""
    if (labels := grid.labels) is None or merely_numbered(values.index, labels):
        return values
    index = values.index if grid.columns is None else pd.Index(plain_columns(values.index))
    return values.iloc[locate(labels, index, labels.name, whose, longitudes(grid.coords))]


def _by_label(values: xr.DataArray, grid: Grid, what: str, whose: str) -> xr.Variable:
    if not set(values.dims) <= set(grid.dims):
        raise ValueError(
            f"{what} has the dimensions {values.dims}, but the features have only {grid.dims}. "
            "It applies to features, not to samples."
        )
    for dim, size in zip(grid.dims, grid.shape, strict=True):
        if (order := order_along(dim, grid.coords, values.coords, whose)) is not None:
            values = values.isel({dim: order})
        if values.sizes.get(dim, size) != size:
            raise ValueError(
                f"{what} has {values.sizes[dim]} points along {dim!r}, but the data has {size}. "
                "Select the same points in both."
            )
    check_positions(replace(grid, coords=coords_over(values, values.dims)), grid, whose)
    return values.variable.to_base_variable()
