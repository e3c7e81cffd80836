"""The task graph of the user's own Dask arrays, made fit to be run again on every pass."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import ceil, inf, prod
from typing import Any
from uuid import uuid4

from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.typing import Key

from ppca_dask.engine import dask_internals as da
from ppca_dask.engine.adapters import with_our_reader
from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.derived import Derived
from ppca_dask.engine.recipes import Recipe, ancestors
from ppca_dask.engine.reductions import ROOM, chunk_keys, find_reductions, in_batches
from ppca_dask.storage.reader import Box

Graph = dict[Key, Any]

_MOST_REPEATS = 64
_INHERITED = ("retries", "priority")  # annotations that pass to the task which does the step


class SourceGraph:
    """The tasks that produce some arrays' chunks.

    A task that loads a box runs the steps behind it itself, so that nothing is read before its
    turn. Steps that too many boxes need are shared, and left to the scheduler.
    """

    def __init__(self, sources: Sequence[Derived], memory: float) -> None:
        arrays = [source.array for source in sources]
        graph = HighLevelGraph.merge(*(array.dask for array in arrays))
        self._graph = graph = da.with_sources(graph, with_our_reader)
        names = dict.fromkeys(name for array in arrays for name in find_reductions(array, memory))
        small = [key for name in names for key in chunk_keys(graph, name)]
        keys = [key for array in arrays for key in flatten(array.__dask_keys__())]
        layers = graph.layers
        notes = [note for layer in layers.values() for note in (layer.annotations or {}).items()]
        inherited = [note for note in notes if note[0] in _INHERITED and not callable(note[1])]
        self.annotations = dict(sorted(inherited))
        # Tasks that must run in certain places can be neither fused nor run by ours.
        placed = len(inherited) < len(notes)
        self._layer_of = {key: name for name in layers for key in layers[name]} if placed else {}
        self._tasks = da.as_tasks(graph if placed else da.optimize(graph, keys + small))
        self._known: Graph = {}
        """The reductions, as values or futures, once they are pinned."""

        nbytes = sum(max(prod(s.shape) * s.dtype.itemsize, s.origin.nbytes, 1) for s in sources)
        chunk = max(max(s.origin.chunk_bytes, s.chunk_entries * s.dtype.itemsize) for s in sources)
        # The further the data is from fitting in memory, the more it is worth reading again.
        self._repeats = 0 if placed else min(ceil(nbytes / (ROOM * memory)), _MOST_REPEATS)
        self._room = inf if self._repeats <= 1 else 2.01 * chunk
        self._batches = (
            in_batches(self._tasks, small, nbytes, chunk, ROOM * memory) if small else []
        )

    def pin(self, compute: Callable[[HighLevelGraph, list[Key]], Sequence[Any]]) -> int:
        """Compute the reductions, and keep them. Return how many times that read the source."""
        reads: Counter[Key] = Counter()
        for keys in self._batches:
            shared = Shared(self.annotations)
            names = self._share(shared, keys, {})
            reads.update(filter(self._is_read, ancestors(self._tasks, keys, self._known)))
            values = compute(shared.under({}), [names[key] for key in keys])
            self._known.update(zip(keys, values, strict=True))
            return_memory()
        passes = round(reads.total() / len(reads)) if reads else min(len(self._batches), 1)
        self._batches = []
        return passes

    def release(self) -> None:
        self._known.clear()

    def recipes(
        self, boxes: Sequence[tuple[Derived, Box]]
    ) -> tuple[list[tuple[Recipe, dict[Key, Key]]], "Shared"]:
        """For each box: how to compute it, and the shared key of each value that it needs."""
        shared = Shared(self.annotations)
        reductions: dict[Key, Key] = {}
        for batch in self._batches:
            # Each batch reads for itself, or Dask would hold every chunk for those that follow.
            names = self._share(shared, batch, reductions)
            reductions |= {key: names[key] for key in batch}
        tasks, grids = self._tasks, [source.chunks_in(box) for source, box in boxes]
        outside = {*reductions, *self._known}
        uses: Counter[Key] = Counter()
        wanted = [tuple(key for key, _ in chunks) for _, chunks in grids]
        # Chunks that were split to fit in memory must not wait there for their other pieces.
        for needed in dict.fromkeys(wanted) if self._repeats > 1 else wanted:
            for key in ancestors(tasks, needed, outside):
                uses[key] += 1
                if uses[key] > self._repeats or isinstance(tasks[key], DataNode):
                    outside.add(key)
        recipes, retries = [], self.annotations.get("retries", 0)
        for (counts, chunks), keys in zip(grids, map(set, wanted), strict=True):
            own = {key: tasks[key] for key in ancestors(tasks, keys, outside)}
            needs = keys.union(*(task.dependencies for task in own.values())) - own.keys()
            recipes.append((Recipe(own, counts, chunks, self._room, retries), needs))
        names = self._share(shared, set().union(*(needs for _, needs in recipes)), reductions)
        return [(recipe, {key: names[key] for key in needs}) for recipe, needs in recipes], shared

    def _share(self, shared: "Shared", keys: Iterable[Key], had: dict[Key, Key]) -> dict[Key, Key]:
        """Add what computes the keys, under new names: a cluster must serve no stale chunk."""
        token, names = uuid4().hex, dict(had)
        steps = ancestors(self._tasks, keys, had.keys() | self._known.keys())
        for key in {*keys, *steps}.union(
            *(self._tasks[k].dependencies for k in steps)
        ) - had.keys():
            if key not in self._tasks:
                names[key] = key  # A future that the user has persisted, which a result must hold.
                if key in self._graph:
                    shared.add(key, self._graph[key])
            elif isinstance(value := self._known.get(key), TaskRef):
                names[key] = value.key  # Not the future itself, which a traceback would keep.
            else:
                stem, *index = key if isinstance(key, tuple) else (key,)
                names[key] = (f"{stem}-{token}", *index) if index else f"{stem}-{token}"
                if key in self._known:
                    shared.add(names[key], DataNode(names[key], value))
        for key in steps:
            task, name = self._tasks[key], names[key]
            if isinstance(task, Alias):
                task = Alias(name, names[task.target])
            else:
                task = task.substitute({other: names[other] for other in task.dependencies}, name)
            notes = self._graph.layers[self._layer_of[key]].annotations if self._layer_of else None
            shared.add(
                name, task, {k: v(key) if callable(v) else v for k, v in (notes or {}).items()}
            )
        return names

    def _is_read(self, key: Key) -> bool:
        """Whether this is a task that waits for no other."""
        task, *inputs = (self._tasks.get(k) for k in (key, *self._tasks[key].dependencies))
        return isinstance(task, Task) and all(isinstance(node, DataNode | None) for node in inputs)


class Shared:
    """The tasks that a job leaves to the scheduler, in an order that has inputs first."""

    def __init__(self, annotations: dict[str, Any] | None = None) -> None:
        self.annotations = annotations or {}
        self.tasks: Graph = {}
        self._runs: list[tuple[Graph, dict[str, Any]]] = []

    def add(self, key: Key, task: Any, annotations: dict[str, Any] | None = None) -> None:
        annotations = self.annotations | (annotations or {})
        if not self._runs or self._runs[-1][1] != annotations:
            self._runs.append(({}, annotations))
        self.tasks[key] = self._runs[-1][0][key] = task

    def constants(self) -> Graph | None:
        """The values, if none needs computing."""
        if all(isinstance(node, DataNode) for node in self.tasks.values()):
            return {key: node(()) for key, node in self.tasks.items()}
        return None

    def chained(
        self,
        label: str,
        calls: Sequence[tuple[Any, Iterable[Key]]],
        combine: Callable[..., Any],
        start: Any,
    ) -> tuple[HighLevelGraph, Key]:
        """Calls on the shared keys, combined in a chain: a tree would hold several totals."""
        tasks: Graph = {("merge", -1): DataNode(("merge", -1), start)}
        for number, (call, keys) in enumerate(calls):
            key, total = (label, number), ("merge", number)
            tasks[key] = Task(key, call, *map(TaskRef, keys))
            tasks[total] = Task(total, combine, TaskRef(("merge", number - 1)), TaskRef(key))
        return self.under(tasks), total

    def under(self, tasks: Graph, name: str = "job") -> HighLevelGraph:
        """One graph of these and the job's own tasks, whose layer has the name."""
        runs = [*self._runs, (tasks, self.annotations)]
        names = [*(f"{name}-source-{number}" for number in range(len(self._runs))), name]
        layers = [MaterializedLayer(run, notes or None) for run, notes in runs]
        needs = {name: set(names[max(at - 1, 0) : at]) for at, name in enumerate(names)}
        return HighLevelGraph(dict(zip(names, layers, strict=True)), needs)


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
