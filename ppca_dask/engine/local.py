"""Run jobs on this process's threads."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from ppca_dask.blocks.block import Block
from ppca_dask.engine.job import Job, merge
from ppca_dask.engine.loading import Load
from ppca_dask.engine.progress import Progress
from ppca_dask.engine.threads import blas_threads, in_order, thread_pool


class LocalExecutor:
    """Regions that share no work go straight to a thread pool, with no scheduler."""

    def __init__(self, threads: int, progress: Progress) -> None:
        self._threads, self._progress = threads, progress
        self._cache: dict[int, Block] = {}
        self._cached_bytes = 0
        self._lock = threading.Lock()

    def holds(self, index: int) -> bool:
        return index in self._cache

    def trim(self, limit: float) -> None:
        while self._cache and (self._cached_bytes > limit or not limit):
            self._cached_bytes -= self._cache.popitem()[1].__sizeof__()

    def compute(self, graph: Any, keys: list[Any], in_flight: int) -> Sequence[Any]:
        import dask.threaded

        with thread_pool(in_flight) as pool:
            return dask.threaded.get(dict(graph), keys, pool=pool)

    def run(self, job: Job, total: Any) -> Any:
        """The total, with the job's results merged into it."""
        unread = {i: region for i, region in job.regions if not (job.schedule and self.holds(i))}
        found, shared = job.loader.loads(list(unread.values()))
        loads = dict(zip(unread, found, strict=True))
        calls = [
            (
                partial(self._apply, job, i, loads.get(i)),
                loads[i].needs.values() if i in loads else (),
            )
            for i, _ in job.regions
        ]
        in_flight = min(job.in_flight, len(calls))
        with blas_threads(max(1, self._threads // in_flight)):
            given: Any = shared.constants() if shared else {}
            if shared and given is None:
                graph, root = shared.chained(job.label, calls, partial(merge, in_place=True), total)
                return self.compute(graph, [root], in_flight)[0]
            ready = [partial(call, *(given[key] for key in keys)) for call, keys in calls]
            results = in_order(ready, in_flight, in_flight * (1 if job.large_results else 2))
            for _ in ready:
                total = merge(total, next(results), in_place=True)
            return total

    def _apply(self, job: Job, index: int, load: Load | None, *given: Any) -> Any:
        block = self._cache[index] if load is None else job.prepare(load(*given))
        schedule = job.schedule
        if load and schedule and not (schedule.single_pass and block.mask.complete):
            with self._lock:
                if self._cached_bytes + block.__sizeof__() <= schedule.cache_bytes:
                    self._cache[index] = block
                    self._cached_bytes += block.__sizeof__()
        result = job.function_at(index)(block, job.parameters)
        self._progress.advance()
        return result
