"""Bring patterns, labelled or not, to one form, and choose the components to draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.labels.rows import prefix_of
from ppca_dask.plots.canvas import literal
from ppca_dask.text import component_names, with_prefix

Components = int | Sequence[int] | None

_SINGLE = "map"  # marks a lone map, which is no model's component


def patterns_of(source: Any) -> list[xr.DataArray]:
    """One (component, *features) array for each variable of a model, or of maps made from one."""
    if not hasattr(source, "regression_maps"):
        return _variables(source)
    maps = _variables(source.regression_maps())
    in_units = all(each.attrs.get("units", "1") != "1" for each in maps)
    if in_units and "prefix" not in maps[0]["component"].attrs:
        return maps
    return [with_shares(each, source) for each in _variables(source.components_, source)]


def _variables(patterns: Any, source: Any = None) -> list[xr.DataArray]:
    patterns = list(patterns.data_vars.values()) if isinstance(patterns, xr.Dataset) else patterns
    if isinstance(patterns, list) and patterns and isinstance(patterns[0], xr.DataArray):
        patterns = [_numbered(pattern) for pattern in patterns]
        if len(patterns) < 2 or any(pattern.ndim > 1 for pattern in patterns):
            return patterns
        # A table's columns.
        columns = xr.DataArray([str(pattern.name) for pattern in patterns], dims="feature")
        return [xr.concat(patterns, columns.rename("feature"), combine_attrs="drop_conflicts").T]
    if not isinstance(patterns, xr.DataArray):
        if np.ndim(patterns) < 2:
            raise TypeError(f"Expected a fitted model or its maps, got {patterns!r:.60}.")
        features = [f"feature_{axis}" for axis in range(np.ndim(patterns) - 1)]
        names = getattr(source, "feature_names_in_", None)
        prefix = prefix_of(patterns)
        patterns = xr.DataArray(
            patterns,
            dims=["component", *(features if len(features) > 1 else ["feature"])],
            coords=None if names is None else {"feature": names},
        )
        patterns = with_prefix(patterns, prefix)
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


def titles(array: xr.DataArray, as_maps: bool = False) -> list[str]:
    """Each component's name, and its share of the variance. A model's own maps are EOFs."""
    numbers = array["component"]
    if numbers.attrs.get("prefix") == _SINGLE:
        return [literal(array.attrs.get("long_name", ""))]
    names = component_names(array)
    shares = dict(enumerate(str(numbers.attrs.get("variance_shares", "")).split()))
    if as_maps and shares:
        names = [name.replace("PC", "EOF").replace("RC", "REOF") for name in names]
    pairs = zip(names, numbers.values.flat, strict=True)
    return [f"{name} ({shares[at]})" if at in shares else name for name, at in pairs]


def with_shares(array: xr.DataArray, model: Any) -> xr.DataArray:
    """With the model's shares of the variance, which results without labels do not carry."""
    numbers = array["component"]
    kind = {"PC": "explained", "RC": "rotated"}.get(numbers.attrs.get("prefix", "PC"))
    ratios = np.asarray(getattr(model, f"{kind}_variance_ratio_", ()))
    shares = " ".join(f"{ratio:.1%}" for ratio in ratios)
    return array.assign_coords(component=numbers.assign_attrs(variance_shares=shares))


def _numbered(array: xr.DataArray) -> xr.DataArray:
    if "component" not in array.coords and "component" not in array.dims:
        array = array.assign_coords(component=((), 0, {"prefix": _SINGLE}))
    if "component" not in array.dims:
        array = array.expand_dims("component")
    return array.assign_coords(component=array["component"])
