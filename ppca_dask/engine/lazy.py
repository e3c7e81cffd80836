"""The Dask graph of a map over rows, for a matrix that is lazy."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add, getitem
from typing import Any
from uuid import uuid4

import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from ppca_dask.engine import dask_internals as da
from ppca_dask.engine.allocator import keeping_nothing
from ppca_dask.engine.graphs import Graph, Shared, add_tree
from ppca_dask.engine.loading import Loader
from ppca_dask.engine.matrix import ROWS, Field, TiledMatrix, float_type
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.rowmap import Formula, Work, empty_results, plan_work
from ppca_dask.engine.stored import is_annotated
from ppca_dask.engine.threads import as_task
from ppca_dask.storage.chunk_grid import box_shape, grow_chunk, regular_chunks, whole
from ppca_dask.storage.reader import Box, Chunks

_SMALL_BYTES = 2**20

_Piece = tuple[Box, Key, int]
"""Part of a result: where it goes, the task that makes it, and its place in that task's list."""


class _Annotated(da.Array):
    """Dask's own optimisation of an array would drop its annotations."""

    @staticmethod
    def __dask_optimize__(graph: Any, keys: Any, **_: Any) -> Any:
        return graph

    def __getitem__(self, key: Any) -> da.Array:
        return _keeping_annotations(super().__getitem__(key))


def _keeping_annotations(array: da.Array) -> da.Array:
    if not is_annotated(array):
        return array
    return _Annotated(array.dask, array.name, array.chunks, meta=da.empty_block(array))


def map_lazily(matrix: TiledMatrix, resources: Resources, formula: Formula) -> list[da.Array]:
    fields, token = matrix.fields, uuid4().hex
    if not matrix.shape[0]:
        return [da.from_array(result) for result in empty_results(matrix, formula)]
    if not (known := matrix.sizes_known):
        matrix = replace(matrix, fields=(replace(fields[0], data=fields[0].data.nominal()),))
    tiling, work = plan_work(matrix, resources, formula, join=known)
    loader = Loader(matrix, resources.memory, matrix.packed)
    # Where rows are cut, the fills have loads of their own, so that no chunk waits for them.
    loads, shared = loader.loads(
        tiling.regions * (1 if tiling.whole_rows or not formula.fill else 2)
    )
    graph: Graph = {(parameters := f"parameters-{token}"): DataNode(parameters, work)}
    # Where memory has shaped the plan, it has no room for what is freed. Workers see to their own.
    tight = (tiling.rereads > 1 or tiling.in_flight < resources.threads) and not resources.client

    def add_task(key: Key, method: Any, number: int, *inputs: Key) -> Key:
        needs = map(TaskRef, (*inputs, *loads[number].needs.values()))
        call = partial(_run_frugally if tight else _run, method, loads[number])
        graph[key] = da.reading_task(key, call, TaskRef(parameters), *needs)
        return key

    regions = list(enumerate(tiling.regions))
    if tiling.whole_rows:
        done = [(r, add_task((f"rows-{token}", i), Work.whole, i)) for i, r in regions]
    else:
        by_rows = defaultdict(list)
        for i, region in regions:
            by_rows[tuple(part.start for part in region.rows)].append((i, region))
        done = []
        for number, row in enumerate(by_rows.values()):
            leaves = [add_task((f"sum-tile-{token}", i), Work.sums, i) for i, _ in row]
            total = add_tree(graph, leaves, _add_sums, 2, (f"row-sums-{token}", number))
            finished = (f"finish-{token}", number)
            graph[finished] = Task(finished, _finish, TaskRef(parameters), TaskRef(total))
            for i, region in row if formula.fill else ():
                key = add_task((f"fill-tile-{token}", i), Work.fill, len(regions) + i, finished)
                done.append((region, key))
            done += [] if formula.fill else [(row[0][1], finished)]
    tasks = (shared or Shared()).under(graph, f"tiles-{token}")

    if not formula.fill:
        pieces = [((*region.rows, *whole(formula.shape)), key, 0) for region, key in done]
        chunks = (*_sample_chunks(fields), *zip(formula.shape, strict=False))
        return [assembled(tasks, token, pieces, np.dtype(np.float64), chunks)]
    results = []
    for output in range(formula.outputs):
        for index, field in enumerate(fields):
            pieces = [
                (field.box(region.rows, part), key, output * len(region.columns) + place)
                for region, key in done
                for place, (which, part) in enumerate(region.columns)
                if which == index
            ]
            dtype = float_type(field.data.dtype)
            wanted = entry_chunks(field)
            if tiling.rereads > 1:  # A chunk of many tiles would keep them all waiting.
                tile = np.max([box_shape(box) for box, _, _ in pieces], axis=0).tolist()
                wanted = regular_chunks(field.data.shape, tile)
            results.append(assembled(tasks, token, pieces, dtype, wanted))
    return results


