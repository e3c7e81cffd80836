"""Run jobs on this process's threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import dask.threaded
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from ppca_dask.blocks.block import Block
from ppca_dask.engine.graphs import Graph
from ppca_dask.engine.job import Job, Schedule, load_block, merge
from ppca_dask.engine.loading import Place, gather
from ppca_dask.engine.progress import Progress
from ppca_dask.engine.reductions import ancestors
from ppca_dask.engine.strips import Strip
from ppca_dask.engine.threads import blas_threads, share_limit

_MOST_REPEATS = 4


class LocalExecutor:
    """Strips that share no work go straight to a thread pool, with no scheduler."""

    def __init__(self, threads: int, progress: Progress) -> None:
        self._threads, self._progress = threads, progress
        self._cache: dict[int, Block] = {}
        self._cached_bytes = 0
        self._lock = threading.Lock()

    def holds(self, index: int) -> bool:
        return index in self._cache

    def trim(self, limit: float) -> None:
        while self._cache and self._cached_bytes > limit:
            self._cached_bytes -= self._cache.popitem()[1].__sizeof__()

    def compute(self, graph: Graph, keys: list[Key], in_flight: int) -> Sequence[Any]:
        with _pool(in_flight) as pool:
            return dask.threaded.get(graph, keys, pool=pool)

    def run(self, job: Job, schedule: Schedule) -> Any:
        graph: Graph = {}
        tasks = [self._task(job, schedule, *strip, graph) for strip in job.strips]
        in_flight = min(schedule.in_flight, len(tasks))
        with blas_threads(max(1, self._threads // in_flight)):
            calls: list[Callable[[], Any]] | None = None
            if all(isinstance(node, DataNode) for node in graph.values()):
                values = {key: node(()) for key, node in graph.items()}
                calls = [partial(task, values) for task in tasks]
            elif schedule.scarce:
                calls = _apart(graph, tasks)
            if calls is None:
                return self.compute(graph, [_add_chain(graph, tasks)], in_flight)[0]
            results = in_order(calls, in_flight, in_flight * (1 if schedule.large_results else 2))
            total = next(results)
            for result in results:
                total = merge(total, result, in_place=True)
                del result
            return total

    def _task(self, job: Job, schedule: Schedule, index: int, strip: Strip, graph: Graph) -> Task:
        cached = self.holds(index) and not job.raw
        arguments = [] if cached else job.loader.arguments(strip, graph, "local")
        call = partial(self._apply, job, schedule, index, job.loader.place(strip))
        return Task((job.label, index), call, *arguments)

    def _apply(self, job: Job, schedule: Schedule, index: int, place: Place, *source: Any) -> Any:
        if job.raw:
            result = job.function(gather(*source), place)
        else:
            block = self._cache.get(index) or self._load(schedule, index, place, source)
            result = job.function(block, job.parameters)
        self._progress.advance()
        return result

    def _load(self, schedule: Schedule, index: int, place: Place, source: Sequence[Any]) -> Block:
        block = load_block(place, schedule.dtype, *source)
        if not (schedule.single_pass and block.mask.complete):
            with self._lock:
                if self._cached_bytes + block.__sizeof__() <= schedule.cache_bytes:
                    self._cache[index] = block
                    self._cached_bytes += block.__sizeof__()
        return block


def in_order(calls: Iterable[Callable[[], Any]], threads: int, ahead: int) -> Iterator[Any]:
    """Run calls on threads and yield their results in order, holding at most `ahead` of them."""
    if threads == 1:
        yield from (call() for call in calls)
        return
    pool = _pool(threads)
    pending: deque[Future[Any]] = deque()
    try:
        for call in calls:
            pending.append(pool.submit(call))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "ppca-dask", initializer=share_limit)


def _apart(graph: Graph, tasks: list[Task]) -> list[Callable[[], Any]] | None:
    """Each task with its own copy of the steps it shares, unless that repeats too much.

    A chunk that two distant strips use would otherwise be held from the one to the other.
    """
    calls: list[Callable[[], Any]] = []
    allowed = _MOST_REPEATS * (len(graph) + len(tasks))
    for task in tasks:
        own = {task.key: task} | {key: graph[key] for key in ancestors(graph, task.dependencies)}
        if (allowed := allowed - len(own)) < 0:
            return None
        calls.append(partial(dask.get, own, task.key))
    return calls


def _add_chain(graph: Graph, tasks: list[Task]) -> Key:
    """Merge in a chain, which holds one running total where a tree would hold several."""
    graph.update({task.key: task for task in tasks})
    total = tasks[0].key
    for number, task in enumerate(tasks[1:]):
        key = ("merge", number)
        graph[key] = Task(key, merge, TaskRef(total), task.ref(), in_place=True)
        total = key
    return total
