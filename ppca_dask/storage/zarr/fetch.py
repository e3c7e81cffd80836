"""Fetch the stored bytes of an array, always through its store."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np
import zarr.errors
from zarr.abc.store import ByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from ppca_dask.storage.redaction import redact
from ppca_dask.storage.zarr.internals import innermost, sync
from ppca_dask.storage.zarr.remote import RemoteStore, is_refusal

Request = tuple[str, ByteRequest | None]
"""A key below the array, and the part of its value that is wanted."""

_IF_UNREACHED = "Check that the store can be reached from every worker."
_IF_FORBIDDEN = (
    "Check the credentials. If you may read the whole store, and the server answers so for chunks "
    'that were never written, add "forbidden_is_absent": True to storage_options.'
)


@dataclass(frozen=True, repr=False)
class Fetcher:
    """The keys below one node of a store, with errors that name them."""

    location: StorePath
    allows_absent: bool = True

    def get(self, requests: Sequence[Request]) -> Iterable[np.ndarray | None]:
        """Fetch concurrently, in one trip to zarr's event loop. An absent key gives None."""
        if type(self.location.store) is LocalStore:  # The trip takes longer than a small file does.
            return starmap(self._get_here, requests)

        async def get_all() -> list[np.ndarray | None]:
            return await asyncio.gather(*starmap(self._get, requests))

        return sync(get_all())

    def _get_here(self, key: str, byte_range: ByteRequest | None) -> np.ndarray | None:
        store: Any = self.location.store
        with self.blaming(key, _IF_UNREACHED):
            value = store.get_sync(self._path(key), byte_range=byte_range)
        return self._present(key, value)

    async def _get(self, key: str, byte_range: ByteRequest | None) -> np.ndarray | None:
        with self.blaming(key, _IF_UNREACHED):
            value = await self.location.store.get(
                self._path(key), prototype=default_buffer_prototype(), byte_range=byte_range
            )
        return self._present(key, value)

    def _path(self, key: str) -> str:
        return f"{self.location.path}/{key}".lstrip("/")

    def _present(self, key: str, value: Any) -> np.ndarray | None:
        if value is None and not self.allows_absent:
            # zarr 3.1 has no error of its own for this.
            raise getattr(zarr.errors, "ChunkNotFoundError", FileNotFoundError)(
                f"Chunk {key} of {describe(self.location)} is missing, and zarr's "
                "array.read_missing_chunks is False. Restore the store, or set that to True."
            )
        return None if value is None else value.as_numpy_array()

    @contextmanager
    def blaming(
        self, key: str, remedy: str = "It is corrupt or truncated: restore or rewrite the store."
    ) -> Iterator[None]:
        """Turn any failure into an OSError that names the key and the store."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            store = innermost(self.location.store)
            options = store.fs.storage_options if isinstance(store, FsspecStore) else None
            cause = redact(f"{type(error).__name__}: {error}", options)
            if isinstance(store, RemoteStore) and is_refusal(error):
                remedy = _IF_FORBIDDEN
            # Not chained: the original message may quote credentials.
            raise OSError(
                f"Cannot read chunk {key} of {describe(self.location)} ({cause}). {remedy}"
            ) from None


def anchor(store: Store) -> None:
    """Make a local store's path absolute, so that it means the same on every worker."""
    # In place, because a copy would cut off a wrapper or subclass that counts reads.
    store = innermost(store)
    if isinstance(store, LocalStore):
        store.root = store.root.absolute()
    elif isinstance(store, ZipStore) and store.path is not None:
        store.path = store.path.absolute()


def describe(location: StorePath) -> str:
    """Name a place in a store, without credentials."""
    store = innermost(location.store)
    if isinstance(store, LocalStore):
        root = str(store.root)
    elif isinstance(store, ZipStore):
        root = str(store)
    elif isinstance(store, FsspecStore):
        root = getattr(store.fs, "sync_fs", store.fs).unstrip_protocol(store.path)
    else:
        # Other libraries' stores may print all that they hold.
        root = str(store) if type(store).__module__.startswith("zarr.") else type(store).__name__
    root = redact(root)
    return f"{root.removesuffix('/')}/{location.path}" if location.path else root
