"""Results that are computed tile by tile, and only when asked for if the input is lazy.

Everything that a model says about a sample comes from sums over its features, so tiles need
not be joined into strips, and any chunking streams.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any
from uuid import uuid4

import numpy as np
from dask.graph_manipulation import clone
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ppca_dask.engine import dask_arrays as da
from ppca_dask.engine.adapters import read_only
from ppca_dask.engine.graphs import Graph, add_tree
from ppca_dask.engine.local import in_order
from ppca_dask.engine.matrix import COLUMNS, ROWS, Field, TiledMatrix, flatten, unflatten
from ppca_dask.engine.resources import local_threads
from ppca_dask.engine.threads import as_task, blas_threads
from ppca_dask.engine.tiles import tiled, too_wide_to_hold

_SLAB = 2**21  # entries of an in-memory array that one thread takes at a time

Summarise = Callable[[Any, np.ndarray], Any]
"""From a tile (rows × columns) and its features' table, to something that adds up."""

Fill = Callable[[Any, Any, np.ndarray], np.ndarray]
"""From a tile, its samples' finished sums and its features' table, to an array like the tile."""


@dataclass(frozen=True)
class RowMap:
    """Sums over each sample's features, and the arrays that follow from them.

    A table has one row for each of the matrix's columns. Each tile is given its own rows.
    """

    matrix: TiledMatrix
    table: np.ndarray
    summarise: Summarise

    def per_sample(self, finish: Callable[[Any], np.ndarray], shape: tuple[int, ...]) -> Any:
        """`finish(sums)`, which gives `shape` numbers a sample, over the sample axes."""
        if not self.matrix.lazy:
            parts = self._eagerly(lambda tiles, _: finish(self._sum(tiles)))
            return np.concatenate(parts).reshape(*self.matrix.fields[0].shape(ROWS), *shape)
        sums, first = self._lazy_sums(self._arrays(join=True))
        axes = tuple(range(sums.ndim + len(shape)))
        return da.blockwise(
            partial(_finish_samples, finish, shape),
            axes,
            sums,
            axes[: sums.ndim],
            new_axes=dict(zip(axes[sums.ndim :], shape, strict=True)),
            adjust_chunks=dict(enumerate(first)),
            name=f"per-sample-{uuid4().hex}",
            meta=np.empty((0,) * len(axes)),
        )

    def per_entry(
        self,
        finish: Callable[[Any], Any],
        outputs: Sequence[tuple[Fill, np.ndarray]],
        dtypes: Sequence[np.dtype],
    ) -> list[list[Any]]:
        """For each output, `fill(tile, finish(sums), table)`: one array like each field."""
        if not self.matrix.lazy:
            return self._entries_now(finish, outputs, dtypes)
        arrays = self._arrays(join=False)
        sums, _ = self._lazy_sums(arrays)
        finished = sums.map_blocks(
            partial(_finish_boxed, finish), name=f"finish-{uuid4().hex}", meta=sums._meta
        )
        again = too_wide_to_hold(self.matrix, arrays)
        return [
            [
                _over_tiles(
                    partial(_fill_tile, fill, field.sample_axes, dtype),
                    field,
                    clone(array) if again else array,
                    part,
                    finished,
                    dtype,
                )
                for field, array, part, dtype in zip(
                    self.matrix.fields, arrays, self._split(table), dtypes, strict=True
                )
            ]
            for fill, table in outputs
        ]

    def _entries_now(
        self,
        finish: Callable[[Any], Any],
        outputs: Sequence[tuple[Fill, np.ndarray]],
        dtypes: Sequence[np.dtype],
    ) -> list[list[Any]]:
        fields, n_rows = self.matrix.fields, self.matrix.shape[0]
        results = [
            [np.empty((n_rows, f.width), dtype) for f, dtype in zip(fields, dtypes, strict=True)]
            for _ in outputs
        ]

        def write(tiles: list[Any], rows: slice) -> None:
            finished = finish(self._sum(tiles))
            for (fill, table), arrays in zip(outputs, results, strict=True):
                for tile, part, array in zip(tiles, self._split(table), arrays, strict=True):
                    array[rows] = fill(tile, finished, part)

        self._eagerly(write)
        return [
            [unflatten(x, f.data.shape, f.sample_axes) for x, f in zip(arrays, fields, strict=True)]
            for arrays in results
        ]

    def _split(self, table: np.ndarray) -> list[np.ndarray]:
        return np.split(table, self.matrix.starts[1:])

    def _sum(self, tiles: list[Any]) -> Any:
        return reduce(add, map(self.summarise, tiles, self._split(self.table)))

    def _eagerly(self, work: Callable[[list[Any], slice], Any]) -> list[Any]:
        flat = [flatten(field.data, field.sample_axes) for field in self.matrix.fields]
        n_rows, width = self.matrix.shape
        step = max(256, int(_SLAB / (self.matrix.density or 1)) // width)

        def run(rows: slice) -> Any:
            return work([read_only(values[rows]) for values in flat], rows)

        calls = [partial(run, slice(top, top + step)) for top in range(0, max(n_rows, 1), step)]
        if len(calls) == 1:
            return [calls[0]()]
        with blas_threads(1):
            return list(in_order(calls, local_threads(), len(calls)))

    def _arrays(self, join: bool) -> list[da.Array]:
        # A sample's sums are a symmetric matrix about as wide as the table.
        return tiled(self.matrix, 4 * self.table.shape[1] ** 2, join)

    def _lazy_sums(self, arrays: list[da.Array]) -> tuple[da.Array, list[tuple[int, ...]]]:
        """One object for each block of samples, and those blocks' sizes."""
        tiles: defaultdict[tuple[int, ...], list[Key]] = defaultdict(list)
        parts: list[Any] = []
        for field, array, table in zip(
            self.matrix.fields, arrays, self._split(self.table), strict=True
        ):
            work = partial(_summarise_tile, self.summarise, field.sample_axes)
            parts.append(boxes := _over_tiles(work, field, array, table, None, np.dtype(object)))
            for at in np.ndindex(boxes.numblocks):
                tiles[tuple(at[axis] for axis in field.sample_axes)].append((boxes.name, *at))
        name = f"row-sums-{uuid4().hex}"
        graph: Graph = {}
        for at, keys in tiles.items():
            root = add_tree(graph, keys, _add_boxes, 4, (f"partial-{name}", *at))
            graph[name, *at] = Task((name, *at), np.reshape, TaskRef(root), (1,) * len(at))
        sizes = [arrays[0].chunks[axis] for axis in self.matrix.fields[0].sample_axes]
        layers = HighLevelGraph.from_collections(name, graph, parts)
        ones = [(1,) * len(axis) for axis in sizes]
        return da.Array(layers, name, ones, meta=np.empty((0,) * len(ones), object)), sizes


@dataclass(frozen=True)
class _Box:
    """The sums for one block of samples, with the shape of that block."""

    sums: Any
    shape: tuple[int, ...]


def _add_boxes(*boxed: np.ndarray) -> np.ndarray:
    sums = reduce(add, (box.item().sums for box in boxed))
    return _boxed(_Box(sums, boxed[0].item().shape), 1)


def _boxed(box: _Box, ndim: int) -> np.ndarray:
    return np.full((1,) * ndim, box, object)


def _over_tiles(
    work: Callable[..., Any],
    field: Field,
    array: da.Array,
    table: np.ndarray,
    boxes: da.Array | None,
    dtype: np.dtype,
) -> da.Array:
    """Call `work(tile, its table[, its samples' box])`, for a box or for an array like it."""
    axes = tuple(range(array.ndim))
    table = da.from_array(
        table.reshape(*field.shape(COLUMNS), -1),
        chunks=(*(array.chunks[axis] for axis in field.feature_axes), -1),
        name=f"parameters-{uuid4().hex}",
    )
    inputs = [array, axes, table, (*field.feature_axes, array.ndim)]
    return da.blockwise(
        work,
        axes,
        *(inputs if boxes is None else [*inputs, boxes, field.sample_axes]),
        adjust_chunks=dict.fromkeys(axes, 1) if boxes is None else None,
        align_arrays=False,
        concatenate=True,
        name=f"{'sum' if boxes is None else 'fill'}-tile-{uuid4().hex}",
        meta=np.empty((0,) * array.ndim, dtype),
    )


def _summarise_tile(
    summarise: Summarise, sample_axes: tuple[int, ...], tile: Any, table: np.ndarray
) -> np.ndarray:
    with as_task():
        sums = summarise(read_only(flatten(tile, sample_axes)), table.reshape(-1, table.shape[-1]))
    return _boxed(_Box(sums, tuple(tile.shape[axis] for axis in sample_axes)), tile.ndim)


def _finish_samples(
    finish: Callable[[Any], np.ndarray], shape: tuple[int, ...], boxed: np.ndarray
) -> np.ndarray:
    with as_task():
        return finish(boxed.item().sums).reshape(*boxed.item().shape, *shape)


def _finish_boxed(finish: Callable[[Any], Any], boxed: np.ndarray) -> np.ndarray:
    with as_task():
        return _boxed(replace(boxed.item(), sums=finish(boxed.item().sums)), boxed.ndim)


def _fill_tile(
    fill: Callable[..., np.ndarray],
    sample_axes: tuple[int, ...],
    dtype: np.dtype,
    tile: Any,
    table: np.ndarray,
    boxed: np.ndarray,
) -> np.ndarray:
    table = table.reshape(-1, table.shape[-1])
    with as_task():
        filled = fill(flatten(tile, sample_axes), boxed.item().sums, table)
    return unflatten(filled.astype(dtype, copy=False), tile.shape, sample_axes)
