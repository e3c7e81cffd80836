"""Run jobs on a `distributed` cluster. Chunks stay on the workers; only totals come back."""

import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import isqrt
from typing import Any
from uuid import uuid4

from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, as_completed

from ppca_dask.engine.dask_internals import reading_task
from ppca_dask.engine.graphs import Graph, Shared, add_tree
from ppca_dask.engine.job import EVENNESS, Job, Schedule, merge, nothing
from ppca_dask.engine.loading import Load
from ppca_dask.engine.progress import Progress
from ppca_dask.engine.resources import running_workers, waiting_on_cluster
from ppca_dask.engine.threads import as_task

_INLINE_BYTES = 2e4  # parameters this small cost less to copy into each task than to fetch
_SCATTER_BYTES = 4e6  # smaller parameters go in the graph, where no worker's death loses them
_REGIONS_PER_GRAPH = 10_000  # bounds the size of a message, and the scheduler's memory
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

    def compute(self, graph: Any, keys: list[Key], in_flight: int = 0) -> Sequence[Future]:
        """The workers decide how many of the user's own tasks run at once, and can spill."""
        return self._client.get(graph, keys, sync=False)

    def run(self, job: Job, total: Any) -> Any:
        """The total, with the job's results merged into it."""
        parcels = _Parcel.of(job.parameters), _Parcel.of(job.prepare)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                with waiting_on_cluster():
                    total = merge(total, self._attempt(job, parcels))
                break
            except (CancelledError, _ScatterFailed) as error:
                # Scattered data dies with its worker, and takes its tasks with it.
                scattered = any(parcel.nbytes >= _SCATTER_BYTES for parcel in parcels)
                if not (scattered and attempts_left and self._client.status == "running"):
                    raise RuntimeError(
                        f"The cluster dropped the fit's {job.label!r} tasks: it was closed or "
                        "restarted, its workers keep dying, or the input was scattered to a "
                        "worker that has left. See the workers' logs, and then fit again."
                    ) from error
                self._cache = {i: f for i, f in self._cache.items() if not f.cancelled()}
        if self._cache and job.schedule:
            self._review_cache(job.schedule)
        return total

    def _attempt(self, job: Job, parcels: tuple[_Parcel, _Parcel]) -> Any:
        with ExitStack() as held:
            cached = job.schedule and all(self.holds(index) for index, _ in job.regions)
            sent: list[Any] = list(parcels[: 1 if cached else 2])
            for at, parcel in enumerate(sent):
                if parcel.nbytes >= _SCATTER_BYTES:
                    future = self._scatter(parcel)
                    held.callback(future.release)
                    sent[at] = TaskRef(future.key)
            total = None
            for start in range(0, len(job.regions), _REGIONS_PER_GRAPH):
                part = replace(job, regions=job.regions[start : start + _REGIONS_PER_GRAPH])
                total = merge(total, self._run_graph(part, list(sent)))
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

    def _run_graph(self, job: Job, sent: list[Any]) -> Any:
        token = uuid4().hex
        graph: Graph = {}
        for at, parcel in enumerate(sent):
            if isinstance(parcel, _Parcel) and parcel.nbytes > _INLINE_BYTES:
                key = (f"parameters-{token}", at)
                graph[key], sent[at] = DataNode(key, parcel), TaskRef(key)
        leaves, blocks, shared = self._map(job, graph, sent, token)
        ticks = _ticks(graph, leaves, token) if self._progress.shown else {}
        root = add_tree(
            graph, leaves, _merge_parcels, 2 if job.large_results else 8, (f"merge-{token}",)
        )
        self._deal(graph, blocks, shared)
        futures = self.compute(shared.under(graph), [root, *ticks, *blocks.values()])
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
        self, job: Job, graph: Graph, sent: list[Any], token: str
    ) -> tuple[list[Key], dict[int, Key], Shared]:
        """Add a task for each region. Return their keys, and those of the blocks to keep."""
        schedule, room = job.schedule, 0
        if schedule and not schedule.single_pass:
            each = EVENNESS * schedule.cache_bytes / (self._block_bytes or schedule.block_bytes)
            room = int(each + 1e-6) * self._workers  # A plan may allow for just so many.
        unread = {i: region for i, region in job.regions if not (schedule and self.holds(i))}
        found, shared = job.loader.loads(list(unread.values()))
        loads, (parameters, *prepare) = dict(zip(unread, found, strict=True)), sent
        leaves: list[Key] = []
        blocks: dict[int, Key] = {}
        for index, _ in job.regions:
            leaves.append(key := (f"{job.label}-{token}", index))
            work = _Work(job.function_at(index), loads.get(index), job.in_flight)
            if work.read is None:
                graph[key] = Task(key, work.apply, parameters, TaskRef(self._cache[index].key))
                continue
            source = [*prepare, *map(TaskRef, work.read.needs.values())]
            task = Task if work.read.needs else reading_task
            if len(self._cache) + len(blocks) < room:
                blocks[index] = block = (f"cached-block-{token}", index)
                graph[block] = task(block, work.load, *source)
                graph[key] = Task(key, replace(work, read=None).apply, parameters, TaskRef(block))
            else:
                graph[key] = task(key, work.load_and_apply, parameters, *source)
        return leaves, blocks, shared or Shared()

    def _deal(self, graph: Graph, blocks: dict[int, Key], shared: Shared) -> None:
        """Deal new blocks out evenly: every later pass waits for whoever holds the most.

        A block that is made from other tasks' results is best left beside them.
        """
        threads = self._client.nthreads() if blocks and not shared.tasks else {}
        seats = [
            a for n in range(max(threads.values(), default=0)) for a in threads if n < threads[a]
        ]
        for number, seat in enumerate(seats):
            for key in (key for index, key in blocks.items() if index % len(seats) == number):
                shared.add(key, graph.pop(key), {"workers": [seat], "allow_other_workers": True})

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
    """What a worker does with one region."""

    function: Callable[..., Any]
    read: Load | None
    in_flight: int

    def load(self, prepare: _Parcel, *given: Any) -> Any:
        assert self.read
        with as_task(self.in_flight):
            return prepare.value(self.read(*given))

    def apply(self, parameters: _Parcel, block: Any) -> _Parcel:
        with as_task(self.in_flight):
            return _Parcel.of(self.function(block, parameters.value))

    def load_and_apply(self, parameters: _Parcel, prepare: _Parcel, *given: Any) -> _Parcel:
        assert self.read
        with as_task(self.in_flight):
            block = prepare.value(self.read(*given))
            return _Parcel.of(self.function(block, parameters.value))


def _merge_parcels(*parcels: _Parcel) -> _Parcel:
    return _Parcel.of(merge(*(parcel.value for parcel in parcels)))


def _ticks(graph: Graph, leaves: list[Key], token: str) -> dict[Key, int]:
    """Empty tasks that finish as the pass goes: waiting on the results would hold them."""
    step = -(-len(leaves) // _TICKS)
    ticks: dict[Key, int] = {}
    for start in range(0, len(leaves), step):
        key, counted = (f"progress-{token}", start), leaves[start : start + step]
        graph[key] = Task(key, nothing, TaskRef(counted[-1]))
        ticks[key] = len(counted)
    return ticks
