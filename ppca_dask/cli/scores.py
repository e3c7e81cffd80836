"""The scores that the flags ask for: checked before the work starts, and written after it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import xarray as xr

from ppca_dask.cli.console import progress_bar, say
from ppca_dask.cli.inputs import Data, Model
from ppca_dask.cli.outputs import file_attrs, file_rules, store_rules
from ppca_dask.estimators.plain import PPCA
from ppca_dask.outputs.netcdf import is_netcdf
from ppca_dask.outputs.plink import write_plink
from ppca_dask.outputs.stores import check_store, write_store
from ppca_dask.outputs.tables import check_table, is_table, write_table
from ppca_dask.storage.locations import suffix_of
from ppca_dask.storage.targets import check_file


def eigenvalue_file(scores: str) -> str | None:
    """The file that goes with PLINK's scores."""
    prefix = scores.removesuffix(".eigenvec")
    return f"{prefix}.eigenval" if prefix != scores else None


def check_scores(path: str, args: Namespace) -> None:
    if suffix_of(path) == ".zarr" or is_netcdf(path):
        check_store(path, "scores", **store_rules(path, args))
    elif is_table(path):
        check_table(path, **file_rules(args))
    elif eigenval := eigenvalue_file(path):
        if args.covariance or args.unit_variance:
            raise ValueError(
                "PLINK's .eigenvec has a scale of its own, and no place for a covariance. For "
                "--covariance or --unit-variance, write a .tsv table."
            )
        for file in (path, eigenval):
            check_file(file, **file_rules(args))
    else:
        raise ValueError(
            "The name for the scores must end in .zarr, .nc, .csv, .tsv, .parquet or .eigenvec, "
            f"got {path}."
        )


def check_flip(args: Namespace, n_components: int) -> None:
    """The model's own message would count from 0."""
    if max(args.flip, default=-1) >= n_components:
        raise ValueError(f"--flip takes numbers from 1 to {n_components}, one for each component.")


def flip(model: Model, args: Namespace) -> None:
    if args.flip:
        check_flip(args, model.n_components_)
        model.flip(args.flip)


def scorer(model: Model, args: Namespace, classical: bool) -> Callable[..., Any]:
    """The method that the flags ask for. Without any, `classical` decides."""
    if classical or args.classical or args.covariance or args.correct is True:
        return partial(model.project, correct=args.correct, unit_variance=args.unit_variance)
    return partial(model.transform, unit_variance=args.unit_variance)


def write_scores(model: Model, data: Data, path: str, args: Namespace) -> None:
    with progress_bar(args, "scores"):
        if path.endswith(".eigenvec"):
            write_plink(model, data, path, correct=args.correct, overwrite=args.overwrite)
        elif is_table(path):
            result = _scores(model, data, args)
            covariance = result.get("covariance")
            write_table(result["scores"], path, covariance=covariance, overwrite=args.overwrite)
        else:
            write_store(_scores(model, data, args), path, "scores", **store_rules(path, args))
    say(args, f"Wrote the scores to {path}")


def _scores(model: Model, data: Data, args: Namespace) -> xr.Dataset:
    # Only classical scores can be corrected for shrinkage, which genotypes need.
    score = scorer(model, args, model.genotypes_ and isinstance(model, PPCA) and not model.rotation)
    found = score(data, return_cov=True) if args.covariance else [score(data)]
    return xr.Dataset(
        dict(zip(("scores", "covariance"), found, strict=False)), attrs=file_attrs(data)
    )
