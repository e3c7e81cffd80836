"""Fit one solver into the memory and cores at hand: its strips, tasks in flight and cache."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

from ppca_dask.blocks.prepare import entry_bytes, footprint
from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.job import EVENNESS, Schedule
from ppca_dask.engine.matrix import ROWS, TiledMatrix
from ppca_dask.engine.resources import InsufficientMemory, Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.strips import Cut
from ppca_dask.solvers.planning.costs import Cost, Costing, Size
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.text import format_size

_READ = 1e-9  # core-seconds to read and decode a byte
_CALLS_A_BYTE = 4
_PREPARE = 3e-10
_STRIP_BYTES = {True: 32e6, False: 4e6}  # read from a store; cut from memory, to stay in cache
_PACKED_LINES = 4096  # make a strip outweigh its results
_ONE_STRIP = 2**17  # entries that are not worth a second thread
_MOST_REREADS = 200
_LARGE_RESULT = 8e6
_LIGHT_SECONDS = 0.1


@dataclass(frozen=True)
class Budget:
    matrix: TiledMatrix
    resources: Resources
    size: Size

    def keeping(self, cost: Cost, cut: Cut) -> Plan | None:
        """The plan with a cut that is already in use, whose blocks need not be read again."""
        for in_flight in self._in_flight():
            if cut.lines <= self._most_lines(cost, in_flight):
                return self._plan(cost, cut, in_flight, warm=True)
        return None

    def _in_flight(self) -> list[int]:
        threads = self.resources.threads
        return sorted({ceil(threads / 1.5**k) for k in range(threads.bit_length() * 2)})[::-1]

    def fitting(self, cost: Cost) -> Iterator[Plan]:
        """Plans within the memory limit, down to the first that reads each chunk once."""
        for in_flight in self._in_flight():
            most = self._most_lines(cost, in_flight)
            if most < 1:
                continue
            cut = Cut.of(self.matrix, cost.side, self._wanted_lines(cost, most), most)
            if cut.rereads <= _MOST_REREADS:
                yield self._plan(cost, cut, in_flight)
            if cut.rereads == 1 and most >= min(cost.lines, cut.lines * cut.count):
                return

    def _wanted_lines(self, cost: Cost, most: int) -> int:
        matrix, total = self.matrix, self.matrix.shape[cost.side]
        if matrix.shape[0] * matrix.shape[1] * (matrix.density or 1) <= _ONE_STRIP:
            return total
        wanted = _STRIP_BYTES[matrix.lazy and not matrix.packed] / self._line_bytes(cost.side)
        lines = max(cost.lines, int(wanted), _PACKED_LINES * matrix.packed)
        if cost.passes > 1 and most < total:
            # Leave room for the cache.
            lines = min(lines, max(cost.lines, most // (2 if matrix.packed else 4)))
        # The same number of strips for every thread, so that none waits at the end.
        slots = self.resources.threads * self.resources.workers
        count = ceil(total / min(lines, most) / slots) * slots
        return ceil(total / count)

    def _line_bytes(self, side: int) -> float:
        return self.size.across(side) * entry_bytes(
            self.size.dtype, self.matrix.density, self.matrix.packed
        )

    def _block_bytes(self, side: int, lines: int) -> float:
        shape = (lines, self.size.d) if side == ROWS else (self.size.n, lines)
        return footprint(*shape, self.size.dtype, self.matrix.density, self.matrix.packed)

    def _held(self, cost: Cost, in_flight: int, lines: int) -> float:
        """The bytes that a process with tasks holds during a pass, without the cache."""
        strip = lines * self._line_bytes(cost.side)
        reading = self.matrix.loading_bytes(strip)
        task = cost.task + lines * cost.line + self._block_bytes(cost.side, lines) + reading
        waiting = in_flight * (1 if cost.result > _LARGE_RESULT else 2)
        tasks = in_flight * task + self._pinned_bytes
        if self.resources.client:
            return cost.broadcast + tasks + (in_flight + 4) * cost.result
        return cost.state + tasks + (waiting + 1) * cost.result

    @cached_property
    def _pinned_bytes(self) -> float:
        return self.matrix.pinned_bytes(self.resources.memory)

    def _client_bytes(self, cost: Cost) -> float:
        return max(cost.client, self.size.model_bytes)

    def _most_lines(self, cost: Cost, in_flight: int) -> int:
        if self._client_bytes(cost) > self.resources.client_memory:
            return 0
        low, high = 0, self.matrix.shape[cost.side]
        if self._held(cost, in_flight, high) <= self.resources.memory:
            return high
        while high - low > 1:
            middle = (low + high) // 2
            fits = self._held(cost, in_flight, middle) <= self.resources.memory
            low, high = (middle, high) if fits else (low, middle)
        return low

    def _plan(self, cost: Cost, cut: Cut, in_flight: int, warm: bool = False) -> Plan:
        matrix, resources = self.matrix, self.resources
        in_flight = min(in_flight, cut.count)
        held = self._held(cost, in_flight, cut.lines)
        if not resources.client:
            held = max(held, self._client_bytes(cost))
        block = self._block_bytes(cost.side, cut.lines)
        everything = (
            block * ceil(cut.count / resources.workers) / (EVENNESS if resources.client else 1)
        )
        reserve = 0 if resources.client else cost.reserve
        cache = min(max(resources.memory - held - reserve, 0), everything)
        uncached = max(0, 1 - cache / (0.8 * everything))

        data = self._line_bytes(cost.side) * matrix.shape[cost.side]
        reads = uncached if warm else 1
        reads += (cost.passes - 1) * uncached
        tasks = min(in_flight * resources.workers, cut.count)
        # Cores that no task is using go to BLAS, but only on this machine.
        cores = tasks if resources.client else (tasks + resources.threads) / 2
        reading = _READ * cut.rereads * matrix.lazy * (_CALLS_A_BYTE if matrix.packed else 1)
        loading = reads * data * (reading + _PREPARE) / tasks
        work = cost.work / cores + cost.passes * cut.count * (cost.per_strip + 1e-4) / tasks
        single_pass = cost.passes == 1
        large = max(data, matrix.source_bytes) > resources.memory / 4
        return Plan(
            solver=cost.solver,
            passes=cut.rereads * (cost.passes if uncached else 1),
            memory=int(held + cache * (not single_pass)),
            memory_limit=int(resources.memory),
            shape=matrix.shape,
            q=self.size.q,
            schedule=Schedule(
                cut=cut,
                dtype=self.size.dtype,
                in_flight=in_flight,
                large_results=cost.result > _LARGE_RESULT,
                block_bytes=block,
                cache_bytes=cache,
                single_pass=single_pass,
                scarce=large or reserve > resources.memory / 3,
                light_between=cost.serial < _LIGHT_SECONDS * cost.passes,
            ),
            seconds=loading + work + cost.serial,
            pass_seconds=(work + cost.serial) / cost.passes + loading / (reads or 1) * uncached,
            cost=cost,
        )

    def least(self, cost: Cost) -> float:
        """The smallest memory limit that would do."""
        total = self.matrix.shape[cost.side]
        lines = ceil(Cut.of(self.matrix, cost.side, 1, total).lines / (_MOST_REREADS / 4))
        return max(self._held(cost, 1, lines), self._client_bytes(cost))


def make_way(stream: Stream, costing: Costing, q: int) -> bool:
    """Keep the strips, and as much cache and as many tasks as a pass allows; False if none."""
    schedule = stream.schedule
    size = Size(*stream.matrix.shape, q, schedule.dtype, stream.matrix.density)
    cost = costing(size, stream.side)
    if plan := Budget(stream.matrix, stream.resources, size).keeping(cost, schedule.cut):
        cache = min(plan.schedule.cache_bytes, schedule.cache_bytes)
        pace = {name: getattr(plan.schedule, name) for name in ("in_flight", "large_results")}
        stream.follow(replace(schedule, cache_bytes=cache, **pace))
    return plan is not None


def make_room(stream: Stream, q: int) -> None:
    """Give up cache for a model of q components, which may be more than the plan knew of."""
    (n, d), limit = stream.matrix.shape, stream.resources.client_memory
    needed = Size(n, d, q, FLOAT64).model_bytes
    if needed > limit:
        raise InsufficientMemory(
            f"n_components comes to {q}, and a model of that many over {d:,} features needs "
            f"{format_size(needed)}, but the memory limit is {format_size(limit)}. Raise "
            "memory_limit, or ask for fewer components."
        )
    if stream.resources.client is None:
        cache = min(stream.schedule.cache_bytes, limit - needed)
        stream.follow(replace(stream.schedule, cache_bytes=cache))
