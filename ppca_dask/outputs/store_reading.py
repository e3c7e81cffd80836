"""Load a Zarr store that this package wrote, refusing it unless it is whole."""

import os
from math import prod
from typing import Any

import xarray as xr
import zarr

from ppca_dask.outputs.store_encoding import restored
from ppca_dask.storage.chunk_grid import whole
from ppca_dask.storage.limits import check_loadable
from ppca_dask.storage.locations import (
    PathLike,
    StorageOptions,
    locate,
)
from ppca_dask.storage.redaction import redact
from ppca_dask.storage.targets import (
    ARRAYS_ATTRIBUTE,
    KIND_ATTRIBUTE,
    whole_copy,
)
from ppca_dask.storage.zarr.nodes import dimension_names, find_node, named_members, store_at
from ppca_dask.storage.zarr.reader import ZarrReader


def read_group(group: zarr.Group, name: str) -> xr.Dataset:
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


def group_of_kind(path: PathLike, kind: str, storage_options: StorageOptions) -> zarr.Group | None:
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
