"""Cut a matrix into the Dask chunks that a lazy result is computed from."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod
from typing import Any

import numpy as np

from ppca_dask.engine import dask_arrays as da
from ppca_dask.engine.graphs import streaming
from ppca_dask.engine.matrix import ROWS, Field, TiledMatrix
from ppca_dask.storage.chunk_grid import TARGET_CHUNK_BYTES
from ppca_dask.storage.reader import Chunks, Reader

_SMALL_BYTES = 2**20  # Dask chunks smaller than this are joined
_SUMS_BYTES = 2**26  # the most that one stored tile's sums may take
_HELD_BYTES = 2**27  # a row of tiles larger than this is read again, not held


def tiled(matrix: TiledMatrix, sums_bytes: int, join: bool) -> list[da.Array]:
    """The fields as Dask arrays that are cut at the same samples.

    Each sample's sums take `sums_bytes`. With `join`, small chunks are made into larger tiles.
    """
    fields = matrix.fields
    most_rows = max(1024, _SUMS_BYTES // sums_bytes)
    arrays = [_as_dask(field, join, most_rows) for field in fields]
    if len(fields) == 1:
        return arrays
    leader = next(i for i, field in enumerate(fields) if field.lazy)
    rows = replace(fields[leader], data=arrays[leader]).chunks(ROWS)
    return [
        array.rechunk(dict(zip(field.sample_axes, rows, strict=True)))
        for array, field in zip(arrays, fields, strict=True)
    ]


def too_wide_to_hold(matrix: TiledMatrix, arrays: list[da.Array]) -> bool:
    """Whether a row of tiles had better be read again than held until its sums are complete."""
    rows = prod(arrays[0].chunksize[axis] for axis in matrix.fields[0].sample_axes)
    pairs = zip(arrays, matrix.fields, strict=True)
    tiles = sum(prod(x.numblocks[axis] for axis in f.feature_axes) for x, f in pairs)
    return tiles > 1 and 4 * rows * matrix.shape[1] > _HELD_BYTES


def _as_dask(field: Field, join: bool, most_rows: int) -> da.Array:
    if isinstance(field.data, Reader):
        chunks = _joined_chunks(field, most_rows) if join else field.data.chunks
        return da.from_array(
            field.data,
            _shortened(chunks, field, most_rows),
            name=False,
            asarray=False,
            fancy=False,
            getitem=_read,
            meta=np.empty((0,) * field.data.ndim, field.data.dtype),
        )
    if not field.in_graph:
        return da.from_array(field.data, chunks=-1, name=False)
    array = streaming(field.data, _HELD_BYTES)
    # xarray's groupby leaves one sample in each chunk. Larger ones are not worth moving.
    if join and not field.density and array.size > 0 and field.chunk_bytes < _SMALL_BYTES:
        return array.rechunk(_joined_chunks(field, most_rows), method="tasks")
    return array


def _read(reader: Reader, box: Any) -> Any:
    return reader.read(box)


def _joined_chunks(field: Field, most_rows: int) -> Chunks:
    """A reader's chunks, with small ones joined: each tile has a fixed cost."""
    chunks = list(field.data.chunks)
    room = TARGET_CHUNK_BYTES // max(field.chunk_bytes, 1)
    for axis in (*reversed(field.feature_axes), *reversed(field.sample_axes)):
        if axis in field.sample_axes:
            room = min(room, most_rows // max(_tallest(chunks, field), 1))
        sizes = chunks[axis]
        step = max(1, min(room, len(sizes)))
        chunks[axis] = tuple(sum(sizes[i : i + step]) for i in range(0, len(sizes), step))
        room //= step
    return tuple(chunks)


def _shortened(chunks: Chunks, field: Field, most_rows: int) -> Chunks:
    """With very tall chunks cut, and so read once for each piece: their sums would dwarf them."""
    axis = max(field.sample_axes, key=lambda axis: max(chunks[axis]))
    if (pieces := ceil(_tallest(chunks, field) / most_rows)) <= 1:
        return chunks
    step = ceil(max(chunks[axis]) / pieces)
    sizes = tuple(min(step, size - top) for size in chunks[axis] for top in range(0, size, step))
    return (*chunks[:axis], sizes, *chunks[axis + 1 :])


def _tallest(chunks: Sequence[tuple[int, ...]], field: Field) -> int:
    return prod(max(chunks[axis]) for axis in field.sample_axes)
