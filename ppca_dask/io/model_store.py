"""A fitted model as a Dataset, and back. The manual's page on saved models gives the format."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.io.layout import COMPONENT, Grid, Layout
from ppca_dask.maths.model import LatentModel, Uncertainty
from ppca_dask.maths.moments import ColumnStats, Moments

FORMAT = 1
_VERSION, _DESCRIPTION = "ppca_dask_format", "ppca_dask_model"
_MASKED = ("components", "loadings", "noise", "deviation")
_IN_UNITS = ("mean", "loadings", "deviation")
_STATS = ("count", "mean", "squares")


@dataclass(frozen=True)
class SavedModel:
    """Everything in a model's store."""

    model: LatentModel
    layout: Layout
    estimator: str
    parameters: dict[str, Any]
    report: dict[str, Any]
    moments: Moments | None = None
    weights: np.ndarray | None = None
    """One for each feature, if they were given as an array."""
    feature_names: list[str] | None = field(default=None)


def to_dataset(saved: SavedModel) -> xr.Dataset:
    model, layout = saved.model, saved.layout
    variables = _whole_model_variables(saved)
    for name, values in _per_feature(saved).items():
        for index, (grid, part) in enumerate(zip(layout.grids, layout.split(values), strict=True)):
            dims = (COMPONENT,) * (values.ndim - 1) + _dims(grid)
            units = grid.attrs.get("units") if name in _IN_UNITS else None
            attrs = {} if units is None else {"units": units}
            variables[_prefix(layout, index) + name] = xr.Variable(dims, part, attrs)
    coords = {COMPONENT: xr.Variable(COMPONENT, np.arange(model.q))}
    grids = [_store_grid(grid, coords, variables) for grid in layout.grids]
    description = {
        "estimator": saved.estimator,
        "parameters": saved.parameters,
        "report": saved.report,
        "feature_names": saved.feature_names,
        "kind": layout.kind,
        "sample_dims": layout.sample_dims,
        "grids": grids,
        "n_samples": model.n_samples,
        "total_variance": model.total_variance,
        "log_likelihood": model.log_likelihood,
    }
    text = json.dumps(description, default=_plain)
    return xr.Dataset(variables, coords, {_VERSION: FORMAT, _DESCRIPTION: text})


def from_dataset(dataset: xr.Dataset) -> SavedModel:
    name, version = dataset.encoding.get("source", "The store"), dataset.attrs.get(_VERSION)
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(
            f"{name} is a model of format version {version}, newer than this ppca-dask reads "
            f"({FORMAT}). Upgrade ppca-dask."
        )
    try:
        if version != FORMAT:
            raise KeyError(_VERSION)
        return _from_format_1(dataset)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"{name} is not a whole model: {type(error).__name__}: {error}. Copy or save it again."
        ) from error


def _per_feature(saved: SavedModel) -> dict[str, np.ndarray]:
    model = saved.model
    arrays = {
        name: np.where(np.isnan(model.mean), np.nan, getattr(model, name)) for name in _MASKED
    }
    arrays.update(mean=model.mean, factor=model.factor)
    if doubt := model.uncertainty:
        arrays.update(spread_variance=doubt.variance, spread_shared=doubt.shared)
    if saved.moments:
        arrays.update({f"moments_{name}": getattr(saved.moments.stats, name) for name in _STATS})
    if saved.weights is not None:
        arrays["weights"] = saved.weights
    return arrays


def _whole_model_variables(saved: SavedModel) -> dict[Hashable, xr.Variable]:
    model = saved.model
    variables: dict[Hashable, Any] = {
        "explained_variance": (COMPONENT, model.eigenvalues),
        "explained_variance_ratio": (COMPONENT, model.eigenvalues / model.total_variance),
        "rotation": ((COMPONENT, "unrotated_component"), model.rotation),
    }
    if (doubt := model.uncertainty) and len(doubt.features):
        variables["spread_features"] = ("rare_feature", doubt.features)
        variables["spread_covariance"] = (("component_pair", "rare_feature"), doubt.covariance)
        variables["spread_centre"] = ((COMPONENT, "rare_feature"), doubt.centre)
    if saved.moments:
        variables["moments_scatter"] = (("scatter_row", "scatter_column"), saved.moments.scatter)
    return {name: xr.Variable(*parts) for name, parts in variables.items()}


