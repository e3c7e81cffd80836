"""Open a Zarr array or group, with or without xarray's dimension names."""

import base64
import struct
from functools import partial
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.storage import StorePath

from ppca_dask.labels.attributes import named_by
from ppca_dask.sources.cf.unpacking import unpacked
from ppca_dask.sources.cf.variables import LABELLING, Catalogue, StoredVariable, Wanted
from ppca_dask.sources.formats import GROUP_FORMATS, Opened, function
from ppca_dask.storage.locations import StorageOptions
from ppca_dask.storage.reader import Reader
from ppca_dask.storage.requests import at_once
from ppca_dask.storage.zarr.fetch import anchor, describe
from ppca_dask.storage.zarr.nodes import (
    Children,
    Node,
    dimension_names,
    find_node,
    members,
    named_members,
    parent_of,
    store_at,
)
from ppca_dask.storage.zarr.reader import ZarrReader

_UNNAMED = "data"
_PARTS_OF_ANNDATA = ("csr_matrix", "csc_matrix", "dict", "raw")


def name_of(source: Any) -> str:
    """What to call one of zarr's objects."""
    if not isinstance(source, Store | Node):
        raise TypeError(
            "path must be a path, a URL, a list of them or a Zarr store, but received "
            f"{type(source).__name__}. Arrays in memory need no opening: pass them to fit."
        )
    location = StorePath(source) if isinstance(source, Store) else source.store_path
    anchor(location.store)
    return describe(location)


def open_store(source: Any, wanted: Wanted, name: str, options: StorageOptions) -> Opened:
    """Open the array or group at a path, at a URL or in one of zarr's objects."""
    node: Node | None = source
    if not isinstance(source, zarr.Array):
        is_group = isinstance(source, zarr.Group)
        node = find_node(source.store_path if is_group else store_at(source, options))
    if node is None:
        raise FileNotFoundError(
            f"There is no Zarr array or group at {name}. Check the path; for a folder of files, "
            "give a pattern such as folder/*.nc."
        )
    holder, key = _holder(node)
    name = name.removesuffix(f"/{key}")
    if isinstance(holder, zarr.Array) and len(wanted or ()) <= 1:
        key = wanted[0] if wanted else _UNNAMED
        return Catalogue(name, {key: _variable(holder, "")}, {}).open([key])
    if isinstance(holder, zarr.Group):
        if not key:
            return _open_group(holder, wanted, name, {})
        if wanted in (None, [key], [key.rpartition("/")[2]]):
            return _open_group(holder, [key], name, {key: node})
    raise ValueError(
        f"{describe(node.store_path)} is one part of a store. To open {wanted}, give the path of "
        "the store."
    )


def _holder(node: Node) -> tuple[Node, str]:
    """The group that holds the labels of an array or a matrix, and the way down from there."""
    steps: list[str] = []
    while isinstance(node, zarr.Array) or node.attrs.get("encoding-type") in _PARTS_OF_ANNDATA:
        if (above := parent_of(node)) is None:
            break
        node, steps = above[0], [above[1], *steps]
    return node, "/".join(steps)


def _open_group(group: zarr.Group, wanted: Wanted, name: str, given: Children) -> Opened:
    """`given` holds nodes that are already open, perhaps with a configuration of their own."""
    for test, opener in GROUP_FORMATS:
        if function(test)(group):
            return function(opener)(group, wanted, name)
    folders = {key.rpartition("/")[0] for key in wanted or ()}
    if wanted and len(folders) == 1 and (folder := folders.pop()):
        inner = find_node(group.store_path / folder)
        if isinstance(inner, zarr.Group):
            return _open_group(inner, [key.rpartition("/")[2] for key in wanted], name, {})

    children = _children(group, wanted) | given
    arrays = {key: node for key, node in children.items() if isinstance(node, zarr.Array)}
    if not children:
        raise ValueError(
            f"{name} holds no {f'variable {wanted[0]!r}' if wanted else 'variables'}, or its "
            "server does not list them. Name one with variable= (--variable on the command line)."
        )
    if not arrays:
        raise ValueError(
            f"{name} holds no arrays, only the groups {[*children]}. Add one of them to the path."
        )
    # Arrays without dimension names share their features only if they could be the same ones.
    apart = len({arrays[key].shape[1:] for key in wanted or () if key in arrays}) > 1
    variables = {key: _variable(array, f"{key}_" if apart else "") for key, array in arrays.items()}
    return Catalogue(name, variables, group.attrs.asdict(), at_once).open(wanted)


def _children(group: zarr.Group, wanted: Wanted) -> Children:
    """What the store lists, and what is asked for or referred to, which a server may not list."""
    # An interrupted write may leave hidden groups.
    children = {key: node for key, node in members(group).items() if not key.startswith(".")}
    children |= named_members(group, set(wanted or ()) - set(children))
    needed = set(wanted or children)
    for node in [group, *(children.get(key) for key in needed)]:
        if isinstance(node, zarr.Array):
            needed.update(dimension_names(node) or ())
        if isinstance(node, Node):
            needed.update(named_by(node.attrs, *LABELLING))
    children |= named_members(group, needed - set(children))
    children |= _inherited(group, needed - {*children, *(wanted or ())}, children)
    # Unreadable metadata matters if it could be the data's or one of its coordinates'.
    for key, child in children.items():
        if isinstance(child, ValueError) and key in needed:
            raise child
    return children


def _inherited(group: zarr.Group, names: set[str], children: Children) -> Children:
    """Coordinates that the groups above hold, on dimensions that have the same length here."""
    sizes = {size for child in children.values() for size in _sizes(child)}
    found: Children = {}
    while names and sizes and (above := parent_of(group)):
        group = above[0]
        nodes = named_members(group, names)
        found |= {key: node for key, node in nodes.items() if set() < _sizes(node) <= sizes}
        names = names - set(nodes)
    return found


def _sizes(node: Node | ValueError) -> set[tuple[str, int]]:
    if not isinstance(node, zarr.Array):
        return set()
    return set(zip(dimension_names(node) or (), node.shape, strict=False))


def unpacked_reader(array: zarr.Array) -> Reader:
    """The values that `open_data` would give, without their labels."""
    variable = _variable(array, "")
    return unpacked(variable.reader(), variable.attrs)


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
