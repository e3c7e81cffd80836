"""Fetch chunks out of a shard with few requests."""

from collections.abc import Iterator, Sequence

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest

from ppca_dask.storage.chunk_grid import TARGET_CHUNK_BYTES, Index
from ppca_dask.storage.zarr.codecs import ShardFormat
from ppca_dask.storage.zarr.fetch import Fetcher

_ABSENT = 2**64 - 1

_Span = tuple[int, int, Index]
"""Where a chunk starts and stops in its shard, and which chunk it is."""


def fetch_from_shard(
    fetcher: Fetcher, key: str, shard: ShardFormat, wanted: Sequence[Index], at_once: bool
) -> Iterator[tuple[Index, np.ndarray | None]]:
    """Yield each wanted chunk's bytes, or None if it is absent.

    The shard is fetched whole if `at_once`; otherwise its index is, and then ranges of it. A server
    may ignore a range and send everything, so the length of each reply is checked.
    """
    size = shard.index_bytes
    index_range = SuffixByteRequest(size) if shard.index_at_end else RangeByteRequest(0, size)
    (raw,) = fetcher.get([(key, None if at_once else index_range)])
    if raw is None:
        yield from ((index, None) for index in wanted)
        return
    if raw.size < size and not at_once:
        yield from fetch_from_shard(fetcher, key, shard, wanted, at_once=True)
        return
    at_once = at_once or raw.size > size
    with fetcher.blaming(key):
        table = shard.index.decode(raw[-size:] if shard.index_at_end else raw[:size])
        if at_once:
            ends = table.sum(axis=-1)[table[..., 0] != _ABSENT]
            if (needed := int(ends.max(initial=0)) + size * shard.index_at_end) > raw.size:
                raise ValueError(f"it holds {raw.size:,} bytes, but its index needs {needed:,}")

    spans = []
    for index in wanted:
        within = tuple(i % count for i, count in zip(index, table.shape[:-1], strict=True))
        start, length = table[within].tolist()
        if start == length == _ABSENT:
            yield index, None
        else:
            spans.append((start, start + length, index))
    if at_once:
        yield from ((index, raw[start:stop]) for start, stop, index in spans)
        return

    runs = _runs(spans)
    for batch in _batches(runs):
        replies = fetcher.get([(key, RangeByteRequest(run[0][0], run[-1][1])) for run in batch])
        for run, data in zip(batch, replies, strict=True):
            origin = run[0][0]
            if data is None:
                with fetcher.blaming(key):
                    raise FileNotFoundError("the shard vanished while it was being read")
            if data.size != run[-1][1] - origin:
                left = [index for rest in runs[runs.index(run) :] for *_, index in rest]
                yield from fetch_from_shard(fetcher, key, shard, left, at_once=True)
                return
            yield from ((index, data[start - origin : stop - origin]) for start, stop, index in run)


def _runs(spans: list[_Span]) -> list[list[_Span]]:
    """Group chunks that are neighbours in the shard, up to the target size."""
    runs: list[list[_Span]] = []
    for span in sorted(spans):
        start, stop, _ = span
        if runs and start == runs[-1][-1][1] and stop - runs[-1][0][0] <= TARGET_CHUNK_BYTES:
            runs[-1].append(span)
        else:
            runs.append([span])
    return runs


def _batches(runs: list[list[_Span]]) -> Iterator[list[list[_Span]]]:
    batch: list[list[_Span]] = []
    held = 0
    for run in runs:
        size = run[-1][1] - run[0][0]
        if batch and held + size > TARGET_CHUNK_BYTES:
            yield batch
            batch, held = [], 0
        batch.append(run)
        held += size
    if batch:
        yield batch
