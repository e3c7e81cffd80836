"""The data and the models that the flags describe."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from inspect import signature
from math import inf
from typing import Any, TypeAlias

import xarray as xr

from ppca_dask import preprocessing
from ppca_dask.cli import values
from ppca_dask.cli.console import say, wants_progress
from ppca_dask.cli.selection import subset
from ppca_dask.estimators.plain import PPCA, FactorAnalysis, load
from ppca_dask.preprocessing.step import Step
from ppca_dask.sources.cf.unpacking import ignoring_valid_ranges
from ppca_dask.sources.opening import open_parts
from ppca_dask.storage.locations import is_url

Model: TypeAlias = PPCA | FactorAnalysis
Data = xr.DataArray | xr.Dataset | list[xr.DataArray]
"""A list holds variables whose grids differ."""


def options_for(path: str, args: Namespace) -> dict[str, Any] | None:
    """One command may mix URLs with local paths, which take no options."""
    return args.storage_options if is_url(path) else None


def variables_of(data: Data) -> list[xr.DataArray]:
    if isinstance(data, xr.Dataset):
        return list(data.values())
    return data if isinstance(data, list) else [data]


def saved_model(args: Namespace) -> Model:
    model = load(args.model, storage_options=options_for(args.model, args))
    flags = {key: getattr(args, key, None) for key in ("memory_limit", "match_by", "flip_strands")}
    return model.set_params(**{key: flag for key, flag in flags.items() if flag is not None})


def new_data(args: Namespace, model: Model, as_series: bool = False) -> Data:
    """The data that a saved model is applied to. `as_series`, a lone field gains a time axis."""
    fitted = [str(name) for name in model.variables_]
    parts = _open(args, args.variable) if args.variable else _open_fitted(args, fitted)
    grids = {dim for grid in model._input_layout.grids for dim in grid.dims}
    if as_series and all(set(part.dims) <= grids for part in parts):
        times = ("valid_time", *model.sample_dims_, "time")
        dim = next((name for name in times if name in parts[0].coords), model.sample_dims_[0])
        parts = [part.expand_dims([dim]) for part in parts]
    return _as_data([_subset(part, args) for part in parts])


def reference_data(args: Namespace, model: Model) -> Data:
    names = [str(name) for name in model.variables_] or None
    return _as_data(open_parts(args.reference, names, options_for(args.reference, args)))


def fitted_months(args: Namespace, model: Model) -> list[int] | None:
    """The months of a model of one season's anomalies, which can score no others."""
    for step, learnt in zip(model._pipeline.steps, model._pipeline.learnt, strict=True):
        if isinstance(step, preprocessing.Anomalies) and step.by in ("month", "season"):
            known = values.months(",".join(map(str, learnt.facts["groups"])))
            if len(known) < 12:
                say(args, f"Keeping the model's months: {', '.join(map(str, known))}")
                return known
    return None


def model_and_data(args: Namespace) -> tuple[Model, Data]:
    """An unfitted model, and the data to fit it to."""
    parts = _open(args, args.variable or ())
    names = [name for name in (args.weights, args.mask) if name not in (None, "coslat")]
    if names and len(parts) > 1:
        raise ValueError(f"The variables' grids differ, so {names[0]!r} cannot serve them all.")
    # As coordinates, the weights and the mask are cut wherever the data is.
    beside = {name: _as_data(_open(args, [name])) for name in names if name not in parts[0].coords}
    parts = [_subset(part.assign_coords(beside), args) for part in parts]
    found = {name: parts[0][name].drop_vars([*beside], errors="ignore").compute() for name in names}
    kind = FactorAnalysis if args.estimator == "fa" else PPCA
    flags = {key: getattr(args, key) for key in signature(kind).parameters if key in args}
    flags.update(
        sample_dims=args.sample_dims and tuple(",".join(args.sample_dims).split(",")),
        weights=found.get(args.weights, args.weights),
        preprocess=_steps(args, found.get(args.mask)) or None,
        prior=None if args.prior == "none" else args.prior,
        progress=wants_progress(args),
    )
    return kind(**flags), _as_data([part.drop_vars([*beside]) for part in parts])


def _steps(args: Namespace, mask: xr.DataArray | None) -> list[Step]:
    steps: list[Step] = []
    # A cell's total counts the genes that a mask leaves out, whereas Log must not see their zeros.
    if (target := args.log_normalize) is not None:
        steps.append(preprocessing.LogNormalize(None if target == "median" else target))
    if any(flag is not None for flag in (mask, args.max_missing, args.min_maf)):
        steps.append(preprocessing.KeepFeatures(mask, args.max_missing, args.min_maf))
    if args.log:
        steps.append(preprocessing.Log())
    if args.highly_variable:
        steps.append(preprocessing.HighlyVariable(args.highly_variable))
    if args.anomalies or args.base_period:
        steps.append(preprocessing.Anomalies(args.anomalies or "month", args.base_period))
    if args.detrend:
        steps.append(preprocessing.Detrend())
    if args.clip is not None:
        steps.append(preprocessing.Standardize(clip=None if args.clip == inf else args.clip))
    return steps


def _subset(part: xr.Dataset, args: Namespace) -> xr.Dataset:
    return subset(part, args.select, args.slice, args.exclude, args.months)


def _as_data(parts: list[xr.Dataset]) -> Any:
    arrays = [array for part in parts for array in part.values()]
    return arrays if len(parts) > 1 else parts[0] if len(arrays) > 1 else arrays[0]


def _open_fitted(args: Namespace, names: Sequence[str]) -> list[xr.Dataset]:
    """The model's variables, or else the store's only one: archives differ in their names."""
    try:
        return _open(args, names)
    except ValueError:
        if len(names) != 1 or names[0] in (parts := _open(args, ()))[0]:
            raise
    warnings.warn(
        f"The model was fitted on {names[0]!r}, which the store lacks; using "
        f"{next(iter(parts[0]))!r}.",
        stacklevel=1,
    )
    return parts


def _open(args: Namespace, names: Sequence[str]) -> list[xr.Dataset]:
    path = args.store if len(args.store) > 1 else args.store[0]
    with ignoring_valid_ranges() if args.ignore_valid_range else nullcontext():
        return open_parts(path, list(names) or None, options_for(args.store[0], args))
