"""Zarr's rectilinear grid, whose chunks vary in size along an axis."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from ppca_dask.storage.chunk_grid import Index, cuts, regular_chunks
from ppca_dask.storage.limits import check_listed
from ppca_dask.storage.reader import Box, Chunks


class VaryingGrid:
    """Where the stored chunks begin and end. The last along an axis may overhang the array."""

    def __init__(self, shape: Sequence[int], chunk_shapes: Sequence[Any], name: str) -> None:
        # An axis has one size for all its chunks, or a list of sizes and [size, count] runs.
        runs = [
            [(sizes, max(1, -(-length // sizes)))]
            if isinstance(sizes, int)
            else [(run, 1) if isinstance(run, int) else tuple(run) for run in sizes]
            for length, sizes in zip(shape, chunk_shapes, strict=True)
        ]
        check_listed([sum(count for _, count in axis) for axis in runs], name)
        self.largest = tuple(max(size for size, _ in axis) for axis in runs)
        self._shape = shape
        self._edges: list[Any] = [np.r_[0, np.repeat(*np.array(axis).T).cumsum()] for axis in runs]

    def chunks(self, most: Sequence[int]) -> Chunks:
        """The sizes within the array, with any chunk that is longer than `most` cut up."""
        return tuple(
            tuple(
                size
                for start, stop in pairwise(np.unique(edges.clip(max=length)).tolist())
                for size in regular_chunks([stop - start], [step])[0]
            )
            or (0,)
            for edges, length, step in zip(self._edges, self._shape, most, strict=True)
        )

    def chunks_in(self, box: Box) -> Iterator[tuple[Index, tuple[int, ...], Box, Box]]:
        """Each chunk that a box touches, its shape, and what they share in the box and in it."""
        for axes in product(*map(cuts, self._edges, box)):
            index, in_box, in_chunk = zip(*axes, strict=True)
            shape = tuple(int(e[i + 1] - e[i]) for e, i in zip(self._edges, index, strict=True))
            yield index, shape, in_box, in_chunk
