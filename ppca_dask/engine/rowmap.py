"""Results that follow from sums over each sample's features, computed tile by tile.

They need no strips, so any chunking streams. They are lazy if the matrix is.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.loading import Load, Loader, unflatten
from ppca_dask.engine.matrix import ROWS, TiledMatrix, float_type
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.threads import blas_threads, in_order
from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.engine.tiles import LEAST_ROWS, SLAB, Tiling
from ppca_dask.storage.chunk_grid import box_shape
from ppca_dask.storage.reader import read_only

_SLAB_COPIES = 4  # of a slab's values in float64, or of its sums, that are alive at once
_MOST_TERMS = 2**24  # bytes: beyond this, the terms of a sum are made a few columns at a time


@dataclass(frozen=True)
class Formula:
    """What is computed."""

    summarise: Callable[[Tile], Any]
    """From a tile after the steps to sums for its rows that add up."""
    finish: Callable[[Any], Any]
    sums_bytes: float
    """For each row."""
    nbytes: float
    """What these functions hold, with one task at work."""
    shape: tuple[int, ...] = ()
    """Of what `finish` gives for each sample, if that is the result."""
    fill: Callable[[Tile, Any, Steps, float], list[np.ndarray]] | None = None
    """From a tile as it was read, its finished sums, the steps and the bytes that it may use, to
    arrays like it.
    """
    outputs: int = 0


@dataclass(frozen=True)
class Work:
    """The tasks. Each that gives results gives a list: for each output, one for each field."""

    formula: Formula
    steps: Steps
    room: float
    in_flight: int

    def whole(self, load: Load, *given: Any) -> list[np.ndarray]:
        """For a region that has all the columns, whose sums never leave the task."""
        arrays, formula = load.read(*given), self.formula
        tile = load.tile(arrays)
        if formula.fill is None:
            parts = [formula.finish(self._sums(slab)) for _, slab in self._slabs(tile)]
            joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
            return [joined.reshape(*_sample_shape(load, arrays), *formula.shape)]
        # The steps must leave the values as they were read.
        tile = tile.holding(read_only(tile.values))
        return self._fill_by_slabs(
            load, arrays, tile, lambda slab: formula.finish(self._sums(slab))
        )

    def sums(self, load: Load, *given: Any) -> tuple[Any, tuple[int, ...]]:
        arrays = load.read(*given)
        return self._sums(load.tile(arrays)), _sample_shape(load, arrays)

    def finish(self, total: tuple[Any, tuple[int, ...]]) -> Any:
        finished, shape = self.formula.finish(total[0]), total[1]
        return finished if self.formula.fill else [finished.reshape(*shape, *self.formula.shape)]

    def fill(self, load: Load, finished: Any, *given: Any) -> list[np.ndarray]:
        arrays = load.read(*given)
        return self._shaped(load, arrays, self._fill(load.tile(arrays), finished))

    def _sums(self, tile: Tile) -> Any:
        small = tile.values.size <= SLAB / 8  # Its steps cost too little for float32 to matter.
        tile = self.steps.apply(tile, FLOAT64 if small else float_type(tile.values.dtype))
        return self.formula.summarise(tile)

    def _fill(self, tile: Tile, finished: Any) -> list[np.ndarray]:
        assert self.formula.fill
        return self.formula.fill(tile, finished, self.steps, self.room / 2)

    def _fill_by_slabs(
        self, load: Load, arrays: Any, tile: Tile, finish: Callable[[Tile], Any]
    ) -> Any:
        slabs = list(self._slabs(tile))
        if len(slabs) == 1:
            return self._shaped(load, arrays, self._fill(tile, finish(tile)))
        dtype = float_type(tile.values.dtype)
        results = [np.empty(tile.values.shape, dtype) for _ in range(self.formula.outputs)]
        for rows, slab in slabs:
            for result, part in zip(results, self._fill(slab, finish(slab)), strict=True):
                result[rows] = part
        return self._shaped(load, arrays, results)

    def _slabs(self, tile: Tile) -> Iterator[tuple[slice, Tile]]:
        n, values = len(tile.rows), tile.values
        entries = max(values.shape[1] if self.formula.fill else values.size // max(n, 1), 1)
        fitting = self.room / 2 / _SLAB_COPIES / max(8 * entries, self.formula.sums_bytes)
        height = max(1, int(min(max(LEAST_ROWS, SLAB // entries), fitting)))
        if n <= height:
            yield slice(None), tile
            return
        for top in range(0, n, height):
            rows = slice(top, top + height)
            yield rows, replace(tile, values=values[rows], rows=tile.rows[rows])

    def _shaped(self, load: Load, arrays: list[Any], results: list[np.ndarray]) -> list[np.ndarray]:
        shaped = []
        for result in results:
            start = 0
            for part, array in zip(load.parts, arrays, strict=True):
                width = prod(
                    n for axis, n in enumerate(array.shape) if axis not in part.sample_axes
                )
                mine = result[:, start : start + width].astype(float_type(array.dtype), copy=False)
                shaped.append(unflatten(mine, array.shape, part.sample_axes))
                start += width
        return shaped


def map_rows(matrix: TiledMatrix, resources: Resources, formula: Formula) -> list[Any]:
    """One array over the samples or, with a `fill`, for each output an array like each field."""
    matrix.check_limits()
    if formula.fill:
        matrix = matrix.unpacked()
    if matrix.lazy:
        from ppca_dask.engine.lazy import map_lazily

        return map_lazily(matrix, resources, formula)
    results = empty_results(matrix, formula)
    if not matrix.shape[0]:
        return results
    tiling, work = plan_work(matrix, resources, formula)

    def write(load: Load, rows: Any) -> None:
        boxes = [part.box for part in load.parts] * formula.outputs or [rows]
        for result, box, part in zip(results, boxes, work.whole(load), strict=True):
            result[box] = part

    loads, _ = Loader(matrix, resources.memory).loads(tiling.regions)
    calls = [partial(write, load, r.rows) for load, r in zip(loads, tiling.regions, strict=True)]
    # Only a lone tile that is large gains more from BLAS's threads than it costs to wake them.
    alone = len(calls) == 1 and prod(matrix.shape) > SLAB / 4
    with blas_threads(resources.threads if alone else 1):
        list(in_order(calls, min(tiling.in_flight, len(calls)), len(calls)))
    return results


def empty_results(matrix: TiledMatrix, formula: Formula) -> list[np.ndarray]:
    fields = matrix.fields * formula.outputs
    results = [np.empty(field.data.shape, float_type(field.data.dtype)) for field in fields]
    return results or [np.empty((*matrix.fields[0].shape(ROWS), *formula.shape))]


def plan_work(
    matrix: TiledMatrix, resources: Resources, formula: Formula, join: bool = True
) -> tuple[Tiling, Work]:
    def tiled(threads: int, held: float) -> Tiling:
        given, row_bytes = replace(resources, threads=threads), _SLAB_COPIES * formula.sums_bytes
        return Tiling.of(matrix, given, formula.nbytes + held, formula.outputs, row_bytes, join)

    tiling = tiled(resources.threads, 0)
    # However few its rows, each task makes its own tables for its columns.
    width = sum(prod(box_shape(box)) for _, box in tiling.regions[0].columns)
    tables = formula.nbytes * width / matrix.shape[1]
    each = tables + min(_MOST_TERMS, 2 * formula.sums_bytes * width)
    if tiling.in_flight > 1 and each > tiling.room / 2:
        threads = int(np.clip(resources.memory / 3 // each, 1, tiling.in_flight))
        tiling = tiled(threads, (threads - 1) * each)
    return tiling, Work(formula, matrix.steps, tiling.room, tiling.in_flight)


def _sample_shape(load: Load, arrays: list[Any]) -> tuple[int, ...]:
    return tuple(arrays[0].shape[axis] for axis in load.parts[0].sample_axes)
