"""``ppca-dask impute``."""

from argparse import Namespace
from typing import Any

import xarray as xr

from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.console import progress_bar, say
from ppca_dask.cli.inputs import new_data, saved_model
from ppca_dask.cli.outputs import store_rules
from ppca_dask.outputs.stores import write_store
from ppca_dask.storage.targets import check_output


def run(args: Namespace) -> None:
    rules = store_rules(args.output, args)
    check_output(args.output, "imputed", **rules)
    model = saved_model(args)
    data = new_data(args, model)
    with cluster(args), progress_bar(args, "impute"):
        result = _side_by_side(*model.impute(data, return_std=True))
        write_store(result, args.output, "imputed", **rules)
    say(args, f"Wrote {', '.join(map(str, result.data_vars))} to {args.output}")


def _side_by_side(filled: Any, std: Any) -> xr.Dataset:
    """Each variable NAME beside its NAME_std, from two DataArrays or two Datasets."""
    if isinstance(filled, xr.DataArray):
        filled, std = filled.to_dataset(), std.to_dataset()
    deviations = {f"{name}_std": array for name, array in zip(filled, std.values(), strict=True)}
    if clashes := set(deviations) & set(filled.variables):
        raise ValueError(
            f"The input's {clashes.pop()!r} has the name of a standard deviation. Rename it."
        )
    return filled.assign(deviations)
