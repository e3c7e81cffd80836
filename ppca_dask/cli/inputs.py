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
from ppca_dask.storage.locations import is_url

Model: TypeAlias = PPCA | FactorAnalysis
Data = xr.DataArray | xr.Dataset


def options_for(path: str, args: Namespace) -> dict[str, Any] | None:
    """One command may mix URLs with local paths, which take no options."""
    return args.storage_options if is_url(path) else None


def saved_model(args: Namespace) -> Model:
    return load(args.model, storage_options=options_for(args.model, args))


def new_data(args: Namespace, model: Model) -> Data:
    """The data that a saved model is applied to."""
    fitted = [str(name) for name in model.variables_]
    data = _open(args, args.variable) if args.variable else _open_fitted(args, fitted)
    return subset(data, args.select, args.slice)


def model_and_data(args: Namespace) -> tuple[Model, Data]:
    """An unfitted model, and the data to fit it to."""
    data = _open(args, args.variable or ())
    weights = args.weights
    if weights not in (None, "coslat") and weights not in data.coords:
        # As a coordinate, the weights are cut wherever the data is.
        data = subset(
            data.assign_coords({weights: _open(args, [weights])}), args.select, args.slice
        )
        data, weights = data.drop_vars(weights), data[weights].reset_coords(drop=True).compute()
    else:
        data = subset(data, args.select, args.slice)
        if weights not in (None, "coslat"):
            weights = data[weights].compute()
    model = {"ppca": PPCA, "fa": FactorAnalysis}[args.estimator](
        args.n_components,
        solver=args.solver,
        sample_dims=args.sample_dims and tuple(",".join(args.sample_dims).split(",")),
        weights=weights,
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
