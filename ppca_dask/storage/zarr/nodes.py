"""Find arrays and groups in a Zarr store, from their own metadata and without writing."""

import asyncio
import json
import os
from typing import Any
from zipfile import is_zipfile

import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.errors import NodeTypeValidationError
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from ppca_dask.storage.locations import PathLike, StorageOptions, is_url, local_path
from ppca_dask.storage.zarr.fetch import anchor, describe, innermost

Node = zarr.Array | zarr.Group

_METADATA_KEYS = {"zarr.json", ".zgroup", ".zattrs", ".zmetadata"}


def store_at(path: PathLike | Store, storage_options: StorageOptions = None) -> StorePath:
    """The root of the store at a path or URL."""
    store: Store
    if isinstance(path, Store):
        store = path
    elif is_url(path):
        options = {"use_listings_cache": False, **(storage_options or {})}
        store = FsspecStore.from_url(os.fspath(path).rstrip("/"), options, read_only=True)
    elif local_path(path).suffix == ".zip" and local_path(path).is_file():
        if not is_zipfile(local_path(path)):
            raise ValueError(f"{path} is not a whole zip file. Copy or download it again.")
        store = sync(ZipStore.open(local_path(path), mode="r"))
    else:
        store = LocalStore(local_path(path), read_only=True)
    anchor(store)
    # A writable local store would create its folder when first read.
    if isinstance(inner := innermost(store), LocalStore) and not inner.root.exists():
        raise FileNotFoundError(f"{inner.root} does not exist. Check the path.")
    return StorePath(store)


def find_node(location: StorePath) -> Node | None:
    """The array or group at a place, or None."""
    return sync(_find_node(location, None))


def members(group: zarr.Group) -> dict[str, Node | ValueError]:
    """A group's children by name. One with unreadable metadata is given as its error."""

    async def child(name: str) -> Node | ValueError | None:
        try:
            return await _find_node(group.store_path / name, group.metadata.zarr_format)
        except ValueError as error:
            return error

    async def children() -> dict[str, Node | ValueError]:
        names = await _child_names(group)
        found = zip(names, await asyncio.gather(*map(child, names)), strict=True)
        return {name: node for name, node in found if node is not None}

    return sync(children())


def dimension_names(array: zarr.Array) -> tuple[str, ...] | None:
    """The names that xarray's conventions give to an array's axes, if it has them all."""
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS")
    if not array.ndim:
        return ()
    if isinstance(names, list | tuple) and len(names) == array.ndim and all(names):
        return tuple(map(str, names))
    return None


async def _find_node(location: StorePath, zarr_format: Any) -> Node | None:
    try:
        try:
            return zarr.Array(await zarr.AsyncArray.open(location, zarr_format=zarr_format))
        except (FileNotFoundError, NodeTypeValidationError):
            # Consolidated metadata goes stale when a store is appended to.
            group = await zarr.AsyncGroup.open(location, zarr_format, use_consolidated=False)
            return zarr.Group(group)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError) as error:
        raise ValueError(
            f"The Zarr metadata of {describe(location)} is damaged or unsupported "
            f"({type(error).__name__}: {error}). Restore or rewrite the store."
        ) from None


async def _child_names(group: zarr.Group) -> list[str]:
    """List a group. Web servers often cannot, so consolidated metadata adds names, and no more."""
    names = set()
    store = innermost(group.store)
    on_the_web = isinstance(store, FsspecStore) and store.path.startswith(("http:", "https:"))
    if group.store.supports_listing and not on_the_web:
        names = {name async for name in group.store.list_dir(group.path)}
    else:
        in_format_3 = group.metadata.zarr_format == 3
        raw = await (group.store_path / ("zarr.json" if in_format_3 else ".zmetadata")).get()
        document = json.loads(raw.to_bytes()) if raw is not None else {}
        listing = (document.get("consolidated_metadata") or {}) if in_format_3 else document
        names = {key.split("/")[0] for key in listing.get("metadata", ())}
        if not names and group.store.supports_listing:
            names = {name.strip("/") async for name in group.store.list_dir(group.path)}
    return sorted(names - _METADATA_KEYS - {"", ".", ".."})
