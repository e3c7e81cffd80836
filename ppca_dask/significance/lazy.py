"""The Dask graph of a regression: each chunk's sums, joined in the order of the samples."""

from functools import reduce
from math import prod
from typing import Any
from uuid import uuid4

import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from ppca_dask.engine import dask_internals as da
from ppca_dask.engine.matrix import is_dask
from ppca_dask.engine.stored import is_annotated
from ppca_dask.significance import runs
from ppca_dask.significance.red_noise import LEVELS

_FAN_IN = 4
_RUN, _CHUNK_BYTES = 256, 2**25  # short chunks are joined, or their sums would outweigh them


def regression(y: Any, x: Any) -> da.Array:
    """(3, q, features...), from (n, features...) and (n, q)."""
    y, q, flat = y if is_dask(y) else da.from_array(y, name=False), x.shape[1], np.empty((0, 0))
    run = min(_RUN, _CHUNK_BYTES // (8 * prod(y.chunksize[1:])))
    if y.chunksize[0] < run // 2:
        y = y.rechunk({0: run // y.chunksize[0] * y.chunksize[0]})
    if is_dask(x):
        x = x.rechunk(-1)
        design = x.map_blocks(runs.design_of, chunks=(len(x), q + 1), meta=flat)
        rows = design.rechunk({0: y.chunks[0]})
        # Every chunk of the field needs all the scores, and would be held until they are ready.
        y = y if is_annotated(y) else _after(y, rows)
    else:
        whole = runs.design_of(x)
        x, design = da.from_array(x, -1), da.from_array(whole, -1)
        rows = da.from_array(whole, (y.chunks[0], -1))
    table = design.map_blocks(runs.echoes_of, chunks=(q, len(LEVELS)), meta=flat)

    features, meta = (
        tuple(f"feature {axis}" for axis in range(1, y.ndim)),
        np.empty((0,) * (y.ndim + 1)),
    )
    sums = da.blockwise(
        _summarise,
        ("sample", "sum", *features),
        *(y, ("sample", *features), rows, ("sample", "column")),
        new_axes={"sum": runs.height(q)},
        adjust_chunks={"sample": 1},
        concatenate=True,
        meta=meta,
    )
    while len(sums) > 1:
        sums = sums.rechunk({0: _FAN_IN})
        sums = sums.map_blocks(
            _join, chunks=((1,) * sums.numblocks[0], *sums.chunks[1:]), meta=meta
        )
    return da.blockwise(
        runs.finish,
        ("result", "component", *features),
        *(sums[0], ("sum", *features), x, ("sample", "component"), table, ("component", "level")),
        new_axes={"result": 3},
        concatenate=True,
        meta=meta,
    )


def _after(array: da.Array, first: da.Array) -> da.Array:
    """The same values, from copies of their tasks that wait for another array."""
    name = f"after-{uuid4().hex}"
    gate, results = f"gate-{name}", list(flatten(array.__dask_keys__()))
    tasks = da.as_tasks(array.__dask_graph__())
    work = [key for key, task in tasks.items() if not isinstance(task, DataNode)]
    names: dict[Any, Any] = {key: (f"step-{name}", at) for at, key in enumerate(work)}
    names |= {key: (name, *key[1:]) for key in results}
    layer: dict[Any, Any] = {gate: Task(gate, _last, *map(TaskRef, flatten(first.__dask_keys__())))}
    for key, new in names.items():
        if key not in tasks or isinstance(tasks[key], DataNode):
            layer[new] = Task(new, _last, TaskRef(key))
        elif inputs := {other: names[other] for other in tasks[key].dependencies if other in names}:
            layer[new] = tasks[key].substitute(inputs, new)
        else:
            layer[new] = da.reading_task(new, _last, TaskRef(gate), tasks[key])
    sources: list[Any] = [array, first]
    graph = HighLevelGraph.from_collections(name, layer, sources)
    return da.Array(graph, name, array.chunks, meta=da.empty_block(array))


def _last(*values: Any) -> Any:
    return values[-1]


def _summarise(y: Any, design: np.ndarray) -> np.ndarray:
    return runs.summarise(y, design)[None]


def _join(sums: np.ndarray) -> np.ndarray:
    return reduce(runs.join, sums)[None]
