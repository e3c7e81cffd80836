"""Every use of a name, or a habit, that Dask does not promise to keep.

With query planning on, `dask.array` hands out expression arrays, whose keys change as they are
optimised. They are converted on the way in, and everything here is built from classic ones.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.array.blockwise import blockwise
from dask.array.core import Array, from_array, normalize_chunks
from dask.array.optimization import optimize
from dask.array.random import default_rng
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import GraphNode, Task, TaskRef
from dask.typing import Key

__all__ = ["Array", "blockwise", "default_rng", "from_array", "normalize_chunks", "optimize"]

_PLAIN_READS = ("from-zarr", "open_dataset")
_ORIGINAL = "original-"  # the layer that holds the object which `from_array` was given


class LayerSize(NamedTuple):
    nbytes: float
    chunk_bytes: float


def classic(array: Any) -> Array:
    if isinstance(array, Array):
        return array
    name = next(flatten(array.__dask_keys__()))[0]
    return Array(dict(array.__dask_graph__()), name, array.chunks, meta=empty_block(array))


def empty_block(array: Any) -> Any:
    """An example of the array's blocks, which shows their type."""
    return array._meta


def as_tasks(graph: Mapping[Key, Any]) -> dict[Key, GraphNode]:
    """The graph's tasks, whichever way they were written. Futures are left out."""
    return convert_legacy_graph(dict(graph))


def reading_task(key: Key, function: Callable[..., Any], *arguments: Any) -> Task:
    """A task that waits for any free worker, and does not go to the one with its parameters."""
    return Task(key, function, *arguments, _data_producer=True)


def layer_sizes(graph: HighLevelGraph) -> dict[str, LayerSize]:
    """The size of the array that each layer makes, where Dask has noted it."""
    sizes = {}
    for name, layer in graph.layers.items():
        if (about := layer.collection_annotations) and "shape" in about:
            item = np.dtype(about["dtype"]).itemsize
            sizes[name] = LayerSize(prod(about["shape"]) * item, prod(about["chunksize"]) * item)
    return sizes


def holds_values(graph: HighLevelGraph, name: str) -> bool:
    """Whether a layer's chunks are in memory already, here or on a cluster."""
    layer = graph.layers[name]
    first = next(iter(layer.values()), None) if isinstance(layer, MaterializedLayer) else None
    return isinstance(first, np.ndarray | TaskRef)


def source_of(array: Array) -> Any:
    """What another library's array reads, if it does nothing else. Otherwise None."""
    graph, name = array.dask, f"{_ORIGINAL}{array.name}"
    if not array.name.startswith(_PLAIN_READS) or set(graph.layers) != {array.name, name}:
        return None
    source = graph.layers[name][name]
    return source if getattr(source, "shape", None) == array.shape else None


def with_sources(graph: HighLevelGraph, change: Callable[[Any], Any]) -> HighLevelGraph:
    """The graph, with `change` applied to each object that it reads from."""
    layers = {
        name: MaterializedLayer({name: change(layer[name])}, layer.annotations)
        if name.startswith(_ORIGINAL) and name in layer
        else layer
        for name, layer in graph.layers.items()
    }
    return HighLevelGraph(layers, graph.dependencies)


def inside_a_task() -> bool:
    from distributed.utils import thread_state

    return bool(getattr(thread_state, "key", None))
