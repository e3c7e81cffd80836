"""Bring patterns, labelled or not, to one form, and choose the components to draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.text import component_names

Components = int | Sequence[int] | None


def patterns_of(source: Any) -> list[xr.DataArray]:
    """One (component, *features) array for each variable of a model, or of maps made from one."""
    patterns = getattr(source, "components_", source)
    if isinstance(patterns, xr.Dataset):
        return [_numbered(pattern) for pattern in patterns.data_vars.values()]
    if not isinstance(patterns, xr.DataArray):
        if np.ndim(patterns) < 2:
            raise TypeError(f"Expected a fitted model or its maps, got {source!r:.60}.")
        features = [f"feature_{axis}" for axis in range(np.ndim(patterns) - 1)]
        names = getattr(source, "feature_names_in_", None)
        patterns = xr.DataArray(
            patterns,
            dims=["component", *(features if len(features) > 1 else ["feature"])],
            coords=None if names is None else {"feature": names},
        )
    return [_numbered(patterns)]


def choose(array: xr.DataArray, components: Components, default: int) -> list[int]:
    """The components to draw: the first so many, or those listed."""
    present = [int(component) for component in array["component"].values]
    if components is None:
        return present[:default]
    chosen = list(range(components) if isinstance(components, int | np.integer) else components)
    if not chosen or not set(chosen) <= set(present):
        raise ValueError(f"Cannot draw components {chosen}: choose among {present}.")
    return chosen


def titles(source: Any, components: Sequence[int]) -> list[str]:
    """Each component's name, with its share of the variance if the source is a model."""
    names = component_names(patterns_of(source)[0].sel(component=list(components)))
    ratios = getattr(source, "explained_variance_ratio_", None)
    return names if ratios is None else with_shares(names, ratios[list(components)])


def with_shares(names: Sequence[str], ratios: np.ndarray) -> list[str]:
    return [f"{name} ({ratio:.1%})" for name, ratio in zip(names, ratios, strict=True)]


def _numbered(array: xr.DataArray) -> xr.DataArray:
    if "component" not in array.dims:
        raise ValueError(f"Expected a dimension called 'component', got {array.dims}.")
    return array.assign_coords(component=array["component"])
