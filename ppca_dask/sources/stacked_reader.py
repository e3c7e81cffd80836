"""Matrices one below another, dense or sparse, each with its columns in an order of its own."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.storage.chunk_grid import box_shape, cuts, regular_chunks
from ppca_dask.storage.reader import Box, Reader, read_positions


class StackedReader(Reader):
    def __init__(self, parts: Sequence[Reader], columns: Sequence[np.ndarray]) -> None:
        """`columns` has, for each part, where the whole's columns stand in it."""
        self._parts, self._columns = parts, columns
        self._edges = [0, *accumulate(part.shape[0] for part in parts)]
        self.shape = self._edges[-1], len(columns[0])
        self.dtype = np.result_type(*(part.dtype for part in parts))
        rows = tuple(filter(None, chain.from_iterable(part.chunks[0] for part in parts)))
        widest = max(1, *(max(part.chunks[1]) for part in parts))
        self.chunks = rows or (0,), *regular_chunks(self.shape[1:], [widest])
        if any(part.density is not None for part in parts):
            self.density = max(part.density or 1 for part in parts)

    @property
    def chunk_entries(self) -> int:
        return max(part.chunk_entries for part in self._parts)

    def read(self, box: Box) -> Any:
        blocks = []
        for at, _, rows in cuts(self._edges, box[0]):
            wanted = self._columns[at][box[1]]
            ascending = np.sort(wanted)
            block = read_positions(self._parts[at], [range(rows.start, rows.stop), ascending])
            if not np.array_equal(wanted, ascending):
                block = block[:, np.searchsorted(ascending, wanted)]
            if self.density is not None and not sparse.issparse(block):
                block = sparse.csr_array(block)
            blocks.append(block.astype(self.dtype, copy=False))
        if len(blocks) < 2:
            return blocks[0] if blocks else np.empty(box_shape(box), self.dtype)
        return np.vstack(blocks) if self.density is None else sparse.vstack(blocks, "csr")
