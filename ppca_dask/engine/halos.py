"""Results for each entry that need the samples around their own, as well as whole rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, Protocol
from uuid import uuid4

import numpy as np

from ppca_dask.blocks.block import as_slice
from ppca_dask.engine.allocator import keeping_nothing, return_memory
from ppca_dask.engine.loading import Load, Loader, unflatten
from ppca_dask.engine.matrix import COLUMNS, TiledMatrix, float_type
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.strips import Region
from ppca_dask.engine.threads import as_task, blas_threads, in_order
from ppca_dask.engine.tile import Tile
from ppca_dask.storage.chunk_grid import box_shape, whole
from ppca_dask.storage.reader import Box


@dataclass(frozen=True)
class Span:
    """Boxes of the samples' axes: those that are read, and the parts of them that get results."""

    read: list[Box]
    kept: list[Box]


class Job(Protocol):
    def prepare(self, *survey: Tile) -> Any:
        """What every task shares. It is made once, when the first result is computed."""

    def fill(self, shared: Any, tile: Tile, span: Any) -> list[np.ndarray]:
        """For each output, an array of the kept samples, in order, × all the features."""


@dataclass(frozen=True)
class _Form:
    """What a task needs of a field, without its data."""

    shape: tuple[int, ...]
    sample_axes: tuple[int, ...]
    dtype: np.dtype
    columns: slice

    @property
    def samples(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.sample_axes)

    def shaped(self, values: np.ndarray, box: Box) -> np.ndarray:
        sizes = dict(zip(self.sample_axes, box_shape(box), strict=True))
        shape = tuple(sizes.get(axis, size) for axis, size in enumerate(self.shape))
        return unflatten(values.astype(self.dtype, copy=False), shape, self.sample_axes)


@dataclass(frozen=True)
class _Loads:
    """Of the boxes that make one tile."""

    loads: list[Load]
    fields: list[_Form]

    @property
    def keys(self) -> list[Any]:
        return [key for load in self.loads for key in load.needs.values()]

    def __call__(self, given: Iterator[Any]) -> Tile:
        tiles = [load(*(next(given) for _ in load.needs)) for load in self.loads]
        if len(tiles) == 1:
            return tiles[0]
        rows, first = np.unique(np.concatenate([tile.rows for tile in tiles]), return_index=True)
        return Tile(np.concatenate([tile.dense() for tile in tiles])[first], rows, tiles[0].columns)


@dataclass(frozen=True)
class HaloMap:
    """The kept boxes must make a grid. The tiles are as they were read, before any step."""

    job: Job
    spans: Sequence[Span]
    survey: Sequence[list[Box]]
    """The samples that the job prepares from."""
    outputs: int
    in_flight: int

    def over(self, matrix: TiledMatrix, resources: Resources) -> list[list[Any]]:
        """For each output, an array like each field. They are lazy if the matrix is."""
        columns = tuple(enumerate(whole(field.shape(COLUMNS)) for field in matrix.fields))
        groups = [*self.survey, *(span.read for span in self.spans)]
        regions = [Region(box, columns, 0) for boxes in groups for box in boxes]
        found, shared = Loader(matrix, resources.memory).loads(regions)
        each = iter(found)
        ends = pairwise(accumulate((field.width for field in matrix.fields), initial=0))
        forms = [
            _Form(field.data.shape, field.sample_axes, float_type(field.data.dtype), slice(*mine))
            for field, mine in zip(matrix.fields, ends, strict=True)
        ]
        loads = [_Loads([next(each) for _ in boxes], forms) for boxes in groups]
        survey, loads = loads[: len(self.survey)], loads[len(self.survey) :]
        if matrix.lazy:
            tight = self.in_flight < resources.threads and not resources.client
            return self._lazily(matrix, survey, loads, shared, _fill_frugally if tight else _fill)
        results = [
            [np.empty(field.data.shape, float_type(field.data.dtype)) for field in matrix.fields]
            for _ in range(self.outputs)
        ]

        def write(load: _Loads, span: Span) -> None:
            parts = iter(_fill(load, span, self.in_flight, self.job, prepared))
            for arrays, (index, box), kept in product(results, columns, span.kept):
                arrays[index][matrix.fields[index].box(kept, box)] = next(parts)

        with blas_threads(1):
            prepared = _prepare(survey, self.job)
            calls = [partial(write, *pair) for pair in zip(loads, self.spans, strict=True)]
            list(in_order(calls, min(self.in_flight, len(calls)), len(calls)))
        return results

    def _lazily(
        self, matrix: TiledMatrix, survey: list[_Loads], loads: list[_Loads], shared: Any, fill: Any
    ) -> list[list[Any]]:
        from dask.task_spec import DataNode, Task, TaskRef

        from ppca_dask.engine.dask_internals import reading_task
        from ppca_dask.engine.graphs import Graph, Shared
        from ppca_dask.engine.lazy import assembled, entry_chunks

        token = uuid4().hex
        job, prepared = f"job-{token}", f"prepare-{token}"
        graph: Graph = {job: DataNode(job, self.job)}
        needs = [TaskRef(key) for load in survey for key in load.keys]
        graph[prepared] = Task(prepared, partial(_prepare, survey), TaskRef(job), *needs)
        keys = [(f"fill-{token}", number) for number in range(len(loads))]
        for key, load, span in zip(keys, loads, self.spans, strict=True):
            inputs = map(TaskRef, (job, prepared, *load.keys))
            graph[key] = reading_task(key, partial(fill, load, span, self.in_flight), *inputs)
        tasks, fields = (shared or Shared()).under(graph, f"tiles-{token}"), matrix.fields

        def result(output: int, index: int) -> Any:
            field, place = fields[index], output * len(fields) + index
            pieces = [
                (field.box(box, whole(field.shape(COLUMNS))), key, place * len(span.kept) + number)
                for span, key in zip(self.spans, keys, strict=True)
                for number, box in enumerate(span.kept)
            ]
            return assembled(
                tasks, token, pieces, float_type(field.data.dtype), entry_chunks(field)
            )

        return [[result(output, i) for i in range(len(fields))] for output in range(self.outputs)]


def _prepare(survey: list[_Loads], job: Job, *given: Any) -> Any:
    values = iter(given)
    with as_task():
        prepared = job.prepare(*(load(values) for load in survey))
    return_memory()
    return prepared


def _fill(
    load: _Loads, span: Span, in_flight: int, job: Job, prepared: Any, *given: Any
) -> list[np.ndarray]:
    """For each output, field and kept box: an array in the field's own shape."""
    with as_task(in_flight):
        results = job.fill(prepared, load(iter(given)), span)
        shaped = []
        for result, field in product(results, load.fields):
            rows = [box_rows(box, field.samples) for box in span.kept]
            every = np.sort(np.concatenate(rows))
            for box, mine in zip(span.kept, rows, strict=True):
                part = result[as_slice(np.searchsorted(every, mine)), field.columns]
                shaped.append(field.shaped(part, box))
        return_memory()
        return shaped


def _fill_frugally(*given: Any) -> list[np.ndarray]:
    with keeping_nothing():
        return _fill(*given)


def box_rows(box: Box, shape: tuple[int, ...]) -> np.ndarray:
    return np.ravel_multi_index(tuple(np.mgrid[box]), shape).ravel()
