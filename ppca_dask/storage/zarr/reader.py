"""Read boxes of a Zarr array, decoding in the calling thread."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import inf, prod
from operator import add, floordiv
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
from ppca_dask.storage.limits import check_geometry, check_labels, check_stored
from ppca_dask.storage.reader import Box, Chunks, Reader
from ppca_dask.storage.zarr.codecs import (
    ChunkFormat,
    ForeignFormat,
    ShardFormat,
    formats_of,
    refuse_pickle,
)
from ppca_dask.storage.zarr.fetch import Fetcher, anchor, describe
from ppca_dask.storage.zarr.shards import fetch_from_shard
from ppca_dask.storage.zarr.varying import VaryingGrid

_MOST_REQUESTS_AT_ONCE = 64

_Fetched = Iterator[tuple[Index, np.ndarray | None]]


@dataclass(frozen=True)
class _Region:
    """Part of an array in chunks of one shape: all of it, unless its grid varies."""

    shape: tuple[int, ...]
    origin: Index
    """The position of its first chunk, or shard, in the array's grid."""
    chunk: ChunkFormat | ForeignFormat
    shard: ShardFormat | None

    def entries_in(self, index: Index) -> int:
        return prod(box_shape(overlap(whole(self.shape), index, self.chunk.shape)[0]))


class ZarrReader(Reader):
    """Any Zarr array as a Reader, in native byte order and with text as Python strings.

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
        # Settled here, since workers do not share this process's configuration.
        configured = zarr.config.get("array.read_missing_chunks", True)
        allows_absent = getattr(array.config, "read_missing_chunks", configured)
        self._fetcher = Fetcher(array.store_path, allows_absent)
        refuse_pickle(array, self.name)

        metadata: Any = array.metadata.to_dict()
        grid = metadata.get("chunk_grid", {}).get("configuration", {})
        sizes = grid.get("chunk_shapes")
        self._varying = VaryingGrid(self.shape, sizes, self.name) if sizes else None
        stored = self._varying.largest if self._varying else grid.get("chunk_shape")
        formats = formats_of(array, tuple(stored or array.chunks))
        self._region = _Region(self.shape, (0,) * self.ndim, *formats)
        self._chunk_shape = self._reading_shape()

    @cached_property
    def chunks(self) -> Chunks:  # type: ignore[override]
        if self._varying:
            return self._varying.chunks(self._chunk_shape)
        return regular_chunks(self.shape, self._chunk_shape)

    def __getstate__(self) -> dict[str, Any]:
        # The list of chunks grows with the array, and is quickly made again.
        return {name: value for name, value in vars(self).items() if name != "chunks"}

    def __repr__(self) -> str:
        return f"ZarrReader({self.name!r}, shape={self.shape}, dtype={self.dtype})"

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(box_shape(box), self.dtype)
        if out.size and self._varying:
            for index, shape, in_box, in_chunk in self._varying.chunks_in(box):
                region = _Region(shape, index, *formats_of(self._array, shape))
                self._read_into(out[in_box], in_chunk, region)
        elif out.size:
            self._read_into(out, box, self._region)
        return out

    def labels(self) -> np.ndarray:
        """The whole array, if it is not too large to hold, with any text as Python strings."""
        check_labels(self.shape, self._array.dtype.itemsize, self.name)
        values = self.read(whole(self.shape))
        return values.astype(str).astype(object) if values.dtype.kind in "SU" else values

    def _reading_shape(self) -> tuple[int, ...]:
        """The stored chunks; for shards, as many of theirs as make a block of the target size."""
        shape, itemsize = self._region.chunk.shape, self._array.dtype.itemsize
        if shard := self._region.shard:
            check_geometry(shard.shape, shape, itemsize, f"Each shard of {self.name}")
            shape = grow_chunk(shape, shard.shape, itemsize)
        check_stored(self.shape, shape, itemsize, self.name)
        return shape

    def _read_into(self, out: np.ndarray, box: Box, region: _Region) -> None:
        chunk = region.chunk
        wanted = chunks_in(box, chunk.shape)
        if region.shard is None:
            fetched = self._fetch_chunks(wanted, region, out.nbytes // 2)
        else:
            fetched = self._fetch_shards(wanted, region, region.shard)
        absent = spare = None
        for index, raw in fetched:
            in_box, in_chunk = overlap(box, index, chunk.shape)
            target = out[in_box] if in_box else out
            if raw is None:
                target[...] = self._fill_value()
                absent = index
                if region.entries_in(index) > self._most_absent:
                    break
                continue
            in_place = target.shape == chunk.shape and target.flags.c_contiguous
            with self._fetcher.blaming(self._key(index, region)):
                values = chunk.decode(raw, target if in_place else spare)
            if values is not target:
                target[...] = values[in_chunk]
                spare = values
        if absent is not None:
            self._check_visible()
            if region.entries_in(absent) > self._most_absent:
                raise OSError(
                    f"Chunk {self._key(absent, region)} of {self.name} is missing, so the store "
                    "is incomplete. Copy or write it again; if the chunk really is all zeros, "
                    "with write_empty_chunks=True."
                )

    def _fetch_chunks(self, wanted: Iterator[Index], region: _Region, room: int) -> _Fetched:
        nbytes = max(1, prod(region.chunk.shape) * self.dtype.itemsize)
        count = min(max(1, min(room, TARGET_CHUNK_BYTES) // 2 // nbytes), _MOST_REQUESTS_AT_ONCE)
        while batch := list(islice(wanted, count)):
            requests = [(self._key(index, region), None) for index in batch]
            yield from zip(batch, self._fetcher.get(requests), strict=True)

    def _fetch_shards(
        self, wanted: Iterator[Index], region: _Region, shard: ShardFormat
    ) -> _Fetched:
        by_shard = defaultdict(list)
        for index in wanted:
            by_shard[self._key(index, region)].append(index)
        is_small = prod(shard.shape) * self.dtype.itemsize <= TARGET_CHUNK_BYTES
        for key, indices in by_shard.items():
            at_once = is_small and 2 * len(indices) > prod(shard.index.shape[:-1])
            yield from fetch_from_shard(self._fetcher, key, shard, indices, at_once)

    def _key(self, index: Index, region: _Region) -> str:
        """The key of a chunk, or of the shard that holds it."""
        if region.shard is not None:
            index = tuple(map(floordiv, index, region.shard.index.shape))
        return self._array.metadata.encode_chunk_key(tuple(map(add, region.origin, index)))

    def _fill_value(self) -> Any:
        if self._array.fill_value is not None:
            return self._array.fill_value
        return "" if self.dtype.hasobject else np.zeros((), self.dtype)

    def _check_visible(self) -> None:
        """Tell a chunk that was never written from a store that this process cannot see."""
        key = "zarr.json" if self._array.metadata.zarr_format == 3 else ".zarray"
        (metadata,) = self._fetcher.get([(key, None)])
        if metadata is None:
            raise FileNotFoundError(
                f"The array {self.name} is not visible from this process: it has been moved or "
                "deleted, or this worker does not share the file system. Put the store where "
                "every worker can read it, under the same path."
            )
