"""Write results as a NetCDF file, chunk by chunk, so that it appears only when it is whole."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.outputs.store_encoding import storable
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.locations import PathLike

NETCDF_SUFFIXES = (".nc", ".nc4")


def write_netcdf(
    dataset: xr.Dataset, path: PathLike, *, overwrite: bool = False, inputs: Sequence[Any] = ()
) -> None:
    """Compute what is lazy on the way. `overwrite` never replaces one of the `inputs`."""
    dataset = storable(dataset, None)
    dataset.attrs = _plain(dataset.attrs)
    for name, variable in dataset.variables.items():
        variable.attrs = _plain(variable.attrs)
        if name in dataset.coords:
            variable.encoding["_FillValue"] = None
    with atomic_file(path, overwrite=overwrite, inputs=inputs) as draft:
        dataset.to_netcdf(draft, engine="netcdf4")


def _plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """NetCDF holds text, numbers and lists of numbers. Anything else is kept as JSON."""

    def fits(value: Any) -> bool:
        entries = value if isinstance(value, list) else [value]
        numbers = all(type(entry) in (int, float) for entry in entries)
        return isinstance(value, str) or (numbers and np.array(entries).dtype != object)

    return {name: value if fits(value) else json.dumps(value) for name, value in attrs.items()}
