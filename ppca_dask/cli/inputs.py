"""The data and the models that the flags describe."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, TypeAlias

import xarray as xr

from ppca_dask import PPCA, FactorAnalysis, load, open_data
from ppca_dask.cli.console import wants_progress
from ppca_dask.cli.selection import subset
from ppca_dask.preprocessing import Anomalies, Detrend, KeepFeatures, Log
from ppca_dask.preprocessing.step import Step
from ppca_dask.storage.locations import is_url

Model: TypeAlias = PPCA | FactorAnalysis
Data = xr.DataArray | xr.Dataset


def options_for(path: str, args: Namespace) -> dict[str, Any] | None:
    """One command may mix URLs with local paths, which take no options."""
    return args.storage_options if is_url(path) else None


def saved_model(args: Namespace) -> Model:
    model = load(args.model, storage_options=options_for(args.model, args))
    return model.set_params(memory_limit=getattr(args, "memory_limit", None) or model.memory_limit)


def new_data(args: Namespace, model: Model) -> Data:
    """The data that a saved model is applied to."""
    fitted = [str(name) for name in model.variables_]
    data = _open(args, args.variable) if args.variable else _open_fitted(args, fitted)
    return subset(data, args.select, args.slice)


def model_and_data(args: Namespace) -> tuple[Model, Data]:
    """An unfitted model, and the data to fit it to."""
    data = _open(args, args.variable or ())
    names = [name for name in (args.weights, args.mask) if name not in (None, "coslat")]
    # As coordinates, the weights and the mask are cut wherever the data is.
    beside = {name: _open(args, [name]) for name in names if name not in data.coords}
    data = subset(data.assign_coords(beside), args.select, args.slice)
    found = {name: data[name].drop_vars(list(beside), errors="ignore").compute() for name in names}
    data = data.drop_vars(list(beside))
    model = {"ppca": PPCA, "fa": FactorAnalysis}[args.estimator](
        args.n_components,
        solver=args.solver,
        sample_dims=args.sample_dims and tuple(",".join(args.sample_dims).split(",")),
        weights=found.get(args.weights, args.weights),
        preprocess=_steps(args, found.get(args.mask)) or None,
        scale=args.scale,
        rotation=args.rotation,
        prior=None if args.prior == "none" else args.prior,
        memory_limit=args.memory_limit,
        tol=args.tol,
        max_iter=args.max_iter,
        random_state=args.random_state,
        checkpoint=args.checkpoint,
        progress=wants_progress(args),
    )
    return model, data


def _steps(args: Namespace, mask: xr.DataArray | None) -> list[Step]:
    steps: list[Step] = []
    if any(flag is not None for flag in (mask, args.max_missing, args.min_maf)):
        steps.append(KeepFeatures(mask, args.max_missing, args.min_maf))
    if args.log:
        steps.append(Log())
    if args.anomalies or args.base_period:
        steps.append(Anomalies(args.anomalies or "month", args.base_period))
    if args.detrend:
        steps.append(Detrend())
    return steps


def _open_fitted(args: Namespace, names: Sequence[str]) -> Any:
    """The model's variables, or else the store's only one: archives differ in their names."""
    try:
        return _open(args, names)
    except ValueError:
        if len(names) != 1 or (data := _open(args, ())).name == names[0]:
            raise
    warnings.warn(
        f"The model was fitted on {names[0]!r}, which the store lacks; using {data.name!r}.",
        stacklevel=1,
    )
    return data


def _open(args: Namespace, names: Sequence[str]) -> Any:
    variable = list(names) if len(names) > 1 else next(iter(names), None)
    return open_data(args.store, variable, storage_options=options_for(args.store, args))
