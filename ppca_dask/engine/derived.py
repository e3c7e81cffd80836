"""A Dask array that is computed from others, as a source of chunks."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from math import prod
from typing import Any

import numpy as np
from dask.typing import Key
from scipy import sparse

from ppca_dask.engine import dask_internals as da
from ppca_dask.engine.adapters import direct_reader
from ppca_dask.engine.reductions import find_reductions
from ppca_dask.storage.reader import Box, Chunks, Reader

_UNKNOWN_DENSITY = 0.1  # Dask does not record how full its sparse blocks are


@dataclass(frozen=True, eq=False)
class Derived:
    """It describes itself as a Reader does, but its chunks come from a `SourceGraph`."""

    array: da.Array
    chunks: Chunks

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @cached_property
    def chunk_entries(self) -> int:
        return prod(map(max, self.chunks))

    @property
    def density(self) -> float | None:
        return _UNKNOWN_DENSITY if sparse.issparse(da.empty_block(self.array)) else None

    @cached_property
    def origin(self) -> da.LayerSize:
        """The bytes in the arrays that are read or made first, and in their largest chunk."""
        graph = self.array.dask
        sizes = da.layer_sizes(graph)
        first = [
            size
            for name, size in sizes.items()
            if not (graph.dependencies[name] & sizes.keys() or da.holds_values(graph, name))
        ]
        total, chunk = np.nan_to_num([(0, 0), *first]).T * (self.density or 1)
        return da.LayerSize(total.sum(), chunk.max())

    def reduction_bytes(self, memory: float) -> float:
        """What is computed first, and then held through every pass."""
        return sum(find_reductions(self.array, memory).values())

    def measured(self) -> "Derived":
        """With the chunk sizes that a boolean filter left unknown, at the cost of a pass."""
        array = self.array.copy().compute_chunk_sizes()
        return Derived(array, array.chunks)

    def nominal(self) -> "Derived":
        """With each unknown size taken to be 1, so that no such chunk is cut."""
        sizes = (tuple(1 if np.isnan(size) else size for size in axis) for axis in self.chunks)
        return Derived(self.array, tuple(sizes))

    @cached_property
    def _edges(self) -> list[list[int]]:
        return [[0, *accumulate(sizes)] for sizes in self.chunks]

    def chunks_in(self, box: Box) -> tuple[list[int], list[tuple[Key, Box | None]]]:
        """The shape of the grid of chunks that a box touches; their keys, and any part to take."""
        spans = [
            range(bisect_right(axis, taken.start) - 1, bisect_left(axis, taken.stop))
            for axis, taken in zip(self._edges, box, strict=True)
        ]
        found: list[tuple[Key, Box | None]] = []
        for at in product(*spans):
            bounds = [axis[i : i + 2] for axis, i in zip(self._edges, at, strict=True)]
            inside = tuple(
                slice(max(taken.start, low) - low, min(taken.stop, high) - low)
                for taken, (low, high) in zip(box, bounds, strict=True)
            )
            whole = inside == tuple(slice(0, high - low) for low, high in bounds)
            found.append(((self.array.name, *at), None if whole else inside))
        return list(map(len, spans)), found


def chunk_source(array: Any) -> Reader | Derived:
    """The most direct way to a Dask array's chunks."""
    array = da.classic(array)
    return direct_reader(array) or Derived(array, array.chunks)
