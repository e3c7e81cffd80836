"""Choose the cheapest solver, and the way to cut the data for it, that fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from ppca_dask.engine.job import Schedule
from ppca_dask.engine.matrix import COLUMNS, ROWS, Field, TiledMatrix
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.strips import Cut
from ppca_dask.maths import rank
from ppca_dask.solvers import costs
from ppca_dask.solvers.costs import Cost, Size
from ppca_dask.solvers.plan import Plan
from ppca_dask.solvers.request import Request
from ppca_dask.text import format_size

_READ = 1e-9  # core-seconds to read and decode a byte
_PREPARE = 3e-10
_STRIP_BYTES = {True: 32e6, False: 4e6}  # read from a store; cut from memory, to stay in cache
_ONE_STRIP = 2**17  # entries that are not worth a second thread
_FLOAT64_FLOPS = {True: 4e9, False: 1e8}  # below this, float64's extra cost cannot be felt
_WITH_MASK = 1.25  # a block's bytes, against its values'
_EXACTNESS = 1.5  # a direct solver is worth this much more time
_INERTIA = 1.5  # so is sparing the source a second read
_MOST_REREADS = 200
_LARGE_RESULT = 8e6
_LIGHT_SECONDS = 0.1


@dataclass(frozen=True)
class Planner:
    matrix: TiledMatrix
    resources: Resources
    q: int
    dtype: np.dtype

    @classmethod
    def of(cls, matrix: TiledMatrix, resources: Resources, request: Request) -> "Planner":
        n, d = matrix.shape
        if n < 2:
            raise ValueError(f"A fit needs at least 2 samples, but the data has {n} sample.")
        small = n * d * min(n, d) <= _FLOAT64_FLOPS[matrix.lazy] and 32 * n * d <= resources.memory
        single = matrix.single_precision and not small
        dtype = np.dtype(np.float32 if single else np.float64)
        return cls(matrix, resources, rank.count(request.rank, n, d), dtype)

    @cached_property
    def _size(self) -> Size:
        return Size(*self.matrix.shape, self.q, self.dtype.itemsize, self.matrix.density)

    def first(self, request: Request) -> Plan:
        """The plan for complete data, which also gives EM its start."""
        options = self._options(request)
        allowed = [cost for cost in options if request.solver in ("auto", cost.solver)]
        if request.rank == "mle" and not allowed:
            raise ValueError(
                f'n_components="mle" needs every eigenvalue, which solver="{request.solver}" does '
                'not find. Use solver="covariance" or "gram", or give a count or a fraction.'
            )
        plans = [plan for cost in allowed for plan in self._fitting(cost)]
        if not plans:
            raise self._refusal(allowed, options)
        if not request.noise.closed_form:
            # Without the covariance, every iteration of factor analysis is a pass.
            return min(plans, key=lambda p: p.seconds * (1 if p.solver == "covariance" else 10))
        direct = min((plan for plan in plans if not plan.block), key=_seconds, default=None)
        iterative = min((plan for plan in plans if plan.block), key=_seconds, default=None)
        margin = _EXACTNESS * (4 if rank.needs_spectrum(request.rank) else 1)
        if iterative is None or (direct and direct.seconds <= margin * iterative.seconds):
            return direct or plans[0]
        if direct and direct.schedule.cut.side == iterative.schedule.cut.side:
            direct = self._keeping(self._cost_of(direct, options), iterative.schedule.cut) or direct
        return replace(iterative, alternative=direct)

    def only(self, cost: Cost) -> Plan:
        plans = list(self._fitting(cost))
        if not plans:
            raise self._refusal([cost], [cost])
        return min(plans, key=_seconds)

    def moments(self) -> Plan:
        return self.only(costs.direct(self._size, ROWS, False))

    def em(self, cut: Cut | None, side: int | None = None) -> Plan:
        """The plan for EM. It keeps the present `cut`, and so the cache, unless that is dear."""
        options = [costs.em(self._size, s) for s in (ROWS, COLUMNS) if side in (None, s)]
        plans = [plan for cost in options for plan in self._fitting(cost)]
        if cut and (kept := self._keeping(costs.em(self._size, cut.side), cut)):
            plans.append(replace(kept, seconds=kept.seconds / _INERTIA))
        if not plans:
            raise self._refusal(options, options)
        return min(plans, key=_seconds)

    def _options(self, request: Request) -> list[Cost]:
        size, sides = self._size, (ROWS, COLUMNS)
        options = [costs.direct(size, side, rank.needs_spectrum(request.rank)) for side in sides]
        if request.rank != "mle":
            memory = self.resources.client_memory
            for solver in ("krylov", "em"):
                options += [costs.subspace(size, side, solver, memory) for side in sides]
        return options

    @staticmethod
    def _cost_of(plan: Plan, options: list[Cost]) -> Cost:
        return next(cost for cost in options if cost.solver == plan.solver)

    def _keeping(self, cost: Cost, cut: Cut) -> Plan | None:
        """The plan with a cut that is already in use, whose blocks need not be read again."""
        for in_flight in self._in_flight():
            if cut.lines <= self._most_lines(cost, in_flight):
                return self._plan(cost, cut, in_flight, warm=True)
        return None

    def _in_flight(self) -> list[int]:
        threads = self.resources.threads
        return sorted({ceil(threads / 1.5**k) for k in range(threads.bit_length() * 2)})[::-1]

    def _fitting(self, cost: Cost) -> Iterator[Plan]:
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
        lines = max(cost.lines, int(_STRIP_BYTES[matrix.lazy] / self._line_bytes(cost.side)))
        # The same number of strips for every thread, so that none waits at the end.
        slots = self.resources.threads * self.resources.workers
        count = ceil(total / min(lines, most) / slots) * slots
        return ceil(total / count)

    def _line_bytes(self, side: int) -> float:
        density = self.matrix.density
        return self._size.across(side) * (12 * density if density else self.dtype.itemsize)

    def _held(self, cost: Cost, in_flight: int, lines: int) -> float:
        """The bytes that a process with tasks holds during a pass, without the cache."""
        strip = lines * self._line_bytes(cost.side)
        reading = max(self._reading_bytes(field, strip) for field in self.matrix.fields)
        task = cost.task + lines * cost.line + _WITH_MASK * strip + reading
        waiting = in_flight * (1 if cost.result > _LARGE_RESULT else 2)
        if self.resources.client:
            return cost.broadcast + in_flight * task + (in_flight + 4) * cost.result
        return cost.state + in_flight * task + (waiting + 1) * cost.result

    def _reading_bytes(self, field: Field, strip: float) -> float:
        """What a task holds besides its block: the strip as read, or a chunk being decoded."""
        if not field.in_graph:
            return max(strip, 2 * field.chunk_bytes)
        if strip <= field.chunk_bytes:
            return 3 * field.chunk_bytes
        # Chunks are held while they are joined, and so are those that they were cut from.
        # A very large one is the user's own array, wrapped whole.
        return 2 * strip + 2 * min(field.upstream_chunk_bytes, self.resources.memory / 8)

    def _client_bytes(self, cost: Cost) -> float:
        return max(cost.state + cost.update + cost.result, self._size.model_bytes)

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
        line = self._line_bytes(cost.side)
        # A block holds its columns' statistics too, and perhaps a mask.
        block = _WITH_MASK * line * cut.lines + 40 * (
            matrix.shape[1] if cost.side == ROWS else cut.lines
        )
        everything = block * ceil(cut.count / resources.workers) * (1.25 if resources.client else 1)
        cache = min(resources.memory - held, everything)
        uncached = max(0, 1 - cache / (0.8 * everything))

        data = line * matrix.shape[cost.side]
        reads = uncached if warm else 1
        reads += (cost.passes - 1) * uncached
        tasks = min(in_flight * resources.workers, cut.count)
        # Cores that no task is using go to BLAS, but only on this machine.
        cores = tasks if resources.client else (tasks + resources.threads) / 2
        loading = reads * data * (_READ * cut.rereads * matrix.lazy + _PREPARE) / tasks
        work = cost.work / cores + cost.passes * cut.count * (cost.per_strip + 1e-4) / tasks
        single_pass = cost.passes == 1
        return Plan(
            solver=cost.solver,
            passes=cut.rereads * (cost.passes if uncached else 1),
            memory=int(held + cache * (not single_pass)),
            memory_limit=int(resources.memory),
            shape=matrix.shape,
            schedule=Schedule(
                cut=cut,
                dtype=self.dtype,
                in_flight=in_flight,
                large_results=cost.result > _LARGE_RESULT,
                block_bytes=block,
                cache_bytes=cache,
                single_pass=single_pass,
                light_between=cost.serial < _LIGHT_SECONDS * cost.passes,
            ),
            seconds=loading + work + cost.serial,
            pass_seconds=(work + cost.serial) / cost.passes + loading / (reads or 1) * uncached,
            block=cost.block,
            capacity=cost.capacity,
        )

    def _least(self, cost: Cost) -> float:
        total = self.matrix.shape[cost.side]
        lines = ceil(Cut.of(self.matrix, cost.side, 1, total).lines / (_MOST_REREADS / 4))
        return max(self._held(cost, 1, lines), self._client_bytes(cost))

    def _refusal(self, tried: list[Cost], options: list[Cost]) -> "InsufficientMemory":
        best = min(tried, key=self._least)
        least = format_size(1.01 * self._least(best))
        remedies = [f"raise memory_limit to {least} or more"]
        if self.resources.client:
            remedies[0] += " (on workers with about twice that)"
        if working := sorted({cost.solver for cost in options if any(self._fitting(cost))}):
            remedies.append("use solver=" + " or ".join(f'"{name}"' for name in working))
        if (chunk := max(f.chunk_bytes for f in self.matrix.fields)) > self.resources.memory / 4:
            remedies.append(f"store the data in chunks smaller than its {format_size(chunk)}")
        if tried[0].block == 0 and len(options) == 2 and tried[0].solver != "em":
            remedies.append("give n_components as a count or a fraction")
        n, d = self.matrix.shape
        return InsufficientMemory(
            f'solver="{best.solver}" needs {least} for {self.q} components of {n:,} samples × '
            f"{d:,} features, but the memory limit is {format_size(self.resources.memory)}. "
            f"To fit it, {', or '.join(remedies)}."
        )


class InsufficientMemory(MemoryError, ValueError):
    """The request cannot be met within the memory limit."""


def _seconds(plan: Plan) -> float:
    return plan.seconds
