"""All that this package uses of zarr beyond its public interface."""

from dataclasses import replace
from threading import RLock
from typing import Any
from zipfile import ZipFile

from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import WrapperStore, ZipStore

__all__ = ["ZipArchive", "innermost", "one_chunk", "sync"]


class ZipArchive(ZipStore):
    """A zip file that is listed once, and is open only while bytes are read from it."""

    def _sync_open(self) -> None:
        ranges = AbstractBufferedFile(LocalFileSystem(), str(self.path), cache_type="none")
        self._zf, self._lock, self._is_open = ZipFile(ranges), RLock(), True


def innermost(store: Store) -> Store:
    """The store inside any wrappers."""
    while isinstance(store, WrapperStore):
        store = store._store
    return store


def one_chunk(metadata: Any, shape: tuple[int, ...], codecs: Any) -> Any:
    """Format 3 metadata for an array that is a single chunk, encoded by these codecs."""
    grid = {"name": "regular", "configuration": {"chunk_shape": shape}}
    return replace(metadata, shape=shape, chunk_grid=grid, codecs=codecs)
