"""Run jobs on a `distributed` cluster. Chunks stay on the workers; only totals come back."""

import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt
from typing import Any
from uuid import uuid4

import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, as_completed

from ppca_dask.blocks.block import Block
from ppca_dask.engine.graphs import Graph, add_tree
from ppca_dask.engine.job import Job, Schedule, load_block, merge
from ppca_dask.engine.loading import Place, gather
from ppca_dask.engine.progress import Progress
from ppca_dask.engine.resources import running_workers, waiting_on_cluster
from ppca_dask.engine.threads import as_task, one_of

_INLINE_BYTES = 2e4  # parameters this small cost less to copy into each task than to fetch
_SCATTER_BYTES = 4e6  # smaller parameters go in the graph, where no worker's death loses them
_STRIPS_PER_GRAPH = 10_000  # bounds the size of a message, and the scheduler's memory
_EVENNESS = 0.8  # blocks do not spread quite evenly over the workers
_ATTEMPTS = 4
_TICKS = 50


@dataclass(frozen=True)
class _Parcel:
    """A value and its true size, by which Dask decides what to move and what to spill."""

    value: Any
    nbytes: int

    @classmethod
    def of(cls, value: Any) -> "_Parcel":
        buffers: list[pickle.PickleBuffer] = []
        header = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        return cls(value, len(header) + sum(memoryview(buffer).nbytes for buffer in buffers))

    def __sizeof__(self) -> int:
        return self.nbytes


class _ScatterFailed(Exception):
    """A worker left while it was being sent the parameters."""


class ClusterExecutor:
    """The cache is futures, so the scheduler recomputes whatever a dead worker held."""

    def __init__(self, client: Client, workers: int, progress: Progress) -> None:
        self._client, self._workers, self._progress = client, workers, progress
        self._cache: dict[int, Future] = {}
        self._block_bytes = 0.0
        """The largest cached block, as measured. Genotypes take far less than was planned."""

    def holds(self, index: int) -> bool:
        return index in self._cache

    def trim(self, limit: float) -> None:
        while len(self._cache) * (self._block_bytes or 1) > limit * self._workers:
            self._cache.popitem()[1].release()
        if not self._cache:
            self._block_bytes = 0

    def compute(
        self, graph: Graph | HighLevelGraph, keys: list[Key], in_flight: int = 0
    ) -> Sequence[Future]:
        """The workers decide how many of the user's own tasks run at once, and can spill."""
        return self._client.get(graph, keys, sync=False)

    def run(self, job: Job, schedule: Schedule) -> Any:
        parameters = _Parcel.of(job.parameters)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                with waiting_on_cluster():
                    total = self._attempt(job, schedule, parameters)
                break
            except (CancelledError, _ScatterFailed) as error:
                # Scattered data dies with its worker, and takes its tasks with it.
                scattered = parameters.nbytes >= _SCATTER_BYTES
                if not (scattered and attempts_left and self._client.status == "running"):
                    raise RuntimeError(
                        f"The cluster dropped the fit's {job.label!r} tasks: it was closed or "
                        "restarted, its workers keep dying, or the input was scattered to a "
                        "worker that has left. See the workers' logs, and then fit again."
                    ) from error
                self._cache = {i: f for i, f in self._cache.items() if not f.cancelled()}
        if self._cache:
            self._review_cache(schedule)
        return total

    def _attempt(self, job: Job, schedule: Schedule, parameters: _Parcel) -> Any:
        with ExitStack() as held:
            shared: Any = parameters
            if parameters.nbytes >= _SCATTER_BYTES:
                future = self._scatter(parameters)
                held.callback(future.release)
                shared = TaskRef(future.key)
            total = None
            for start in range(0, len(job.strips), _STRIPS_PER_GRAPH):
                part = replace(job, strips=job.strips[start : start + _STRIPS_PER_GRAPH])
                result = self._run_graph(part, schedule, shared)
                total = result if total is None else merge(total, result)
            return total

    def _scatter(self, parameters: _Parcel) -> Future:
        """Seed √w of the w workers, so that none has to serve more than √w of the others."""
        running_workers(self._client)
        key, workers = f"parameters-{uuid4().hex}", list(self._client.nthreads())
        seeds = workers[: isqrt(len(workers))]
        where = {"workers": seeds, "broadcast": True} if len(seeds) > 1 else {}
        try:
            return self._client.scatter({key: parameters}, **where)[key]
        except (OSError, KeyError) as error:  # The scheduler looks up a worker that has left.
            raise _ScatterFailed(error) from error

    def _run_graph(self, job: Job, schedule: Schedule, shared: Any) -> Any:
        token = uuid4().hex
        graph: Graph = {}
        if isinstance(shared, _Parcel) and shared.nbytes > _INLINE_BYTES:
            key = f"parameters-{token}"
            graph[key], shared = DataNode(key, shared), TaskRef(key)
        leaves, blocks = self._map(job, schedule, graph, shared, token)
        ticks = _ticks(graph, leaves, token) if self._progress.shown else {}
        fan_in = 2 if schedule.large_results else 8
        root = add_tree(graph, leaves, _merge_parcels, fan_in, (f"merge-{token}",))
        futures = self.compute(self._dealt(graph, blocks), [root, *ticks, *blocks.values()])
        awaited = futures[: 1 + len(ticks)]
        try:
            self._cache.update(zip(blocks, futures[len(awaited) :], strict=True))
            for done in as_completed(awaited, loop=self._client.loop) if ticks else ():
                if done.key == root:
                    break
                self._progress.advance(ticks.pop(done.key))
            total = futures[0].result().value
            self._progress.advance(sum(ticks.values()))
            return total
        finally:
            # Not left to the collector: a notebook keeps the last traceback, and so this frame.
            for future in awaited:
                future.release()

    def _map(
        self, job: Job, schedule: Schedule, graph: Graph, shared: Any, token: str
    ) -> tuple[list[Key], dict[int, Key]]:
        """Add a task for each strip. Return their keys, and those of the blocks to keep."""
        each = _EVENNESS * schedule.cache_bytes / (self._block_bytes or schedule.block_bytes)
        room = int(each + 1e-6) * self._workers  # A plan may allow for just so many.
        leaves: list[Key] = []
        blocks: dict[int, Key] = {}
        for index, strip in job.strips:
            key = (f"{job.label}-{token}", index)
            leaves.append(key)
            work = _Work(job.function, job.loader.place(strip), schedule.dtype, schedule.in_flight)
            if self.holds(index) and not job.raw:
                graph[key] = Task(key, work.apply, shared, TaskRef(self._cache[index].key))
                continue
            source = job.loader.arguments(strip, graph, token)
            # A task that reads for itself must wait for any free worker. Unmarked, it would
            # go to the one that holds the parameters.
            read = partial(Task, _data_producer=not any(isinstance(a, TaskRef) for a in source))
            if job.raw:
                graph[key] = read(key, work.apply_raw, *source)
            elif not schedule.single_pass and len(self._cache) + len(blocks) < room:
                blocks[index] = block = (f"cached-block-{token}", index)
                graph[block] = read(block, work.load, *source)
                graph[key] = Task(key, work.apply, shared, TaskRef(block))
            else:
                graph[key] = read(key, work.load_and_apply, shared, *source)
        return leaves, blocks

    def _dealt(self, graph: Graph, blocks: dict[int, Key]) -> Graph | HighLevelGraph:
        """Deal new blocks out evenly: every later pass waits for whoever holds the most.

        A block that is made from other tasks' results is best left beside them.
        """
        free = [(i, key) for i, key in blocks.items() if not graph[key].dependencies]
        if not free:
            return graph
        threads = self._client.nthreads()
        seats = [
            a for n in range(max(threads.values(), default=0)) for a in threads if n < threads[a]
        ]
        homes = {key: seats[index % len(seats)] for index, key in free if seats}
        wishes = {"workers": homes.get, "allow_other_workers": True}
        layers = {
            "blocks": MaterializedLayer({key: graph.pop(key) for key in homes}, annotations=wishes),
            "pass": MaterializedLayer(graph),
        }
        return HighLevelGraph(layers, {"blocks": set(), "pass": {"blocks"}})

    def _review_cache(self, schedule: Schedule) -> None:
        """Follow the workers as they come and go, and relieve any that holds too much."""
        futures = list(self._cache.values())
        sizes = self._client.nbytes([future.key for future in futures], summary=False)
        self._block_bytes = max(self._block_bytes, *sizes.values())
        self._workers = len(running_workers(self._client))
        self.trim(schedule.cache_bytes)
        if len(self._cache) == schedule.cut.count:
            return  # The limit is then the size of the data, and not what a worker has room for.
        holders = self._client.who_has(futures)
        held: Counter[str] = Counter()
        for index, future in list(self._cache.items()):
            for worker in holders.get(future.key, ())[:1]:
                held[worker] += sizes.get(future.key, 0)
                if held[worker] > schedule.cache_bytes:
                    self._cache.pop(index).release()


