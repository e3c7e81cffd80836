"""Find arrays and groups in a Zarr store, from their own metadata and without writing."""

import asyncio
import copy
import json
import os
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote
from zipfile import is_zipfile

import zarr
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, StorePath

from ppca_dask.storage.locations import PathLike, StorageOptions, is_url, is_web, local_path
from ppca_dask.storage.zarr.fetch import anchor, describe
from ppca_dask.storage.zarr.internals import ZipArchive, innermost, sync
from ppca_dask.storage.zarr.remote import METADATA_KEYS, RemoteStore, is_refusal, refusal_at

Node = zarr.Array | zarr.Group
Children = dict[str, Node | ValueError]
"""Nodes by name. One with unreadable metadata is given as its error."""

_METADATA = {3: ("zarr.json",), 2: (".zarray", ".zgroup", ".zattrs")}
_ARCHIVES = ("reference", "zip", "tar")  # Their root may be a group, unlike what holds buckets.


def store_at(path: PathLike | Store, storage_options: StorageOptions = None) -> StorePath:
    """The root of the store at a path or URL."""
    store: Store
    if isinstance(path, Store):
        store = path
    elif is_url(path):
        store = RemoteStore.at(os.fspath(path), storage_options)
    elif local_path(path).suffix == ".zip" and local_path(path).is_file():
        if not is_zipfile(local_path(path)):
            raise ValueError(f"{path} is not a whole zip file. Copy or download it again.")
        store = sync(ZipArchive.open(local_path(path), mode="r"))
    else:
        store = LocalStore(local_path(path), read_only=True)
    anchor(store)
    # A writable local store would create its folder when first read.
    if isinstance(inner := innermost(store), LocalStore) and not inner.root.exists():
        raise FileNotFoundError(f"{inner.root} does not exist. Check the path.")
    return StorePath(store)


def find_node(location: StorePath) -> Node | None:
    """The array or group at a place, or None."""
    node = sync(_find_node(location, None))
    if node is None and not location.path and (refusal := refusal_at(location)):
        raise PermissionError(refusal)
    return node


def members(group: zarr.Group) -> Children:
    """A group's children, as far as its store tells their names."""
    names = set(filter(_is_name, _child_names(group)))
    children = named_members(group, names)
    for name in names - set(children):
        if refusal_at(place := group.store_path / name):
            children[name] = ValueError(
                f"{describe(place)} is listed, but the server forbids it. Check the credentials."
            )
    return children


def named_members(group: zarr.Group, names: Iterable[str]) -> Children:
    """Those of these children that exist. This needs no listing."""
    names = sorted({name for name in names if _is_name(name)})

    async def child(name: str) -> Node | ValueError | None:
        try:
            return await _find_node(group.store_path / name, group.metadata.zarr_format)
        except ValueError as error:
            return error

    async def children() -> list[Node | ValueError | None]:
        return await asyncio.gather(*map(child, names))

    found = zip(names, sync(children()), strict=True)
    return {name: node for name, node in found if node is not None}


def parent_of(node: Node) -> tuple[zarr.Group, str] | None:
    """The group that holds a node, if there is one that may be read, and the node's name in it."""
    store: Any = node.store
    folder, _, name = node.path.rpartition("/")
    if not name and type(store) is LocalStore:
        store, name = LocalStore(store.root.parent, read_only=True), store.root.name
    elif not name and type(store) in (RemoteStore, FsspecStore):
        store = copy.copy(store)
        store.path, _, name = store.path.rpartition("/")
        if store.path.endswith(":/") or not (store.path or store.fs.protocol in _ARCHIVES):
            return None
        name = unquote(name) if is_web(store.path) else name
    try:
        group = find_node(StorePath(store, folder)) if name else None
    except Exception as error:
        # Permission to read a node need not extend to what lies above it.
        if isinstance(error, OSError) or getattr(error, "status", 500) < 500:
            return None
        raise
    return (group, name) if isinstance(group, zarr.Group) else None


def dimension_names(array: zarr.Array) -> tuple[str, ...] | None:
    """The names that xarray's conventions give to an array's axes, if it has them all."""
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS")
    if not array.ndim:
        return ()
    if isinstance(names, list | tuple) and len(names) == array.ndim and all(names):
        # Kerchunk gives a group's dimensions as paths.
        short = tuple(str(name).rpartition("/")[2] for name in names)
        return short if len(set(short)) == len(short) else tuple(map(str, names))
    return None


async def _find_node(location: StorePath, zarr_format: Any) -> Node | None:
    # VirtualiZarr's store answers for a path that it lacks with the node above it.
    if location.path and type(innermost(location.store)).__name__ == "ManifestStore":
        folder, _, name = location.path.rpartition("/")
        if name not in [child async for child in location.store.list_dir(folder)]:
            return None
    # zarr would ask for an array and then for a group, which is two trips to a server.
    keys = _METADATA.get(zarr_format) or (*_METADATA[3], *_METADATA[2])
    try:
        replies = await asyncio.gather(*((location / key).get() for key in keys))
        pairs = zip(keys, replies, strict=True)
        return _node(location, {key: raw for key, raw in pairs if raw is not None})
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError) as error:
        raise ValueError(
            f"The Zarr metadata of {describe(location)} is damaged or unsupported "
            f"({type(error).__name__}: {error}). Restore or rewrite the store."
        ) from None


def _node(location: StorePath, documents: dict[str, Any]) -> Node | None:
    if (key := next((key for key in documents if key != ".zattrs"), None)) is None:
        return None
    metadata = json.loads(documents[key].to_bytes())
    if key != "zarr.json":
        attrs = documents.get(".zattrs")
        metadata["attributes"] = {} if attrs is None else json.loads(attrs.to_bytes())
    if key == ".zarray" or metadata.get("node_type") == "array":
        return zarr.Array.from_dict(location, metadata)
    metadata.pop("consolidated_metadata", None)  # It goes stale when a store is appended to.
    return zarr.Group(zarr.AsyncGroup.from_dict(location, metadata))


def _is_name(name: str) -> bool:
    """Names come from the store, and must not lead out of it."""
    return not {"/", "\\"} & set(name) and name not in {"", ".", "..", *METADATA_KEYS}


def _child_names(group: zarr.Group) -> set[str]:
    """List a group. Servers often cannot, so consolidated metadata adds names, and no more."""
    store = innermost(group.store)
    if isinstance(store, FsspecStore) and is_web(store.path):
        # The links on a folder's page are only the next best thing.
        return _consolidated_names(group) or sync(_listing(group))
    return sync(_listing(group)) or _consolidated_names(group)


async def _listing(group: zarr.Group) -> set[str]:
    try:
        if group.store.supports_listing:
            return {name.strip("/") async for name in group.store.list_dir(group.path)}
    except Exception as error:
        if not (is_refusal(error) or hasattr(error, "status")):
            raise
    return set()


def _consolidated_names(group: zarr.Group, prefix: str = "") -> set[str]:
    """The children that this group's consolidated metadata lists, or else an ancestor's."""
    in_format_3 = group.metadata.zarr_format == 3
    raw = sync((group.store_path / ("zarr.json" if in_format_3 else ".zmetadata")).get())
    document = json.loads(raw.to_bytes()) if raw is not None else {}
    listing = (document.get("consolidated_metadata") or {}) if in_format_3 else document
    if keys := listing.get("metadata"):
        return {key.removeprefix(prefix).split("/")[0] for key in keys if key.startswith(prefix)}
    above = parent_of(group)
    return _consolidated_names(above[0], f"{above[1]}/{prefix}") if above else set()
