"""Arithmetic on regular grids of chunks."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from ppca_dask.storage.reader import Box, Chunks

Index = tuple[int, ...]
"""The position of a chunk in its grid."""

TARGET_CHUNK_BYTES = 32 * 2**20
READ_CHUNK_BYTES = 8 * 2**20
"""For a file that can be cut anywhere. A small memory limit need not split such chunks."""


def regular_chunks(shape: Sequence[int], chunk_shape: Sequence[int]) -> Chunks:
    """List the chunk sizes along each axis.

    >>> regular_chunks((5, 4), (2, 4))
    ((2, 2, 1), (4,))
    """
    return tuple(
        (step,) * (length // step) + ((length % step,) if length % step else ()) if length else (0,)
        for length, step in zip(shape, chunk_shape, strict=True)
    )


def grow_chunk(
    unit: Sequence[int], bound: Sequence[int], itemsize: int, target: int = TARGET_CHUNK_BYTES
) -> tuple[int, ...]:
    """Take whole multiples of `unit`, last axis first, up to `bound` or the target size.

    >>> grow_chunk((1, 100), (1_000_000, 1024), itemsize=4)
    (8192, 1024)
    """
    chunk = [max(1, min(step, length)) for step, length in zip(unit, bound, strict=True)]
    for axis in reversed(range(len(chunk))):
        times = max(1, target // (prod(chunk) * max(1, itemsize)))
        chunk[axis] = max(1, min(chunk[axis] * times, bound[axis]))
    return tuple(chunk)


def chunks_in(box: Box, chunk_shape: Sequence[int]) -> Iterator[Index]:
    """Yield the chunks that a non-empty box touches, in C order."""
    pairs = zip(box, chunk_shape, strict=True)
    return product(*(range(part.start // step, -(-part.stop // step)) for part, step in pairs))


def overlap(box: Box, index: Index, chunk_shape: Sequence[int]) -> tuple[Box, Box]:
    """Locate what a box and a chunk share: within the box, and within the chunk."""
    in_box, in_chunk = [], []
    for part, position, step in zip(box, index, chunk_shape, strict=True):
        origin = position * step
        start, stop = max(part.start, origin), min(part.stop, origin + step)
        in_box.append(slice(start - part.start, stop - part.start))
        in_chunk.append(slice(start - origin, stop - origin))
    return tuple(in_box), tuple(in_chunk)


def offset(part: Box, box: Box) -> Box:
    """Where a part of a box lies in the whole array."""
    pairs = zip(part, box, strict=True)
    return tuple(slice(outer.start + own.start, outer.start + own.stop) for own, outer in pairs)


def cuts(edges: Sequence[int], part: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each chunk between uneven edges that a slice touches, and what they share, as `overlap`."""
    for i in range(bisect_right(edges, part.start) - 1, bisect_left(edges, part.stop)):
        start, stop = max(part.start, int(edges[i])), min(part.stop, int(edges[i + 1]))
        in_part, in_chunk = (slice(start - at, stop - at) for at in (part.start, int(edges[i])))
        yield i, in_part, in_chunk


def whole(shape: Sequence[int]) -> Box:
    """The box that covers an array."""
    return tuple(slice(0, length) for length in shape)


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)
