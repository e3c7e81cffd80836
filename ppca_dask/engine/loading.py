"""The task that gathers one strip's values, wherever they are."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, product
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from scipy import sparse

from ppca_dask.engine.adapters import read_only
from ppca_dask.engine.graphs import Graph, SourceGraph
from ppca_dask.engine.matrix import COLUMNS, ROWS, Field, TiledMatrix, flatten, positions
from ppca_dask.engine.strips import Strip
from ppca_dask.storage.reader import Box


@dataclass(frozen=True)
class Place:
    """Where a strip lies in the matrix."""

    side: int
    part: Box
    shape: tuple[int, ...]
    start: int
    across: int
    weights: np.ndarray | None

    def numbers(self, side: int) -> np.ndarray:
        """Its rows' or its columns' numbers."""
        if side != self.side:
            return np.arange(self.across)
        return self.start + positions(self.part, self.shape)


class Loader:
    """Builds, for each strip, a call that returns its values as rows × columns."""

    def __init__(self, matrix: TiledMatrix, side: int, source: SourceGraph | None) -> None:
        self._matrix, self._side, self._source = matrix, side, source
        self._starts = matrix.starts
        self._data = [_sliceable(field, side) for field in matrix.fields]
        self._edges = [
            [[0, *accumulate(sizes)] for sizes in field.data.chunks] if field.in_graph else []
            for field in matrix.fields
        ]

    def place(self, strip: Strip) -> Place:
        field = strip.field or 0
        start = self._starts[field] if self._side == COLUMNS else 0
        shape = self._matrix.fields[field].shape(self._side)
        weights = self._matrix.weights
        if weights is not None and self._side == ROWS:
            weights = weights.reshape(shape)[strip.part].ravel()
        across = self._matrix.shape[1 - self._side]
        return Place(self._side, strip.part, shape, start, across, weights)

    def arguments(self, strip: Strip, graph: Graph, token: str) -> list[Any]:
        """The arguments of `gather`. Any tasks that they refer to are added to the graph."""
        readers = []
        chunks: list[Any] = []
        for index, field in enumerate(self._matrix.fields):
            if strip.field not in (None, index):
                continue
            box, data = field.box(self._side, strip.part), self._data[index]
            read: Callable[..., Any]
            nodes: list[Any] = []
            if field.in_graph:
                counts, nodes = self._chunks(index, box, graph, token)
                read = partial(_stitch, counts)
            elif field.lazy:
                read = partial(data.read, box)
            else:
                read = (
                    partial(read_only, data[box])
                    if field.density is None
                    else partial(_take, data, box)
                )
            readers.append((read, len(nodes), field.sample_axes))
            chunks += nodes
        return [readers, *chunks]

    def _chunks(
        self, index: int, box: Box, graph: Graph, token: str
    ) -> tuple[list[int], list[Any]]:
        assert self._source is not None
        name, edges = self._matrix.fields[index].data.name, self._edges[index]
        spans = [
            range(bisect_right(axis, taken.start) - 1, bisect_left(axis, taken.stop))
            for axis, taken in zip(edges, box, strict=True)
        ]
        nodes = []
        for at in product(*spans):
            node = self._source.node(graph, (name, *at), token)
            bounds = [axis[i : i + 2] for axis, i in zip(edges, at, strict=True)]
            inside = tuple(
                slice(max(taken.start, low) - low, min(taken.stop, high) - low)
                for taken, (low, high) in zip(box, bounds, strict=True)
            )
            if inside != tuple(slice(0, high - low) for low, high in bounds):
                key: Key = (f"trim-chunk-{token}", index, *at)
                shared, node = isinstance(node, TaskRef), Task(key, _trim, node, inside)
                if shared:
                    # In a task of its own, so that the rest of the chunk is freed at once.
                    graph[key], node = node, TaskRef(key)
            nodes.append(node)
        return [len(span) for span in spans], nodes


def gather(readers: list[tuple[Callable[..., Any], int, tuple[int, ...]]], *chunks: Any) -> Any:
    """A strip's values. They are writeable only if they belong to nobody else."""
    parts, start = [], 0
    for read, count, sample_axes in readers:
        parts.append(flatten(read(*chunks[start : start + count]), sample_axes))
        start += count
    if len(parts) == 1:
        return parts[0]
    return np.hstack([part.toarray() if sparse.issparse(part) else part for part in parts])


def _sliceable(field: Field, side: int) -> Any:
    if not sparse.issparse(field.data):
        return field.data
    by_first_axis = (field.sample_axes == (0,)) == (side == ROWS)
    return field.data.tocsr() if by_first_axis else field.data.tocsc()


def _take(values: Any, box: Box) -> Any:
    return values[box]


def _trim(chunk: Any, inside: Box) -> Any:
    return chunk.tocsr()[inside] if sparse.issparse(chunk) else chunk[inside].copy()


def _stitch(counts: list[int], *chunks: Any) -> Any:
    """Join a grid of chunks, listed in C order."""
    if len(chunks) == 1:
        return read_only(chunks[0])
    nested: list[Any] = list(chunks)
    if any(map(np.ma.isMaskedArray, chunks)):
        nested = [flatten(chunk, (0,)).reshape(chunk.shape) for chunk in chunks]
    for count in reversed(counts[1:]):
        nested = [nested[start : start + count] for start in range(0, len(nested), count)]
    if sparse.issparse(chunks[0]):
        return sparse.block_array(nested, format="csr")
    return np.block(nested)
