"""Cut a matrix into strips along its own chunks: whole rows, or whole columns.

Small chunks are joined. A run of chunks too large for memory is split, at the cost of
reading each of them once for every piece.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, product
from math import ceil, prod
from typing import Any, NamedTuple

from ppca_dask.engine.matrix import COLUMNS, ROWS, Field, TiledMatrix
from ppca_dask.storage.chunk_grid import whole
from ppca_dask.storage.reader import Box

Edges = tuple[int, ...]


@dataclass(frozen=True)
class Strip:
    """The `part` of one side's axes that a task takes: of one field, or of all (None)."""

    field: int | None
    part: Box
    phase: int
    """Strips in the same phase share no chunk."""


class Region(NamedTuple):
    """What a task loads: part of the samples' axes, and of some fields' features."""

    rows: Box
    columns: tuple[tuple[int, Box], ...]
    phase: Any


@dataclass(frozen=True)
class _Grid:
    """Runs of whole chunks along each axis, and how many pieces each run is split into."""

    edges: tuple[Edges, ...]
    pieces: tuple[int, ...]

    @cached_property
    def lines(self) -> int:
        return prod(ceil(_longest(e) / n) for e, n in zip(self.edges, self.pieces, strict=True))

    @cached_property
    def count(self) -> int:
        return prod(len(edges) - 1 for edges in self.edges) * prod(self.pieces)

    def strips(self, field: int | None) -> Iterator[Strip]:
        for phase, nths in enumerate(product(*map(range, self.pieces))):
            axes = zip(self.edges, nths, self.pieces, strict=True)
            for part in product(*(_nth_pieces(*axis) for axis in axes)):
                yield Strip(field, part, phase)


@dataclass(frozen=True)
class Cut:
    """One way to cut a matrix. A line is a row of a row strip, or a column of a column strip."""

    side: int
    grids: tuple[_Grid, ...]

    @classmethod
    def of(cls, matrix: TiledMatrix, side: int, wanted: int, most: int) -> "Cut":
        """Strips of about `wanted` lines, as the chunks allow, and never more than `most`."""
        groups = [matrix.fields] if side == ROWS else [(field,) for field in matrix.fields]
        return cls(side, tuple(_grid(fields, side, min(wanted, most), most) for fields in groups))

    @property
    def lines(self) -> int:
        return max(grid.lines for grid in self.grids)

    @property
    def count(self) -> int:
        return sum(grid.count for grid in self.grids)

    @property
    def rereads(self) -> int:
        """How many times a pass reads a chunk."""
        return max(prod(grid.pieces) for grid in self.grids)

    def strips(self) -> list[Strip]:
        return [
            strip
            for field, grid in enumerate(self.grids)
            for strip in grid.strips(None if self.side == ROWS else field)
        ]

    def regions(self, matrix: TiledMatrix) -> list[Region]:
        if self.side == ROWS:
            columns = tuple(enumerate(whole(field.shape(COLUMNS)) for field in matrix.fields))
            return [Region(strip.part, columns, strip.phase) for strip in self.strips()]
        rows = whole(matrix.fields[0].shape(ROWS))
        return [Region(rows, ((s.field or 0, s.part),), s.phase) for s in self.strips()]


def _grid(fields: tuple[Field, ...], side: int, wanted: int, most: int) -> _Grid:
    shape = fields[0].shape(side)
    stored = [field.chunks(side) for field in fields if field.lazy]
    if not stored:
        # Memory can be cut anywhere, at no cost.
        ends = tuple((0, size) for size in shape)
        edges = [
            tuple(sorted({size * nth // pieces for nth in range(pieces + 1)}))
            for size, pieces in zip(shape, _pieces(ends, wanted), strict=True)
        ]
        return _Grid(tuple(edges), (1,) * len(shape))
    edges = [_shared_edges(sizes) for sizes in zip(*stored, strict=True)]
    for axis in reversed(range(len(edges))):
        others = prod(_longest(other) for i, other in enumerate(edges) if i != axis)
        edges[axis] = _joined(edges[axis], wanted // others)
    return _Grid(tuple(edges), _pieces(tuple(edges), most))


def _shared_edges(chunkings: tuple[tuple[int, ...], ...]) -> Edges:
    first, *others = chunkings
    edges = (0, *accumulate(filter(None, first)))
    for sizes in others:
        ends = {0, *accumulate(sizes)}
        edges = tuple(edge for edge in edges if edge in ends)
    return edges


def _joined(edges: Edges, length: int) -> Edges:
    """With neighbouring runs joined, up to the given length."""
    kept = [0]
    for edge, following in pairwise(edges[1:]):
        if following - kept[-1] > length:
            kept.append(edge)
    return (*kept, edges[-1])


def _pieces(edges: tuple[Edges, ...], most: int) -> tuple[int, ...]:
    """Split the first axes first: that keeps the pieces contiguous."""
    lengths = [_longest(axis) for axis in edges]
    pieces = []
    for axis, length in enumerate(lengths):
        allowed = max(1, most // prod(lengths[axis + 1 :]))
        pieces.append(ceil(length / allowed))
        most = max(1, most // ceil(length / pieces[-1]))
    return tuple(pieces)


def _nth_pieces(edges: Edges, nth: int, pieces: int) -> list[slice]:
    """All but a run's last are of one size, as Zarr wants the chunks of a result."""
    parts = (
        range(start, stop)[nth * (size := ceil((stop - start) / pieces)) :][:size]
        for start, stop in pairwise(edges)
    )
    return [slice(part.start, part.stop) for part in parts if part]


def _longest(edges: Edges) -> int:
    return max(map(int.__sub__, edges[1:], edges))
