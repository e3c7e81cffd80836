"""Run jobs on a `distributed` cluster. Chunks stay on the workers; only totals come back."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, as_completed

from ppca_dask.blocks.block import Block
from ppca_dask.engine.graphs import Graph
from ppca_dask.engine.job import Job, Schedule, load_block, merge
from ppca_dask.engine.loading import Place, gather
from ppca_dask.engine.progress import Progress
from ppca_dask.engine.threads import blas_threads, one_of

_SCATTER_BYTES = 4e6  # smaller parameters go in the graph, where no worker's death loses them
_ATTEMPTS = 4
_TICKS = 50


@dataclass(frozen=True)
class _Parameters:
    """Keeps `scatter` from taking a tuple or a list for several things."""

    value: Any
    nbytes: int

    def __sizeof__(self) -> int:
        return self.nbytes


class ClusterExecutor:
    """The cache is futures, so the scheduler recomputes whatever a dead worker held."""

    def __init__(self, client: Client, workers: int, progress: Progress) -> None:
        self._client, self._workers, self._progress = client, workers, progress
        self._cache: dict[int, Future] = {}
        self._block_bytes = 1.0

    def holds(self, index: int) -> bool:
        return index in self._cache

    def _capacity(self, limit: float) -> int:
        # Blocks do not spread quite evenly.
        return int(0.8 * limit // self._block_bytes) * self._workers

    def trim(self, limit: float) -> None:
        while len(self._cache) > self._capacity(limit):
            self._cache.popitem()[1].release()

    def compute(self, graph: Graph, keys: list[Key]) -> Sequence[Future]:
        return self._client.get(graph, keys, sync=False)

    def run(self, job: Job, schedule: Schedule) -> Any:
        self._block_bytes = schedule.block_bytes
        parameters = _Parameters(job.parameters, _pickled_size(job.parameters))
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._attempt(job, schedule, parameters)
            except CancelledError:
                # Scattered data dies with its worker, and takes its tasks with it.
                if parameters.nbytes < _SCATTER_BYTES or self._client.status != "running":
                    raise
                self._cache = {i: f for i, f in self._cache.items() if not f.cancelled()}
        return self._attempt(job, schedule, parameters)

    def _attempt(self, job: Job, schedule: Schedule, parameters: _Parameters) -> Any:
        token = uuid4().hex
        graph: Graph = {}
        futures: list[Future] = []
        try:
            shared: Key = f"parameters-{token}"
            if parameters.nbytes < _SCATTER_BYTES:
                graph[shared] = DataNode(shared, parameters)
            else:
                futures.append(self._client.scatter(parameters, hash=False))
                shared = futures[0].key
            leaves, blocks = self._map(job, schedule, graph, TaskRef(shared), token)
            ticks = _ticks(graph, leaves, token) if self._progress.shown else {}
            root = _tree(graph, leaves, 2 if schedule.large_results else 8, token)
            total, *rest = self.compute(graph, [root, *ticks, *blocks.values()])
            self._cache.update(zip(blocks, rest[len(ticks) :], strict=True))
            futures += [total, *rest[: len(ticks)]]
            for tick in as_completed(rest[: len(ticks)], loop=self._client.loop) if ticks else ():
                tick.result()
                self._progress.advance(ticks[tick.key])
            return total.result()
        finally:
            for future in futures:
                future.release()

    def _map(
        self, job: Job, schedule: Schedule, graph: Graph, shared: TaskRef, token: str
    ) -> tuple[list[Key], dict[int, Key]]:
        """Add a task for each strip. Return their keys, and those of the blocks to keep."""
        room = 0 if schedule.single_pass else self._capacity(schedule.cache_bytes)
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
            if job.raw:
                graph[key] = Task(key, work.apply_raw, *source)
            elif len(self._cache) + len(blocks) < room:
                blocks[index] = block = (f"cached-block-{token}", index)
                graph[block] = Task(block, work.load, *source)
                graph[key] = Task(key, work.apply, shared, TaskRef(block))
            else:
                graph[key] = Task(key, work.load_and_apply, shared, *source)
        return leaves, blocks


@dataclass(frozen=True)
class _Work:
    """What a worker does with one strip."""

    function: Callable[..., Any]
    place: Place
    dtype: np.dtype
    in_flight: int

    def load(self, *source: Any) -> Block:
        with one_of(self.in_flight), blas_threads(1):
            return load_block(self.place, self.dtype, *source)

    def apply(self, parameters: _Parameters, block: Block) -> Any:
        with one_of(self.in_flight), blas_threads(1):
            return self.function(block, parameters.value)

    def load_and_apply(self, parameters: _Parameters, *source: Any) -> Any:
        with one_of(self.in_flight), blas_threads(1):
            return self.function(load_block(self.place, self.dtype, *source), parameters.value)

    def apply_raw(self, *source: Any) -> Any:
        with one_of(self.in_flight):
            return self.function(gather(*source), self.place)


def _tree(graph: Graph, keys: list[Key], fan_in: int, token: str) -> Key:
    """Add a tree of merges over the keys, and return its root."""
    level = 0
    while len(keys) > 1:
        groups = [keys[start : start + fan_in] for start in range(0, len(keys), fan_in)]
        keys = [(f"merge-{token}", level, number) for number in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, merge, *map(TaskRef, group))
        level += 1
    return keys[0]


def _ticks(graph: Graph, leaves: list[Key], token: str) -> dict[Key, int]:
    """Empty tasks that finish as the pass goes: waiting on the results would hold them."""
    step = -(-len(leaves) // _TICKS)
    ticks: dict[Key, int] = {}
    for start in range(0, len(leaves), step):
        key = (f"progress-{token}", start)
        graph[key] = Task(key, _nothing, TaskRef(leaves[start]))
        ticks[key] = min(step, len(leaves) - start)
    return ticks


def _nothing(_: Any) -> None:
    return None


def _pickled_size(value: Any) -> int:
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(header) + sum(memoryview(buffer).nbytes for buffer in buffers)