def _run(method: Callable[..., Any], load: Any, work: Work, *given: Any) -> Any:
    with as_task(work.in_flight):
        return method(work, load, *given)


def _run_frugally(method: Callable[..., Any], load: Any, work: Work, *given: Any) -> Any:
    with as_task(work.in_flight), keeping_nothing():
        return method(work, load, *given)


def _finish(work: Work, total: Any) -> Any:
    with as_task(work.in_flight):
        return work.finish(total)


def _add_sums(*parts: tuple[Any, Any]) -> tuple[Any, Any]:
    return reduce(add, (sums for sums, _ in parts)), parts[0][1]


def assembled(
    tasks: HighLevelGraph,
    token: str,
    pieces: Sequence[_Piece],
    dtype: np.dtype,
    wanted: Chunks | None,
) -> da.Array:
    """An array of the pieces, in the chunks that are wanted. Their sizes may be unknown."""
    name = f"result-{uuid4().hex}"
    axes = [
        sorted({(part.start, part.stop) for part in parts})
        for parts in zip(*(box for box, _, _ in pieces), strict=True)
    ]
    numbers = [{start: number for number, (start, _) in enumerate(axis)} for axis in axes]
    layer = {}
    for box, task, place in pieces:
        key = (name, *(number[part.start] for number, part in zip(numbers, box, strict=True)))
        layer[key] = Task(key, getitem, TaskRef(task), place)
    chunks = [tuple(stop - start for start, stop in axis) for axis in axes]
    unknown = [axis for axis, sizes in enumerate(wanted or ()) if np.isnan(sizes).any()]
    for axis in unknown:
        chunks[axis] = (np.nan,) * len(chunks[axis])
    layers = {**tasks.layers, name: MaterializedLayer(layer)}
    graph = HighLevelGraph(layers, {**tasks.dependencies, name: {f"tiles-{token}"}})
    array = da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
    if wanted and not unknown:
        array = array.rechunk(tuple(map(_no_longer, wanted, chunks)), method="tasks")
    return _keeping_annotations(array)


def _no_longer(wanted: tuple[int, ...], pieces: tuple[int, ...]) -> tuple[int, ...]:
    """A chunk that was split to fit in memory must not be put together again."""
    return wanted if max(wanted) <= max(pieces) else regular_chunks([sum(pieces)], [max(pieces)])[0]


def entry_chunks(field: Field) -> Chunks | None:
    """The input's own. A reader's are evened out, since Zarr can store no others."""
    if not field.lazy or field.in_graph:
        return field.data.chunks if field.lazy else None
    return regular_chunks(field.data.shape, tuple(map(max, field.data.chunks)))


def _sample_chunks(fields: Sequence[Field]) -> Chunks:
    """Those of the input's samples, joined where its chunks are small."""
    field = next(field for field in fields if field.lazy)
    chunks = tuple((entry_chunks(field) or ())[axis] for axis in field.sample_axes)
    chunk_bytes = field.data.chunk_entries * field.item
    if chunk_bytes >= _SMALL_BYTES or np.isnan(field.data.shape).any():
        return chunks
    shape, unit = field.shape(ROWS), tuple(map(max, chunks))
    return regular_chunks(shape, grow_chunk(unit, shape, int(field.width * field.item)))
