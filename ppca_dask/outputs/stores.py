"""Write results as Zarr stores, safely, and read them back with every chunk checked."""

import os
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import psutil
import xarray as xr
import zarr
from dask.utils import format_bytes

from ppca_dask.outputs.publishing import publish_locally, publish_remotely
from ppca_dask.outputs.store_encoding import restored, storable
from ppca_dask.sources.formats import format_of
from ppca_dask.storage.chunk_grid import whole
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


def write_store(
    dataset: xr.Dataset,
    path: PathLike,
    kind: str,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    inputs: Sequence[Any] = (),
) -> None:
    """Write a Dataset as a Zarr store that plain xarray opens, computing what is lazy.

    A write that fails or is killed leaves the old store or the new one whole. `overwrite`
    replaces only a store of the same `kind` that holds nothing else and is none of `inputs`.
    """
    check = partial(
        check_output,
        path,
        kind,
        overwrite=overwrite,
        storage_options=storage_options,
        inputs=inputs,
    )
    check()
    dataset = storable(dataset, storage_options)
    dataset.attrs.update({KIND_ATTRIBUTE: kind, ARRAYS_ATTRIBUTE: list(dataset.variables)})
    target = locate(path, storage_options)
    with hiding_credentials(target.name, storage_options):
        (publish_locally if target.is_local else publish_remotely)(dataset, target, check)


def read_store(path: PathLike, kind: str, *, storage_options: StorageOptions = None) -> xr.Dataset:
    """Load a store that `write_store` wrote, refusing it unless it is whole and of this kind."""
    name = redact(path)
    with hiding_credentials(name, storage_options):
        group = _group_of_kind(path, kind, storage_options)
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
    dataset = restored(variables, attrs)
    dataset.encoding["source"] = name
    return dataset


def _group_of_kind(path: PathLike, kind: str, storage_options: StorageOptions) -> zarr.Group:
    place = locate(path, storage_options)
    absent = place.is_local and not os.path.exists(place.path)
    node = None if absent else find_node(store_at(path, storage_options))
    if node is None and (copy := whole_copy(place)):
        if place.is_local:
            node = find_node(store_at(copy.path))
        else:
            node = find_node(store_at(path, storage_options) / copy.path[len(place.path) :])
    if node is None:
        raise _no_store(place, kind)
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
    if is_file(place):
        what = format_of(place).what
        return ValueError(f"{place.name} is not a {kind} store: the file is {what}. {remedy}")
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
    if needed > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"{name} claims to hold {format_bytes(needed)}, more than this machine's "
            f"{format_bytes(memory)} of memory. Check that its metadata is not damaged, or open "
            "it lazily with xarray.open_zarr."
        )
