"""The task graph of the user's own Dask arrays, made fit to be run again on every pass."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from math import prod
from typing import Any
from uuid import uuid4

import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.typing import Key

from ppca_dask.engine import dask_arrays as da
from ppca_dask.engine.adapters import with_our_reader

Graph = dict[Key, GraphNode]

_DEEPEST, _WIDEST = 4, 8  # beyond these a chunk's steps are worth running side by side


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

    def in_two_passes(self, array: da.Array) -> da.Array:
        """The array, with its chunks read once for the reductions and again after them."""
        first, second = uuid4().hex, uuid4().hex
        graph: Graph = {}
        self.add_tasks(graph, self.reductions, first)
        for key in self.reductions:
            self._tasks[key] = Alias(key, self.renamed(key, first))
        later: Graph = {}
        self.add_tasks(later, flatten(array.__dask_keys__()), second)
        # Whatever could start early waits at one gate: a scheduler would run it all, and hold it.
        gate = f"reductions-{second}"
        results = {self.renamed(key, second) for key in self.reductions} & later.keys()
        graph[gate] = Task(gate, _nothing, *map(TaskRef, results))
        at_hand = results | {key for key, task in later.items() if isinstance(task, DataNode)}
        for key, task in later.items():
            early = key not in at_hand and task.dependencies <= at_hand
            graph[key] = Task(key, _after, TaskRef(gate), task) if early else task
        return da.Array(graph, f"{array.name}-{second}", array.chunks, meta=array._meta)

    def renamed(self, key: Key, token: str) -> Key:
        """A key of its own for each run, so that a cluster never serves a stale chunk."""
        if key not in self._tasks:
            return key  # A future, which the user has persisted.
        return (f"{key[0]}-{token}", *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"

    def node(self, graph: Graph, key: Key, token: str, depth: int = 0) -> GraphNode | TaskRef:
        """What computes a chunk, to be nested in the task that uses it.

        Steps that serve this chunk alone are nested too, so a strip is one task however many
        chunks it has, and nothing is read before its turn. All else is added to the graph.
        """
        task = self._tasks.get(key)
        if (
            task is None
            or self._uses[key] > min(depth, 1)
            or depth > _DEEPEST
            or len(task.dependencies) > _WIDEST
        ):
            self.add_tasks(graph, [key], token)
            return TaskRef(self.renamed(key, token))
        inputs = {other: self.node(graph, other, token, depth + 1) for other in task.dependencies}
        if isinstance(task, Alias):
            return inputs[task.target]
        return task.substitute(
            {k: v.key if isinstance(v, TaskRef) else v for k, v in inputs.items()}
        )

    @cached_property
    def _uses(self) -> Counter[Key]:
        return Counter(key for task in self._tasks.values() for key in task.dependencies)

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


def add_tree(
    graph: Graph, keys: list[Key], combine: Callable[..., Any], fan_in: int, stem: tuple[Any, ...]
) -> Key:
    """Add a tree that combines the keys in order, and return its root."""
    level = 0
    while len(keys) > 1:
        groups = [keys[start : start + fan_in] for start in range(0, len(keys), fan_in)]
        keys = [(*stem, level, number) for number in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, combine, *map(TaskRef, group))
        level += 1
    return keys[0]


def streaming(array: da.Array, least_bytes: int) -> da.Array:
    """The same array, still lazy, fit to be consumed a few chunks at a time.

    One of fewer than `least_bytes` may as well be held whole.
    """
    graph = array.__dask_graph__()
    if not isinstance(graph, HighLevelGraph):
        return array
    if array.nbytes > least_bytes and _reductions(graph, array.nbytes / 4):
        return SourceGraph([array], np.inf).in_two_passes(array)
    return da.Array(_with_our_readers(graph), array.name, array.chunks, meta=array._meta)


def _nothing(*_: Any) -> None:
    return None


def _after(_: None, value: Any) -> Any:
    return value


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
