"""The `weights` parameter as one number for each column of the matrix."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.frames import merely_numbered, plain_columns
from ppca_dask.labels.geography import root_cosine
from ppca_dask.labels.layout import Grid, Layout, coords_over
from ppca_dask.labels.matching import check_positions, locate, order_along
from ppca_dask.storage.limits import require_real


def feature_weights(weights: Any, layout: Layout) -> np.ndarray:
    """NaN is kept: it is fine over a mask, which only the fit can tell."""
    if weights is None:
        # It takes no memory, so that data too wide to fit is refused before anything is allocated.
        return np.broadcast_to(1.0, layout.width)
    parts = [_on_grid(_for_variable(weights, grid), grid).ravel() for grid in layout.grids]
    flat = np.concatenate(parts)
    if not (flat > 0).any() or (flat < 0).any() or np.isinf(flat).any():
        raise ValueError(
            "weights must be finite, not negative and not all zero, but run from "
            f"{np.fmin.reduce(flat):g} to {np.fmax.reduce(flat):g}. "
            'For area weighting by latitude, use weights="coslat".'
        )
    return flat


def _for_variable(weights: Any, grid: Grid) -> Any:
    if not isinstance(weights, Mapping):
        return weights
    if grid.columns is not None:
        return pd.Series(weights)
    if grid.name not in weights:
        raise ValueError(
            f"weights has entries for {list(weights)}, but none for the variable {grid.name!r}. "
            "Add one: None leaves a variable unweighted."
        )
    return weights[grid.name]


def _on_grid(weights: Any, grid: Grid) -> np.ndarray:
    sizes = dict(zip(grid.dims, grid.shape, strict=False))
    if weights is None:
        return np.ones(grid.shape)
    if isinstance(weights, xr.DataArray) and weights.ndim == 1 and grid.columns is not None:
        weights = weights.to_series()
    if isinstance(weights, pd.Series):
        weights = _in_order(weights, grid)
    if isinstance(weights, str):
        if weights != "coslat":
            raise ValueError(f'weights={weights!r} is not known. Use None, "coslat" or an array.')
        return root_cosine(grid).set_dims(sizes).values
    if isinstance(weights, xr.DataArray) and grid.dims:
        return _by_label(weights, grid).set_dims(sizes).values.astype(np.float64)
    given = np.ma.asarray(weights)
    require_real(given.dtype, "weights")
    values = np.ma.filled(given.astype(np.float64), np.nan)
    try:
        return np.broadcast_to(values, grid.shape)
    except ValueError:
        raise ValueError(
            f"weights of shape {values.shape} do not broadcast over the features, which have the "
            f"shape {grid.shape}. Reshape them, or pass a DataArray, which is matched by name."
        ) from None


def _in_order(weights: pd.Series, grid: Grid) -> pd.Series:
    """In the order of the features' own labels, if they have one list of them."""
    if (labels := grid.labels) is None or merely_numbered(weights.index, labels):
        return weights
    index = weights.index if grid.columns is None else pd.Index(plain_columns(weights.index))
    return weights.iloc[locate(labels, index, labels.name, "the weights'")]


def _by_label(weights: xr.DataArray, grid: Grid) -> xr.Variable:
    if not set(weights.dims) <= set(grid.dims):
        raise ValueError(
            f"weights has the dimensions {weights.dims}, but the features have only {grid.dims}. "
            "Weights apply to features, not to samples."
        )
    for dim, size in zip(grid.dims, grid.shape, strict=True):
        if (order := order_along(dim, grid.coords, weights.coords, "the weights'")) is not None:
            weights = weights.isel({dim: order})
        if weights.sizes.get(dim, size) != size:
            raise ValueError(
                f"weights has {weights.sizes[dim]} points along {dim!r}, but the data has {size}. "
                "Select the same points in both."
            )
    check_positions(replace(grid, coords=coords_over(weights, weights.dims)), grid, "the weights'")
    return weights.variable.to_base_variable()
