"""Keep in memory the few columns of a sparse matrix that the steps leave, for the later passes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.compressed import compressed, only_columns, with_entries
from ppca_dask.blocks.masks import sparse_bytes
from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.tile import Steps, Tile

_SHARE = 1 / 3  # of the memory limit: joining the parts takes as much again
_ENTRY_BYTES = 8
_EXACT_IN_FLOAT32 = 2**24


def gather(stream: Stream, kept: np.ndarray) -> int:
    """Have the stream read these columns from memory, if they fit, and say what they take.

    The other columns become zeros.
    """
    matrix, room = stream.matrix, _SHARE * stream.resources.memory
    guess = matrix.shape[0] * kept.sum() * (matrix.density or np.inf) * _ENTRY_BYTES
    if stream.resources.client or not guess <= 2 * room:
        return 0
    # The kept columns may be fuller or emptier than the rest, so the room is checked as it fills.
    parts = dict(stream.scan("gather", _Gatherer(kept, room), None, room, Steps()))
    if any(part is None for part in parts.values()):
        return 0
    tops, lefts = (sorted(set(starts)) for starts in zip(*parts, strict=True))
    whole = sparse.block_array([[parts.pop((top, left)) for left in lefts] for top in tops])
    return_memory()
    stream.hold(whole := whole.tocsr())
    return sparse_bytes(whole)


@dataclass
class _Gatherer:
    kept: np.ndarray
    room: float
    taken: list[int] = field(default_factory=list)
    """A list, which threads can add to at once."""

    def __call__(self, tile: Tile, _: None) -> list[tuple[tuple[int, int], Any]]:
        part = None
        if sum(self.taken) <= self.room:
            columns = np.flatnonzero(tile.pick(self.kept))
            part = _narrowest(only_columns(compressed(tile.values), columns))
            self.taken.append(sparse_bytes(part))
        return [((tile.rows[0], tile.columns[0]), part)]


def _narrowest(values: Any) -> Any:
    """Counts are often stored in a wider type than they need, which would halve the fit's speed."""
    counts = values.dtype.kind in "iu" and abs(values.data).max(initial=0) <= _EXACT_IN_FLOAT32
    return with_entries(values, values.data.astype(np.float32)) if counts else values
