"""Keep in memory the few columns of a sparse matrix that the steps leave, for the later passes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.compressed import compressed, with_entries
from ppca_dask.blocks.masks import sparse_bytes
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.storage.reader import stitch

_SHARE = 1 / 3  # of the memory limit: joining the parts takes as much again
_ENTRY_BYTES = 8
_EXACT_IN_FLOAT32 = 2**24


def gather(stream: Stream, kept: np.ndarray) -> None:
    """Have the stream read these columns from memory, if they fit. The others become zeros."""
    matrix, room = stream.matrix, _SHARE * stream.resources.memory
    if not matrix.density or stream.resources.client:
        return
    if matrix.shape[0] * kept.sum() * matrix.density * _ENTRY_BYTES > room:
        return
    # The kept columns may be fuller than the rest, so the room is checked as it is filled.
    parts = stream.scan("gather", _Gatherer(kept, room), None, room, Steps())
    if all(part is not None for _, part in parts):
        corners = np.array([corner for corner, _ in parts])
        parts = [parts[at][1] for at in np.lexsort(corners.T[::-1])]
        whole = stitch([len(np.unique(starts)) for starts in corners.T], parts)
        del parts
        stream.hold(whole.tocsr())


@dataclass
class _Gatherer:
    kept: np.ndarray
    room: float
    taken: list[int] = field(default_factory=list)
    """A list, which threads can add to at once."""

    def __call__(self, tile: Tile, _: None) -> list[tuple[tuple[int, int], Any]]:
        part = None
        if sum(self.taken) <= self.room:
            part = _narrowest(_only(compressed(tile.values), np.flatnonzero(tile.pick(self.kept))))
            self.taken.append(sparse_bytes(part))
        return [((tile.rows[0], tile.columns[0]), part)]


def _only(values: Any, columns: np.ndarray) -> Any:
    """Of the same shape, with the entries of these columns alone."""
    part = values[:, columns].tocsr()
    indices = columns.astype(part.indices.dtype)[part.indices]
    return sparse.csr_array((part.data, indices, part.indptr), shape=values.shape)


def _narrowest(values: Any) -> Any:
    """Counts are often stored in a wider type than they need, which would halve the fit's speed."""
    counts = values.dtype.kind in "iu" and abs(values.data).max(initial=0) <= _EXACT_IN_FLOAT32
    return with_entries(values, values.data.astype(np.float32)) if counts else values
