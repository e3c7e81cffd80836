"""A stored array that reads any box of itself, without a Dask graph."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.storage.calls import Calls

Box = tuple[slice, ...]
"""One slice per axis, each with an explicit start and stop and no step."""

Chunks = tuple[tuple[int, ...], ...]
"""The sizes of the chunks along each axis, as Dask writes them."""

Positions = range | np.ndarray
"""Ascending positions along one axis."""


class Reader(ABC):
    """A chunked array in a store. Readers are pickled to workers, so they stay small."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: Chunks
    density: float | None = None
    """The fraction of entries stored, if `read` returns sparse blocks."""
    packed = False
    """Whether it holds genotype calls, samples × variants, and has `read_calls`."""

    @abstractmethod
    def read(self, box: Box) -> Any:
        """Return the box as a fresh array, which the caller may overwrite."""

    def read_calls(self, box: Box) -> Calls:
        """As `read`, in a sixteenth of the memory."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def chunk_entries(self) -> int:
        """The most entries that are decoded together."""
        return prod(map(max, self.chunks))

    def __getitem__(self, key: Any) -> np.ndarray:
        """Read dense values by integers and slices, which is how Dask and xarray ask for them."""
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        wanted = [range(size)[index] for size, index in zip(self.shape, key, strict=True)]
        runs = [range(i, i + 1) if isinstance(i, int) else i[:: np.sign(i.step)] for i in wanted]
        values = read_positions(self, runs)
        dense = values.toarray() if sparse.issparse(values) else values
        turn = (0 if isinstance(i, int) else slice(None, None, np.sign(i.step)) for i in wanted)
        return dense[tuple(turn)]


class Selection(Reader):
    """Some positions along each axis of another reader. Chunks without any are never read."""

    def __init__(self, source: Reader, positions: Sequence[Positions]) -> None:
        self._source, self._positions = source, positions
        self.shape = tuple(map(len, positions))
        self.dtype, self.density, self.packed = source.dtype, source.density, source.packed

    @cached_property
    def chunks(self) -> Chunks:  # type: ignore[override]
        pairs = zip(self._positions, self._source.chunks, strict=True)
        return tuple(tuple(map(len, _by_chunk(*pair))) or (0,) for pair in pairs)

    @property
    def chunk_entries(self) -> int:
        return self._source.chunk_entries

    def read(self, box: Box) -> Any:
        return read_positions(self._source, self._taken(box))

    def read_calls(self, box: Box) -> Calls:
        return read_calls_at(self._source, *self._taken(box))

    def _taken(self, box: Box) -> list[Positions]:
        return [axis[part] for axis, part in zip(self._positions, box, strict=True)]


def read_positions(reader: Reader, positions: Sequence[Positions]) -> Any:
    """The outer product of these positions, read a chunk at a time where they are spread out."""
    if not all(map(len, positions)):
        return np.empty(tuple(map(len, positions)), reader.dtype)
    runs = [
        [wanted] if _is_run(wanted) else _by_chunk(wanted, reader.chunks[axis])
        for axis, wanted in enumerate(positions)
    ]
    parts = []
    for run in product(*runs):
        values = reader.read(tuple(slice(int(r[0]), int(r[-1]) + 1) for r in run))
        for axis, wanted in enumerate(run):
            if not _is_run(wanted):
                values = values[(slice(None),) * axis + (np.subtract(wanted, wanted[0]),)]
        parts.append(values)
    return stitch(list(map(len, runs)), parts)


def read_calls_at(reader: Reader, rows: Positions, columns: Positions) -> Calls:
    """`read_positions` for packed calls."""
    span, parts = slice(int(rows[0]), int(rows[-1]) + 1), []
    for run in [columns] if _is_run(columns) else _by_chunk(columns, reader.chunks[1]):
        calls = reader.read_calls((span, slice(int(run[0]), int(run[-1]) + 1)))
        parts.append(calls.bits if _is_run(run) else calls.bits[np.subtract(run, run[0])])
    calls = Calls(np.concatenate(parts) if len(parts) > 1 else parts[0], calls.n_rows)
    return calls if _is_run(rows) else calls[np.subtract(rows, rows[0])]


def stitch(counts: Sequence[int], parts: Sequence[Any]) -> Any:
    """One array from a grid of dense or sparse parts, listed in C order."""
    if len(parts) == 1:
        return parts[0]
    nested = list(parts)
    for count in reversed(counts[1:]):
        nested = [nested[start : start + count] for start in range(0, len(nested), count)]
    if sparse.issparse(parts[0]):
        return sparse.block_array(nested, format="csr")
    return np.block(nested)


def read_only(values: Any) -> Any:
    """A view that tells later steps to copy before they write."""
    if isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False
    return values


def unmasked(values: Any) -> np.ndarray:
    """A plain array, with NaN for whatever is masked."""
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
    return np.asarray(values)


def _is_run(positions: Positions) -> bool:
    return positions[-1] - positions[0] == len(positions) - 1


def _by_chunk(positions: Positions, sizes: Sequence[int]) -> list[Positions]:
    """The positions in each chunk that holds any."""
    if not len(positions):
        return []
    ends = np.cumsum(np.fromiter(sizes, np.int64))
    ends = ends[slice(*np.searchsorted(ends, [positions[0], positions[-1]], "right"))]
    if isinstance(positions, range):
        cuts = -((positions.start - ends) // positions.step)
    else:
        cuts = np.searchsorted(positions, ends)
    bounds = [0, *np.unique(cuts).tolist(), len(positions)]
    return [positions[start:stop] for start, stop in pairwise(bounds)]