@dataclass(frozen=True)
class _Work:
    """What a worker does with one strip."""

    function: Callable[..., Any]
    place: Place
    dtype: np.dtype
    in_flight: int

    def load(self, *source: Any) -> Block:
        with one_of(self.in_flight), as_task():
            return load_block(self.place, self.dtype, *source)

    def apply(self, parameters: _Parcel, block: Block) -> _Parcel:
        with one_of(self.in_flight), as_task():
            return _Parcel.of(self.function(block, parameters.value))

    def load_and_apply(self, parameters: _Parcel, *source: Any) -> _Parcel:
        with one_of(self.in_flight), as_task():
            block = load_block(self.place, self.dtype, *source)
            return _Parcel.of(self.function(block, parameters.value))

    def apply_raw(self, *source: Any) -> _Parcel:
        with one_of(self.in_flight):
            return _Parcel.of(self.function(gather(*source), self.place))


def _merge_parcels(*parcels: _Parcel) -> _Parcel:
    return _Parcel.of(merge(*(parcel.value for parcel in parcels)))


def _ticks(graph: Graph, leaves: list[Key], token: str) -> dict[Key, int]:
    """Empty tasks that finish as the pass goes: waiting on the results would hold them."""
    step = -(-len(leaves) // _TICKS)
    ticks: dict[Key, int] = {}
    for start in range(0, len(leaves), step):
        key, counted = (f"progress-{token}", start), leaves[start : start + step]
        graph[key] = Task(key, _nothing, TaskRef(counted[-1]))
        ticks[key] = len(counted)
    return ticks


def _nothing(_: Any) -> None:
    return None
