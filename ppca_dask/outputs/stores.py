"""Write results as Zarr stores or NetCDF files, safely, and read them back with checks.

Zarr is imported only for a store, since it is slow to load.
"""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import xarray as xr

from ppca_dask.outputs.netcdf import check_netcdf, is_netcdf, read_file, write_file
from ppca_dask.outputs.store_encoding import openable, storable
from ppca_dask.storage.locations import (
    Location,
    PathLike,
    StorageOptions,
    hiding_credentials,
    locate,
)
from ppca_dask.storage.targets import (
    ARRAYS_ATTRIBUTE,
    KIND_ATTRIBUTE,
    ROOT_KEY,
    UNFINISHED_KEY,
    check_output,
    is_file,
    names_in,
)


def check_store(
    path: PathLike,
    kind: str,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    inputs: Sequence[Any] = (),
) -> None:
    """Raise unless `write_store` may write here."""
    if is_netcdf(path):
        check_netcdf(path, kind, overwrite, storage_options, inputs)
    else:
        check_output(
            path, kind, overwrite=overwrite, storage_options=storage_options, inputs=inputs
        )


def write_store(
    dataset: xr.Dataset,
    path: PathLike,
    kind: str,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    inputs: Sequence[Any] = (),
) -> None:
    """Write a Dataset as a Zarr store, or as NetCDF if its name says so, computing what is lazy.

    A write that fails or is killed leaves the old store or the new one whole. `overwrite`
    replaces only a store of the same `kind` that holds nothing else and is none of `inputs`.
    """
    if is_netcdf(path):
        write_file(dataset, path, kind, overwrite, storage_options, inputs)
        return
    from ppca_dask.outputs.publishing import publish_locally, publish_remotely

    check = partial(
        check_output,
        path,
        kind,
        overwrite=overwrite,
        storage_options=storage_options,
        inputs=inputs,
    )
    check()
    dataset = openable(storable(dataset, storage_options))
    dataset.attrs.update({KIND_ATTRIBUTE: kind, ARRAYS_ATTRIBUTE: list(dataset.variables)})
    target = locate(path, storage_options)
    with hiding_credentials(target.name, storage_options):
        (publish_locally if target.is_local else publish_remotely)(dataset, target, check)


def read_store(path: PathLike, kind: str, *, storage_options: StorageOptions = None) -> xr.Dataset:
    """Load a store that `write_store` wrote, refusing it unless it is whole and of this kind."""
    place = locate(path, storage_options)
    with hiding_credentials(place.name, storage_options):
        dataset = None
        if not is_netcdf(path):
            from ppca_dask.outputs.store_reading import group_of_kind, read_group

            if (group := group_of_kind(path, kind, storage_options)) is not None:
                dataset = read_group(group, place.name)
        if dataset is None:
            if not is_file(place):
                raise _no_store(place, kind)
            dataset = read_file(place, kind)
    dataset.encoding["source"] = place.name
    return dataset


def _no_store(place: Location, kind: str) -> Exception:
    """Say what stands at a place instead."""
    remedy = f"Give the Zarr folder that the {kind} was saved to, or a local zip of its files."
    if UNFINISHED_KEY in (names := names_in(place)):
        return FileNotFoundError(
            f"There is no {kind} store at {place.name}: its write did not finish. Write it again."
        )
    if names or (place.is_local and os.path.isdir(place.path)):
        holds = f"holds {', '.join(names[:3])}{', …' * (len(names) > 3)} and no {ROOT_KEY}"
        return ValueError(
            f"{place.name} is not a {kind} store: the folder {holds if names else 'is empty'}. "
            f"{remedy}"
        )
    return FileNotFoundError(f"There is no {kind} store at {place.name}. Check the path.")
