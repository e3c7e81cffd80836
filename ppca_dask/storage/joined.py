"""Several readers as one."""

import pickle
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain, product
from typing import Any

import numpy as np

from ppca_dask.storage.chunk_grid import Index, box_shape, cuts
from ppca_dask.storage.reader import Box, Reader


class JoinedReader(Reader):
    """Dense readers side by side, by their places in a full grid."""

    def __init__(self, parts: Mapping[Index, Reader]) -> None:
        self._parts = parts
        far = max(parts)
        lines = [
            [parts[(*far[:axis], i, *far[axis + 1 :])] for i in range(last + 1)]
            for axis, last in enumerate(far)
        ]
        self._edges = [
            [0, *accumulate(part.shape[axis] for part in line)] for axis, line in enumerate(lines)
        ]
        self.shape = tuple(edges[-1] for edges in self._edges)
        self.dtype = np.result_type(*{part.dtype for part in parts.values()})
        self.chunks = tuple(
            tuple(chain.from_iterable(part.chunks[axis] for part in line))
            for axis, line in enumerate(lines)
        )

    @cached_property
    def chunk_entries(self) -> int:
        return max(part.chunk_entries for part in self._parts.values())

    def read(self, box: Box) -> np.ndarray:
        touched = [zip(*axes, strict=True) for axes in product(*map(cuts, self._edges, box))]
        if len(touched) == 1:
            at, _, inside = touched[0]
            return self._parts[at].read(inside).astype(self.dtype, copy=False)
        out = np.empty(box_shape(box), self.dtype)
        for at, place, inside in touched:
            out[place] = self._parts[at].read(inside)
        return out

    def __reduce__(self) -> Any:
        # Every task carries its reader. The parts are much alike, so each shrinks to a few bytes.
        return _restored, (self._compressed,)

    @cached_property
    def _compressed(self) -> bytes:
        return zlib.compress(pickle.dumps(self._parts))


@lru_cache(maxsize=8)
def _restored(compressed: bytes) -> JoinedReader:
    return JoinedReader(pickle.loads(zlib.decompress(compressed)))


class ArrangedReader(Reader):
    """A reader with its dimensions in another order, among which new ones have length 1."""

    def __init__(self, source: Reader, dims: Sequence[str], wanted: Sequence[str]) -> None:
        self._source = source
        self._places = [wanted.index(dim) for dim in dims]
        self.chunks = tuple(source.chunks[dims.index(d)] if d in dims else (1,) for d in wanted)
        self.shape, self.dtype = tuple(map(sum, self.chunks)), source.dtype

    def read(self, box: Box) -> np.ndarray:
        values = self._source.read(tuple(box[place] for place in self._places))
        return values.transpose(np.argsort(self._places)).reshape(box_shape(box))