def _dims(grid: Grid) -> tuple[str, ...]:
    if grid.dims or not grid.shape:
        return tuple(map(str, grid.dims))
    return (
        ("feature",)
        if len(grid.shape) == 1
        else tuple(f"feature_{i}" for i in range(len(grid.shape)))
    )


def _prefix(layout: Layout, index: int) -> str:
    if layout.kind != "dataset":
        return ""
    name = str(layout.grids[index].name)
    return f"{name}." if name.isidentifier() else f"{index}."


def _store_grid(
    grid: Grid, coords: dict[str, xr.Variable], variables: dict[Hashable, xr.Variable]
) -> dict[str, Any]:
    """Add the grid's coordinates to `coords`, and describe where they went."""
    stored, stacked = [], {}
    for name, coord in grid.coords.items():
        if name in grid.dims and isinstance(index := coord.to_index(), pd.MultiIndex):
            stacked[str(name)] = list(index.names)
            continue
        key = str(name)
        if key in variables or key == COMPONENT or not key.replace(" ", "_").isidentifier():
            key = key if name in grid.dims and key not in variables else _free_name(coords)
        values = np.asarray(coord.values)
        if values.dtype == object and pd.api.types.infer_dtype(values.ravel()) in _AS_TEXT:
            values = np.where(pd.isna(values), "", values).astype(str)
        attrs = {k: v for k, v in coord.attrs.items() if k != "bounds"}
        coords[key] = xr.Variable(tuple(map(str, coord.dims)), values, attrs)
        stored.append([name, key])
    about = {"name": grid.name, "dims": grid.dims, "shape": grid.shape, "attrs": grid.attrs}
    return {**about, "coords": stored, "stacked": stacked}


_AS_TEXT = ("string", "boolean", "interval", "empty", "mixed-integer")


def _free_name(coords: dict[str, xr.Variable]) -> str:
    return f"coordinate_{len(coords)}"


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _from_format_1(dataset: xr.Dataset) -> SavedModel:
    about = json.loads(dataset.attrs[_DESCRIPTION])
    grids = tuple(_restore_grid(dataset, grid) for grid in about["grids"])
    layout = Layout(about["kind"], grids, tuple(about["sample_dims"]))

    def has(name: str) -> bool:
        return _prefix(layout, 0) + name in dataset.data_vars

    def flat(name: str) -> np.ndarray:
        arrays = [dataset[_prefix(layout, i) + name].values for i in range(len(grids))]
        pairs = zip(arrays, grids, strict=True)
        parts = [x.reshape(*x.shape[: x.ndim - len(g.shape)], g.size) for x, g in pairs]
        return np.concatenate(parts, axis=-1)

    q, uncertainty, moments = dataset.sizes[COMPONENT], None, None
    if has("spread_variance"):
        rare: tuple[np.ndarray, ...]
        rare = np.zeros(0, np.int64), np.zeros((q * (q + 1) // 2, 0)), np.zeros((q, 0))
        if "spread_features" in dataset:
            rare = tuple(
                dataset[f"spread_{n}"].values for n in ("features", "covariance", "centre")
            )
        uncertainty = Uncertainty(flat("spread_variance"), flat("spread_shared"), *rare)
    if has("moments_count"):
        stats = ColumnStats(*(flat(f"moments_{name}") for name in _STATS))
        moments = Moments(about["n_samples"], stats, dataset["moments_scatter"].values)
    model = LatentModel(
        mean=flat("mean"),
        factor=flat("factor"),
        eigenvalues=dataset["explained_variance"].values,
        rotation=dataset["rotation"].values,
        uncertainty=uncertainty,
        **{name: np.nan_to_num(flat(name), copy=False) for name in _MASKED},
        **{name: about[name] for name in ("n_samples", "total_variance", "log_likelihood")},
    )
    return SavedModel(
        model=model,
        layout=layout,
        moments=moments,
        weights=flat("weights") if has("weights") else None,
        **{name: about[name] for name in ("estimator", "parameters", "report", "feature_names")},
    )


def _restore_grid(dataset: xr.Dataset, about: dict[str, Any]) -> Grid:
    labels = xr.Dataset(coords={name: dataset.variables[key] for name, key in about["coords"]})
    if about["stacked"]:
        labels = labels.set_index(about["stacked"])
    shape, dims = tuple(about["shape"]), tuple(about["dims"])
    return Grid(shape, dims, labels.coords, about["name"], about["attrs"])
