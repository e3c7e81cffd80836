"""The task graph of the user's own Dask arrays, made fit to be run again on every pass."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from math import inf
from typing import Any
from uuid import uuid4

from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.typing import Key
from distributed.system import MEMORY_LIMIT

from ppca_dask.engine import dask_arrays as da
from ppca_dask.engine.adapters import with_our_reader
from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.reductions import (
    ancestors,
    chunk_keys,
    find_reductions,
    in_batches,
    largest_chunk,
)

Graph = dict[Key, GraphNode]

_DEEPEST, _WIDEST = 4, 8  # beyond these a chunk's steps are worth running side by side
_LAZY_ROOM = MEMORY_LIMIT / 8  # a lazy result has no memory_limit


class SourceGraph:
    """The tasks that produce some arrays' chunks."""

    def __init__(self, arrays: Sequence[da.Array], largest: float, room: float) -> None:
        """The reductions may come to `largest` bytes, and computing them may hold about `room`."""
        graphs = [array.__dask_graph__() for array in arrays]
        self.held: list[Any] = []
        self._batches: list[list[Key]] = []
        if not all(isinstance(graph, HighLevelGraph) for graph in graphs):
            self._tasks = convert_legacy_graph({k: v for g in graphs for k, v in g.items()})
            return
        graph = _with_our_readers(HighLevelGraph.merge(*graphs))
        layers = find_reductions(graph, max(array.nbytes for array in arrays), largest)
        small = [key for name in layers for key in chunk_keys(graph, name)]
        keys = [key for array in arrays for key in flatten(array.__dask_keys__())]
        self._tasks = convert_legacy_graph(dict(da.optimize(graph, keys + small)))
        if small:
            nbytes = sum(array.nbytes for array in arrays)
            self._batches = in_batches(self._tasks, small, nbytes, largest_chunk(graph), room)

    def pin(self, compute: Callable[[Graph, list[Key]], Sequence[Any]]) -> int:
        """Compute the reductions, and keep them as values or futures. Return the reads taken."""
        leaves: Counter[Key] = Counter()
        for keys in self._batches:
            graph: Graph = {}
            self.add_tasks(graph, keys, token := uuid4().hex)
            leaves.update(key for key in ancestors(self._tasks, keys) if self._is_read(key))
            values = list(compute(graph, [self.renamed(key, token) for key in keys]))
            self.held += values
            for key, value in zip(keys, values, strict=True):
                is_future = isinstance(value, TaskRef)
                self._tasks[key] = Alias(key, value.key) if is_future else DataNode(key, value)
            return_memory()
        return round(leaves.total() / len(leaves)) if leaves else min(len(self._batches), 1)

    def _is_read(self, key: Key) -> bool:
        """Whether this is a task that waits for no other."""
        task, *inputs = (self._tasks.get(k) for k in (key, *self._tasks[key].dependencies))
        return isinstance(task, Task) and all(isinstance(node, DataNode | None) for node in inputs)

    def in_two_passes(self, array: da.Array) -> da.Array:
        """The array, with its chunks read once for the reductions and again after them."""
        graph: Graph = {}
        for keys in self._batches:
            self.add_tasks(graph, keys, first := uuid4().hex)
            for key in keys:
                self._tasks[key] = Alias(key, self.renamed(key, first))
        second = uuid4().hex
        later: Graph = {}
        self.add_tasks(later, flatten(array.__dask_keys__()), second)
        # Whatever could start early waits at one gate: a scheduler would run it all, and hold it.
        gate = f"reductions-{second}"
        results = {self.renamed(key, second) for key in chain(*self._batches)} & later.keys()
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
    if array.nbytes > least_bytes and find_reductions(graph, array.nbytes, inf):
        return SourceGraph([array], inf, _LAZY_ROOM).in_two_passes(array)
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
