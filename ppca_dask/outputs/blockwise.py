"""Hand a result to a writer a part at a time, so that it is never held whole."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr

from ppca_dask.engine.threads import as_task
from ppca_dask.storage.chunk_grid import Index, chunks_in, grow_chunk, overlap, whole

Write = Callable[[Index, np.ndarray], None]

# Enough chunks at a time to keep the workers busy, in a few tens of megabytes.
VALUES_PER_BATCH = 1_000_000


def batches(result: xr.Dataset, dims: Sequence[Any]) -> Iterator[xr.Dataset]:
    """Computed runs along the first of `dims`, cut so that no chunk is computed twice."""
    # Numbered first, or every run would count its samples from 0.
    result = result.assign_coords({dim: result[dim] for dim in dims if dim not in result.coords})
    length = result.sizes[dims[0]]
    step = max(1, VALUES_PER_BATCH * length // max(1, sum(x.size for x in result.values())))
    sizes = next(iter(result.values())).variable.chunksizes.get(dims[0])
    cuts = np.cumsum(sizes) if sizes else [*range(step, length, step), length]
    start = 0
    for stop in np.unique(cuts):
        if stop - start >= step or stop == length:
            yield result.isel({dims[0]: slice(start, stop)}).compute()
            start = stop


def chunk_shape(variable: xr.Variable) -> tuple[int, ...]:
    if variable.chunks is not None:
        return tuple(max(1, *sizes) for sizes in variable.chunks)
    return grow_chunk((1,) * variable.ndim, variable.shape, variable.dtype.itemsize)


def write_blocks(variable: xr.Variable, write: Write) -> Any:
    """Write a variable or, if it is lazy, return the Dask array whose computation does."""
    shape, everything = chunk_shape(variable), whole(variable.shape)
    if variable.chunks is None:
        for index in chunks_in(everything, shape):
            write(index, np.asarray(variable.values[overlap(everything, index, shape)[0]]))
        return None
    # One block for each stored chunk, so that no two tasks write to the same one.
    return variable.data.rechunk(shape, method="tasks").map_blocks(
        partial(_write_block, write),
        name=f"write-{uuid4().hex}",
        chunks=(1,) * variable.ndim,
        meta=np.empty((0,) * variable.ndim, bool),
    )


def _write_block(write: Write, block: np.ndarray, block_id: Any = None) -> np.ndarray:
    # Counted as a task, so that no more results are made while this one still takes memory.
    with as_task():
        write(block_id, block)
    return np.ones((1,) * block.ndim, bool)
