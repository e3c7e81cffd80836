"""Open a Zarr array or group, with or without xarray's dimension names."""

import base64
import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

import xarray as xr
import zarr

from ppca_dask.sources.cf.unpacking import unpacked
from ppca_dask.sources.cf.variables import Catalogue, StoredVariable, Wanted
from ppca_dask.storage.reader import Reader
from ppca_dask.storage.zarr.nodes import Node, dimension_names, members
from ppca_dask.storage.zarr.reader import ZarrReader


def open_group(group: zarr.Group, wanted: Wanted, name: str) -> xr.Dataset:
    """Open variables of a group, with the coordinates that are stored beside them."""
    children = members(group)
    arrays = {key: node for key, node in children.items() if isinstance(node, zarr.Array)}
    subgroups = [key for key, node in children.items() if isinstance(node, zarr.Group)]
    if subgroups and not arrays:
        raise ValueError(
            f"{name} holds no arrays, only the groups {subgroups}. Add one of them to the path."
        )
    _refuse_damage(children, arrays, wanted)
    # Arrays without dimension names share their features only if they could be the same ones.
    apart = len({arrays[key].shape[1:] for key in wanted or () if key in arrays}) > 1
    variables = {key: _variable(array, f"{key}_" if apart else "") for key, array in arrays.items()}
    return Catalogue(name, variables, group.attrs.asdict()).open(wanted)


def open_array(array: zarr.Array, key: str, name: str) -> xr.Dataset:
    """Open an array that is in no group, as the variable `key`."""
    return Catalogue(name, {key: _variable(array, "")}, {}).open([key])


def unpacked_reader(array: zarr.Array) -> Reader:
    """The values that `open_data` would give, without their labels."""
    variable = _variable(array, "")
    return unpacked(variable.reader(), variable.attrs)


def _refuse_damage(
    children: Mapping[str, Node | ValueError], arrays: Mapping[str, zarr.Array], wanted: Wanted
) -> None:
    """Unreadable metadata matters if it could be the data's or one of its coordinates'."""
    needed = set(children if wanted is None else wanted)
    for array in (arrays[key] for key in wanted or () if key in arrays):
        needed.update(dimension_names(array) or (), str(array.attrs.get("coordinates")).split())
    for key, child in children.items():
        if isinstance(child, ValueError) and key in needed:
            raise child


def _variable(array: zarr.Array, prefix: str) -> StoredVariable:
    dims = dimension_names(array)
    attrs: dict[str, Any] = dict(array.attrs)
    if array.dtype.kind in "iuf":
        if isinstance(attrs.get("_FillValue"), str):
            attrs["_FillValue"] = _decode_fill_attribute(attrs["_FillValue"])
        if dims is not None and _fill_value_masks(array):
            declared = [attrs["_FillValue"]] if "_FillValue" in attrs else []
            attrs["_FillValue"] = [array.fill_value.item(), *declared]
    if dims is None:
        numbered = (f"{prefix}feature_{axis}" for axis in range(array.ndim - 1))
        dims = ("sample", f"{prefix}feature") if array.ndim == 2 else ("sample", *numbered)
    return StoredVariable(dims, array.shape, array.dtype, attrs, partial(ZarrReader, array))


def _fill_value_masks(array: zarr.Array) -> bool:
    """In format 2 xarray keeps `_FillValue` as the fill value, but 0 is just zarr's default."""
    if array.metadata.zarr_format != 2 or array.fill_value is None:
        return False
    return array.fill_value != 0 or "scale_factor" in array.attrs


def _decode_fill_attribute(text: str) -> float | str:
    """xarray writes a float `_FillValue` as eight bytes in base 64, since JSON has no NaN."""
    if len(text) == 12 and text.endswith("="):
        return struct.unpack("<d", base64.b64decode(text))[0]
    return text
