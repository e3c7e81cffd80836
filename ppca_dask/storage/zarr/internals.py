"""All that this package uses of zarr beyond its public interface."""

from dataclasses import replace
from typing import Any

from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import WrapperStore

__all__ = ["innermost", "one_chunk", "sync"]


def innermost(store: Store) -> Store:
    """The store inside any wrappers."""
    while isinstance(store, WrapperStore):
        store = store._store
    return store


def one_chunk(metadata: Any, shape: tuple[int, ...], codecs: Any) -> Any:
    """Format 3 metadata for an array that is a single chunk, encoded by these codecs."""
    grid = {"name": "regular", "configuration": {"chunk_shape": shape}}
    return replace(metadata, shape=shape, chunk_grid=grid, codecs=codecs)
