"""Results for each entry that need the samples around their own, as well as whole rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, Protocol
from uuid import uuid4

import numpy as np

from ppca_dask.engine.loading import Load, Loader, unflatten
from ppca_dask.engine.matrix import COLUMNS, ROWS, TiledMatrix, float_type
from ppca_dask.engine.resources import Resources, return_memory
from ppca_dask.engine.strips import Region
from ppca_dask.engine.threads import as_task, blas_threads, in_order
from ppca_dask.engine.tile import Tile
from ppca_dask.storage.chunk_grid import box_shape, whole
from ppca_dask.storage.reader import Box


@dataclass(frozen=True)
class Span:
    """Boxes of the samples' axes: one that is read, and the part of it that gets results."""

    read: Box
    kept: Box


class Job(Protocol):
    def prepare(self, *survey: Tile) -> Any:
        """What every task shares. It is made once, when the first result is computed."""

    def fill(self, shared: Any, tile: Tile, span: Any) -> list[np.ndarray]:
        """For each output, an array of the kept samples × all the features."""


@dataclass(frozen=True)
class HaloMap:
    """The kept boxes must make a grid. The tiles are as they were read, before any step."""

    job: Job
    spans: Sequence[Span]
    survey: Sequence[Box]
    """The samples that the job prepares from."""
    outputs: int
    in_flight: int

    def over(self, matrix: TiledMatrix, resources: Resources) -> list[list[Any]]:
        """For each output, an array like each field. They are lazy if the matrix is."""
        columns = tuple(enumerate(whole(field.shape(COLUMNS)) for field in matrix.fields))
        boxes = [*self.survey, *(span.read for span in self.spans)]
        loader = Loader(matrix, resources.memory)
        loads, shared = loader.loads([Region(box, columns, 0) for box in boxes])
        survey, loads = loads[: len(self.survey)], loads[len(self.survey) :]
        if matrix.lazy:
            return self._lazily(matrix, survey, loads, shared)
        results = [
            [np.empty(field.data.shape, float_type(field.data.dtype)) for field in matrix.fields]
            for _ in range(self.outputs)
        ]

        def write(load: Load, span: Span) -> None:
            parts = iter(_fill(load, span, self.in_flight, self.job, prepared))
            for arrays in results:
                for array, field, (_, box) in zip(arrays, matrix.fields, columns, strict=True):
                    array[field.box(span.kept, box)] = next(parts)

        with blas_threads(1):
            prepared = _prepare(survey, self.job)
            calls = [partial(write, *pair) for pair in zip(loads, self.spans, strict=True)]
            list(in_order(calls, min(self.in_flight, len(calls)), len(calls)))
        return results

    def _lazily(
        self, matrix: TiledMatrix, survey: list[Load], loads: list[Load], shared: Any
    ) -> list[list[Any]]:
        from dask.task_spec import DataNode, Task, TaskRef

        from ppca_dask.engine.dask_internals import reading_task
        from ppca_dask.engine.graphs import Graph, Shared
        from ppca_dask.engine.lazy import assembled, entry_chunks

        token = uuid4().hex
        job, prepared = f"job-{token}", f"prepare-{token}"
        graph: Graph = {job: DataNode(job, self.job)}
        needs = [TaskRef(key) for load in survey for key in load.needs.values()]
        graph[prepared] = Task(prepared, partial(_prepare, survey), TaskRef(job), *needs)
        keys = [(f"fill-{token}", number) for number in range(len(loads))]
        for key, load, span in zip(keys, loads, self.spans, strict=True):
            inputs = map(TaskRef, (job, prepared, *load.needs.values()))
            graph[key] = reading_task(key, partial(_fill, load, span, self.in_flight), *inputs)
        tasks, fields = (shared or Shared()).under(graph, f"tiles-{token}"), matrix.fields

        def result(output: int, index: int) -> Any:
            field, place = fields[index], output * len(fields) + index
            boxes = (field.box(span.kept, whole(field.shape(COLUMNS))) for span in self.spans)
            pieces = [(box, key, place) for box, key in zip(boxes, keys, strict=True)]
            wanted = entry_chunks(field)
            # A chunk that is taller than a task would keep many tasks' results waiting.
            if wanted and prod(map(max, field.chunks(ROWS))) > prod(box_shape(self.spans[0].read)):
                mine = zip(*(span.kept for span in self.spans), strict=True)
                sizes = [
                    tuple({p.start: p.stop - p.start for p in parts}.values()) for parts in mine
                ]
                own = dict(zip(field.sample_axes, sizes, strict=True))
                wanted = tuple(own.get(axis, chunks) for axis, chunks in enumerate(wanted))
            return assembled(tasks, token, pieces, float_type(field.data.dtype), wanted)

        return [[result(output, i) for i in range(len(fields))] for output in range(self.outputs)]


def _prepare(survey: list[Load], job: Job, *given: Any) -> Any:
    values = iter(given)
    with as_task():
        prepared = job.prepare(*(load(*(next(values) for _ in load.needs)) for load in survey))
    return_memory()
    return prepared


def _fill(
    load: Load, span: Span, in_flight: int, job: Job, prepared: Any, *given: Any
) -> list[np.ndarray]:
    with as_task(in_flight):
        arrays = load.read(*given)
        shaped = []
        for result in job.fill(prepared, load.tile(arrays), span):
            start = 0
            for part, array in zip(load.parts, arrays, strict=True):
                sizes = dict(zip(part.sample_axes, box_shape(span.kept), strict=True))
                shape = tuple(sizes.get(axis, size) for axis, size in enumerate(array.shape))
                stop = start + prod(shape) // len(result)
                mine = result[:, start:stop].astype(float_type(array.dtype), copy=False)
                shaped.append(unflatten(mine, shape, part.sample_axes))
                start = stop
        return_memory()
        return shaped
