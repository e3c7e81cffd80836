"""Write results as Zarr stores or NetCDF files, safely, and read them back with checks."""

import os
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import xarray as xr
import zarr

from ppca_dask.outputs.netcdf import check_netcdf, is_netcdf, read_file, write_file
from ppca_dask.outputs.publishing import publish_locally, publish_remotely
from ppca_dask.outputs.store_encoding import openable, restored, storable
from ppca_dask.storage.chunk_grid import whole
from ppca_dask.storage.limits import check_loadable
from ppca_dask.storage.locations import (
    Location,
    PathLike,
    StorageOptions,
    hiding_credentials,
    locate,
)
from ppca_dask.storage.redaction import redact
from ppca_dask.storage.targets import (
    ARRAYS_ATTRIBUTE,
    KIND_ATTRIBUTE,
    ROOT_KEY,
    UNFINISHED_KEY,
    check_output,
    is_file,
    names_in,
    whole_copy,
)
from ppca_dask.storage.zarr.nodes import dimension_names, find_node, named_members, store_at
from ppca_dask.storage.zarr.reader import ZarrReader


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
        group = None if is_netcdf(path) else _group_of_kind(path, kind, storage_options)
        if group is not None:
            dataset = _read_group(group, place.name)
        elif is_file(place):
            dataset = read_file(place, kind)
        else:
            raise _no_store(place, kind)
    dataset.encoding["source"] = place.name
    return dataset


def _read_group(group: zarr.Group, name: str) -> xr.Dataset:
    attrs = group.attrs.asdict()
    arrays = _listed_arrays(group, attrs.pop(ARRAYS_ATTRIBUTE, None), name)
    readers = {key: ZarrReader(array, most_absent=0) for key, array in arrays.items()}
    _check_sizes(arrays, name)
    variables = {
        key: xr.Variable(
            dimension_names(arrays[key]), reader.read(whole(reader.shape)), arrays[key].attrs
        )
        for key, reader in readers.items()
    }
    return restored(variables, attrs)


def _group_of_kind(path: PathLike, kind: str, storage_options: StorageOptions) -> zarr.Group | None:
    place = locate(path, storage_options)
    absent = place.is_local and not os.path.exists(place.path)
    node = None if absent else find_node(store_at(path, storage_options))
    if node is None and (copy := whole_copy(place)):
        if place.is_local:
            node = find_node(store_at(copy.path))
        else:
            node = find_node(store_at(path, storage_options) / copy.path[len(place.path) :])
    if node is None:
        return None
    found = node.attrs.get(KIND_ATTRIBUTE)
    if found != kind or not isinstance(node, zarr.Group):
        holds = f"a {found} store" if found else "Zarr data that ppca-dask did not write"
        raise ValueError(
            f"{redact(path)} is not a {kind} store: it holds {holds}. Give the path of a saved "
            f"{kind}."
        )
    return node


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


def _listed_arrays(group: zarr.Group, listed: Any, name: str) -> dict[str, zarr.Array]:
    if not isinstance(listed, list):
        raise ValueError(f"{name} has lost its list of arrays. Copy or write it again.")
    found = named_members(group, map(str, listed))
    arrays = {}
    for key in map(str, listed):
        array = found.get(key)
        if isinstance(array, ValueError):
            raise array
        if not isinstance(array, zarr.Array) or dimension_names(array) is None:
            raise OSError(
                f"The array {key!r} of {name} is missing, so the store is incomplete. "
                "Copy or write it again."
            )
        arrays[key] = array
    return arrays


def _check_sizes(arrays: dict[str, zarr.Array], name: str) -> None:
    """Refuse, before anything is allocated, shapes that disagree or that cannot be loaded."""
    lengths: dict[str, int] = {}
    for key, array in arrays.items():
        for dim, length in zip(dimension_names(array) or (), array.shape, strict=True):
            if lengths.setdefault(dim, length) != length:
                raise ValueError(
                    f"The arrays of {name} disagree on the length of {dim!r}: {key!r} has "
                    f"{length:,} and another has {lengths[dim]:,}. Copy or write it again."
                )
    # A chunk is decoded whole, however small its array claims to be.
    needed = sum(max(prod(a.shape), prod(a.chunks)) * a.dtype.itemsize for a in arrays.values())
    check_loadable(needed, name)
