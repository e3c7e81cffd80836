"""The task graph of the user's own Dask arrays, made fit to be run again on every pass."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, GraphNode, TaskRef
from dask.typing import Key

from ppca_dask.engine.adapters import with_our_reader

Graph = dict[Key, GraphNode]


class SourceGraph:
    """The tasks that produce some arrays' chunks."""

    def __init__(self, arrays: Sequence[da.Array], spare_bytes: float) -> None:
        graphs = [array.__dask_graph__() for array in arrays]
        self.reductions: list[Key] = []
        """Small results, such as a climatology, that depend on many chunks and serve many.

        Left in the graph, they would hold every chunk in memory until they were complete.
        """
        self.held: list[Any] = []
        if not all(isinstance(graph, HighLevelGraph) for graph in graphs):
            self._tasks = convert_legacy_graph({k: v for g in graphs for k, v in g.items()})
            return
        graph = _with_our_readers(HighLevelGraph.merge(*graphs))
        largest = max(array.nbytes for array in arrays)
        self.reductions = _reductions(graph, min(spare_bytes, largest / 4))
        keys = [key for array in arrays for key in flatten(array.__dask_keys__())]
        self._tasks = convert_legacy_graph(dict(da.optimize(graph, keys + self.reductions)))

    def pin(self, compute: Callable[[Graph, list[Key]], Sequence[Any]], token: str) -> None:
        """Compute the reductions once, and keep them as values or as futures."""
        keys = self.reductions
        graph: Graph = {}
        self.add_tasks(graph, keys, token)
        self.held = list(compute(graph, [self.renamed(key, token) for key in keys]))
        for key, value in zip(keys, self.held, strict=True):
            is_future = isinstance(value, TaskRef)
            self._tasks[key] = Alias(key, value.key) if is_future else DataNode(key, value)

    def renamed(self, key: Key, token: str) -> Key:
        """A key of its own for each run, so that a cluster never serves a stale chunk."""
        if key not in self._tasks:
            return key  # A future, which the user has persisted.
        return (f"{key[0]}-{token}", *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"

    def add_tasks(self, graph: Graph, keys: Iterable[Key], token: str) -> None:
        """Add the tasks behind these keys to the graph, renamed."""
        waiting = list(keys)
        while waiting:
            key = waiting.pop()
            if key in self._tasks and (name := self.renamed(key, token)) not in graph:
                task = self._tasks[key]
                names = {other: self.renamed(other, token) for other in task.dependencies}
                if isinstance(task, Alias):
                    graph[name] = Alias(name, names[task.target])
                else:
                    graph[name] = task.substitute(names, key=name)
                waiting.extend(names)


def _with_our_readers(graph: HighLevelGraph) -> HighLevelGraph:
    layers = {
        name: MaterializedLayer({name: with_our_reader(layer[name])})
        if name.startswith("original-") and name in layer
        else layer
        for name, layer in graph.layers.items()
    }
    return HighLevelGraph(layers, graph.dependencies)


def _reductions(graph: HighLevelGraph, budget: float) -> list[Key]:
    """The keys of the small layers that come after a large layer and feed another."""
    sizes = {}
    for name, layer in graph.layers.items():
        if (about := layer.collection_annotations) and "shape" in about:
            sizes[name] = prod(about["shape"]) * np.dtype(about["dtype"]).itemsize
    large = {name for name, size in sizes.items() if not size <= budget}
    after_large: set[str] = set()
    waiting = list(large)
    while waiting:
        fresh = graph.dependents[waiting.pop()] - after_large
        after_large |= fresh
        waiting.extend(fresh)
    chosen = [
        name for name in after_large & (sizes.keys() - large) if graph.dependents[name] & large
    ]
    if sum(sizes[name] for name in chosen) > budget:
        return []
    return [
        key
        for name in sorted(chosen)
        for key in graph.layers[name].get_output_keys()
        if isinstance(key, tuple) and key[0] == name
    ]
