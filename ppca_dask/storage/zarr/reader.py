"""Read boxes of a Zarr array, decoding in the calling thread."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from math import inf, prod
from typing import Any

import numpy as np
import zarr

from ppca_dask.storage.chunk_grid import (
    TARGET_CHUNK_BYTES,
    Index,
    box_shape,
    chunks_in,
    grow_chunk,
    overlap,
    regular_chunks,
    whole,
)
from ppca_dask.storage.limits import check_geometry
from ppca_dask.storage.reader import Box, Chunks, Reader
from ppca_dask.storage.zarr.codecs import ChunkFormat, ShardFormat, formats_of, refuse_pickle
from ppca_dask.storage.zarr.fetch import Fetcher, anchor, describe
from ppca_dask.storage.zarr.shards import chunks_per_shard, fetch_from_shard

_MOST_REQUESTS_AT_ONCE = 64

_Fetched = Iterator[tuple[Index, np.ndarray | None]]


class ZarrReader(Reader):
    """A Zarr array as a Reader, in native byte order and with text as Python strings.

    An absent chunk reads as the fill value, since writers leave out chunks that hold nothing else.
    One of more than `most_absent` entries is taken to be lost.
    """

    def __init__(self, array: zarr.Array, *, most_absent: float = inf) -> None:
        anchor(array.store)
        self.name = describe(array.store_path)
        self.shape = tuple(array.shape)
        self.dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype.newbyteorder("=")
        self._array = array
        self._most_absent = most_absent
        self._fetcher = Fetcher(array.store_path)
        refuse_pickle(array, self.name)
        self._chunk_shape = _reading_shape(array, self.name)
        self._chunk_format, self._shard_format = formats_of(array)

    @cached_property
    def chunks(self) -> Chunks:  # type: ignore[override]
        return regular_chunks(self.shape, self._chunk_shape)

    def __getstate__(self) -> dict[str, Any]:
        # The list of chunks grows with the array, and is quickly made again.
        return {name: value for name, value in vars(self).items() if name != "chunks"}

    def __repr__(self) -> str:
        return f"ZarrReader({self.name!r}, shape={self.shape}, dtype={self.dtype})"

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(box_shape(box), self.dtype)
        if not out.size:
            return out
        if self._chunk_format is None:
            self._read_through_zarr(box, out)
        else:
            self._read_directly(box, out, self._chunk_format)
        return out

    def _read_directly(self, box: Box, out: np.ndarray, chunk_format: ChunkFormat) -> None:
        wanted = chunks_in(box, chunk_format.shape)
        if self._shard_format is None:
            fetched = self._fetch_chunks(wanted, chunk_format, out.nbytes // 2)
        else:
            fetched = self._fetch_shards(wanted, self._shard_format)
        absent = spare = None
        for index, raw in fetched:
            in_box, in_chunk = overlap(box, index, chunk_format.shape)
            target = out[in_box] if in_box else out
            if raw is None:
                target[...] = self._fill_value()
                absent = index
                if self._is_lost(index, chunk_format.shape):
                    break
                continue
            in_place = target.shape == chunk_format.shape and target.flags.c_contiguous
            with self._fetcher.blaming(self._key(index)):
                values = chunk_format.decode(raw, target if in_place else spare)
            if values is not target:
                target[...] = values[in_chunk]
                spare = values
        if absent is not None:
            self._check_visible()
            if self._is_lost(absent, chunk_format.shape):
                raise self._incomplete(self._key(absent))

    def _fetch_chunks(
        self, wanted: Iterator[Index], chunk_format: ChunkFormat, room: int
    ) -> _Fetched:
        nbytes = max(1, prod(chunk_format.shape) * self.dtype.itemsize)
        count = min(max(1, min(room, TARGET_CHUNK_BYTES) // 2 // nbytes), _MOST_REQUESTS_AT_ONCE)
        while batch := list(islice(wanted, count)):
            requests = [(self._key(index), None) for index in batch]
            yield from zip(batch, self._fetcher.get(requests), strict=True)

    def _fetch_shards(self, wanted: Iterator[Index], shard: ShardFormat) -> _Fetched:
        by_shard = defaultdict(list)
        for index in wanted:
            by_shard[self._key(index)].append(index)
        is_small = prod(shard.shape) * self.dtype.itemsize <= TARGET_CHUNK_BYTES
        for key, indices in by_shard.items():
            at_once = is_small and 2 * len(indices) > chunks_per_shard(shard)
            yield from fetch_from_shard(self._fetcher, key, shard, indices, at_once)

    def _read_through_zarr(self, box: Box, out: np.ndarray) -> None:
        stored_shape = self._array.shards or self._array.chunks
        for index in chunks_in(box, stored_shape):
            in_box, _ = overlap(box, index, stored_shape)
            in_array = tuple(
                slice(part.start + inner.start, part.start + inner.stop)
                for part, inner in zip(box, in_box, strict=True)
            )
            key = self._key(index)
            with self._fetcher.blaming(key):
                out[in_box] = self._array[in_array]
            if self._is_lost(index, stored_shape) and self._fetcher.get([(key, None)])[0] is None:
                raise self._incomplete(key)
        # zarr does not say whether it met an absent chunk.
        self._check_visible()

    def _key(self, index: Index) -> str:
        """The key of a chunk, or of the shard that holds it."""
        if self._shard_format is not None:
            counts = self._shard_format.index.shape[:-1]
            index = tuple(i // count for i, count in zip(index, counts, strict=True))
        return self._array.metadata.encode_chunk_key(index)

    def _fill_value(self) -> Any:
        if self._array.fill_value is not None:
            return self._array.fill_value
        return "" if self.dtype.hasobject else np.zeros((), self.dtype)

    def _check_visible(self) -> None:
        """Tell a chunk that was never written from a store that this process cannot see."""
        key = "zarr.json" if self._array.metadata.zarr_format == 3 else ".zarray"
        if self._fetcher.get([(key, None)])[0] is None:
            raise FileNotFoundError(
                f"The array {self.name} is not visible from this process: it has been moved or "
                "deleted, or this worker does not share the file system. Put the store where "
                "every worker can read it, under the same path."
            )

    def _is_lost(self, index: Index, chunk_shape: tuple[int, ...]) -> bool:
        """Whether this chunk is too large to have been left out."""
        return (
            prod(box_shape(overlap(whole(self.shape), index, chunk_shape)[0])) > self._most_absent
        )

    def _incomplete(self, key: str) -> OSError:
        return OSError(
            f"Chunk {key} of {self.name} is missing, so the store is incomplete. "
            "Copy or write it again; "
            "if the chunk really is all zeros, with write_empty_chunks=True."
        )


def _reading_shape(array: zarr.Array, name: str) -> tuple[int, ...]:
    """The stored chunks; for shards, as many inner chunks as make a block of the target size."""
    try:
        chunk_shape, shard_shape = array.chunks, array.shards
    except NotImplementedError:
        raise ValueError(
            f"{name} has chunks of varying size, which are not supported. Rewrite it with "
            "regular chunks, or open it with xarray and pass the result."
        ) from None
    itemsize = array.dtype.itemsize
    if shard_shape is not None:
        check_geometry(shard_shape, chunk_shape, itemsize, f"Each shard of {name}")
        chunk_shape = grow_chunk(chunk_shape, shard_shape, itemsize)
    check_geometry(array.shape, chunk_shape, itemsize, name)
    return chunk_shape
