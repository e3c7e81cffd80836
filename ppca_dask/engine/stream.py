"""Passes over a matrix: the one way in which a fit sees the data."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.masks import sparse_bytes
from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.checksum import checksum
from ppca_dask.engine.job import EVENNESS, Job, Schedule
from ppca_dask.engine.loading import Loader
from ppca_dask.engine.local import LocalExecutor
from ppca_dask.engine.matrix import Field, TiledMatrix
from ppca_dask.engine.progress import Progress
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.strips import Region
from ppca_dask.engine.threads import blas_threads
from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.engine.tiles import Tiling


class Stream:
    """Maps functions over a matrix. Leaving its `with` block frees the cache."""

    schedule: Schedule

    def __init__(self, matrix: TiledMatrix, resources: Resources, progress: bool) -> None:
        self.matrix, self.resources = matrix, resources
        self._given = matrix
        self.progress = Progress(progress)
        self.passes = 0
        """How many times the source has been read."""
        self._strips: list[tuple[int, Region]] = []
        self._loader = Loader(matrix, resources.memory, matrix.packed)
        self._blas = ExitStack()
        self._executor: Any = LocalExecutor(resources.threads, self.progress)
        if resources.client is not None:
            from ppca_dask.engine.cluster import ClusterExecutor

            self._executor = ClusterExecutor(resources.client, resources.workers, self.progress)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        # A traceback can keep this object, and with it any futures, alive.
        self._loader.close()
        self._blas.close()
        self.progress.close()

    def release(self) -> None:
        """Free the cache."""
        self._executor.trim(0)

    @property
    def side(self) -> int:
        return self.schedule.cut.side

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def take(self, steps: Steps) -> None:
        """Put every tile through these steps from now on."""
        self.release()
        self.matrix = replace(self.matrix, steps=steps)
        self._loader.packed = self.matrix.packed

    def hold(self, values: Any) -> None:
        """Read this sparse matrix, of which the steps make the same as of the source."""
        self.release()
        self._loader.close()
        memory = self.resources.memory - sparse_bytes(values)
        self.matrix = replace(self.matrix, fields=(Field(values),))
        self.resources = replace(self.resources, memory=memory, client_memory=memory)
        self._loader = Loader(self.matrix, memory)

    def _count(self, reads: int) -> None:
        self.passes += reads if self.matrix.fields is self._given.fields else 0

    def follow(self, schedule: Schedule) -> None:
        """Run by this schedule from now on, keeping the cached blocks that it can use."""
        old = self.schedule if self._strips else None
        if old and (old.cut, old.dtype) == (schedule.cut, schedule.dtype):
            self._executor.trim(schedule.cache_bytes)
        else:
            self.release()
            self._strips = list(enumerate(schedule.cut.regions(self.matrix)))
        self.schedule = schedule
        self._blas.close()
        if schedule.light_between and schedule.cut.count > 1:
            # Once woken, BLAS's threads spin for a while, on the cores that the next pass needs.
            self._blas.enter_context(
                blas_threads(max(1, self.resources.threads // schedule.in_flight))
            )

    def reduce(self, label: str, function: Callable[[Block, Any], Any], parameters: Any) -> Any:
        """Merge `function(block, parameters)` over every strip."""
        if not self._all_cached:
            self._count(self.schedule.cut.rereads)
        self.progress.start(label, len(self._strips))
        return self._run(self._job(label, function, parameters, self._strips), self.schedule.scarce)

    def peek(self, label: str, function: Callable[[Block, Any], Any], parameters: Any) -> Any:
        """`function(block, parameters)` for the first strip. Idle cores cache the next ones."""
        schedule, unread = self.schedule, not self._all_cached
        room = int(EVENNESS * schedule.cache_bytes / schedule.block_bytes)
        # The function takes about as long again as a load.
        ahead = min(2 * schedule.in_flight, room) * self.resources.workers
        strips = self._strips[: max(1, ahead - 1)]
        result = self._run(replace(self._job(label, function, parameters, strips), only=0), False)
        if unread and self._all_cached:
            self._count(schedule.cut.rereads)
        return result

    @property
    def _all_cached(self) -> bool:
        return all(self._executor.holds(index) for index, _ in self._strips)

    def scan(
        self,
        label: str,
        function: Callable[[Tile, Any], Any],
        parameters: Any,
        total_bytes: float = 0,
        steps: Steps | None = None,
        copies: int = 2,
    ) -> Any:
        """Merge `function(tile, parameters)` over tiles of any shape, after the steps."""
        tiling = Tiling.for_sums(self.matrix, self.resources, total_bytes, copies)
        self._count(tiling.rereads)
        self.progress.start(label, len(tiling.regions))
        regions = sorted(enumerate(tiling.regions), key=lambda item: item[1].phase)
        prepare = partial((steps or self.matrix.steps).apply, dtype=np.dtype(np.float64))
        job = Job(
            label, function, parameters, regions, self._loader, prepare, tiling.in_flight, True
        )
        return self._run(job, scarce=True)

    def checksum(self) -> int:
        """A fingerprint of every value and its place, which does not depend on the chunks."""
        if self.matrix.fields is not self._given.fields:
            with Stream(
                replace(self._given, steps=self.matrix.steps), self.resources, False
            ) as source:
                found = source.checksum()
            self.passes += source.passes
            return found
        values = self.scan("checksum", checksum, None, steps=Steps())
        return (values + self.matrix.steps.fingerprint) % 2**64

    def _job(self, label: str, function: Any, parameters: Any, strips: Any) -> Job:
        schedule = self.schedule
        prepare = partial(self.matrix.steps.block, dtype=schedule.dtype)
        pace = schedule.in_flight, schedule.large_results
        return Job(label, function, parameters, strips, self._loader, prepare, *pace, schedule)

    def _run(self, job: Job, scarce: bool) -> Any:
        if source := self._loader.source:
            self.passes += source.pin(partial(self._executor.compute, in_flight=job.in_flight))
        total = None
        # Within one graph Dask may read a chunk once, and hold it for all its regions.
        for _, regions in groupby(job.regions, lambda item: source and item[1].phase):
            if scarce:
                return_memory()
            total = self._executor.run(replace(job, regions=list(regions)), total)
        if scarce:
            return_memory()
        return total
