"""Passes over a matrix: the one way in which solvers see the data."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import Any

from ppca_dask.blocks.block import Block
from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.checksum import checksum
from ppca_dask.engine.cluster import ClusterExecutor
from ppca_dask.engine.graphs import SourceGraph
from ppca_dask.engine.job import Job, Schedule, merge
from ppca_dask.engine.loading import Loader
from ppca_dask.engine.local import LocalExecutor
from ppca_dask.engine.matrix import TiledMatrix
from ppca_dask.engine.progress import Progress
from ppca_dask.engine.reductions import ROOM
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.strips import Strip
from ppca_dask.engine.threads import blas_threads


class Stream:
    """Maps functions over a matrix's strips. Leaving its `with` block frees the cache."""

    schedule: Schedule

    def __init__(self, matrix: TiledMatrix, resources: Resources, progress: bool) -> None:
        self.matrix, self.resources = matrix, resources
        self.progress = Progress(progress)
        self.passes = 0
        """How many times the source has been read."""
        self._strips: list[tuple[int, Strip]] = []
        self._source: SourceGraph | None = None
        self._blas = ExitStack()
        self._executor = (
            LocalExecutor(resources.threads, self.progress)
            if resources.client is None
            else ClusterExecutor(resources.client, resources.workers, self.progress)
        )

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        if self._source is not None:
            # A traceback can keep this object, and with it the futures, alive.
            self._source.held.clear()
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

    def follow(self, schedule: Schedule) -> None:
        """Run by this schedule from now on, keeping the cached blocks that it can use."""
        if self._source is None:
            self._open_graph(schedule.in_flight)
        old = self.schedule if self._strips else None
        if old and (old.cut, old.dtype) == (schedule.cut, schedule.dtype):
            self._executor.trim(schedule.cache_bytes)
        else:
            self.release()
            self._strips = list(enumerate(schedule.cut.strips()))
            self._loader = Loader(self.matrix, schedule.cut.side, self._source)
        self.schedule = schedule
        self._blas.close()
        if schedule.light_between and schedule.cut.count > 1:
            # Once woken, BLAS's threads spin for a while, on the cores that the next pass needs.
            self._blas.enter_context(
                blas_threads(max(1, self.resources.threads // schedule.in_flight))
            )

    def reduce(self, label: str, function: Callable[[Block, Any], Any], parameters: Any) -> Any:
        """Merge `function(block, parameters)` over every strip."""
        if not all(self._executor.holds(index) for index, _ in self._strips):
            self.passes += self.schedule.cut.rereads
        self.progress.start(label, len(self._strips))
        return self._run(label, function, parameters, raw=False)

    def peek(self, label: str, function: Callable[[Block, Any], Any], parameters: Any) -> Any:
        """`function(block, parameters)` for the first strip alone."""
        job = Job(label, function, parameters, self._strips[:1], self._loader)
        result = self._executor.run(job, self.schedule)
        if len(self._strips) == 1 and self._executor.holds(0):
            self.passes += 1
        return result

    def checksum(self) -> int:
        """A fingerprint of every value and its place, which does not depend on the chunks."""
        self.passes += self.schedule.cut.rereads
        self.progress.start("checksum", len(self._strips))
        return self._run("checksum", checksum, None, raw=True) % 2**64

    def _run(self, label: str, function: Callable[..., Any], parameters: Any, raw: bool) -> Any:
        total = None
        # Within one graph Dask reads a chunk once, and would hold it for all its strips.
        for _, strips in groupby(self._strips, lambda item: self._source and item[1].phase):
            job = Job(label, function, parameters, list(strips), self._loader, raw)
            if self.schedule.scarce:
                return_memory()
            result = self._executor.run(job, self.schedule)
            total = result if total is None else merge(total, result)
        if self.schedule.scarce:
            return_memory()
        return total

    def _open_graph(self, in_flight: int) -> None:
        if arrays := [field.data for field in self.matrix.fields if field.in_graph]:
            room = ROOM * self.resources.memory
            self._source = SourceGraph(arrays, room, room)
            self.passes += self._source.pin(partial(self._executor.compute, in_flight=in_flight))
