"""Choose the cheapest solver, and the way to cut the data for it, that fit in memory."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppca_dask.engine.matrix import COLUMNS, ROWS, TiledMatrix
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.strips import Cut
from ppca_dask.maths import rank
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.planning.budget import Budget
from ppca_dask.solvers.planning.costs import Cost, Size
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.request import Request
from ppca_dask.text import format_size

_FLOAT64_FLOPS = {True: 4e9, False: 1e8}  # below this, float64's extra cost cannot be felt
_EXACTNESS = 1.5  # a direct solver is worth this much more time
_INERTIA = 1.5  # so is sparing the source a second read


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

    @cached_property
    def _budget(self) -> Budget:
        return Budget(self.matrix, self.resources, self._size, self.dtype)

    def first(self, request: Request) -> Plan:
        """The plan for complete data, which also gives EM its start."""
        options = self._options(request)
        allowed = [cost for cost in options if request.solver in ("auto", cost.solver)]
        if request.rank == "mle" and not allowed:
            raise ValueError(
                f'n_components="mle" needs every eigenvalue, which solver="{request.solver}" does '
                'not find. Use solver="covariance" or "gram", or give a count or a fraction.'
            )
        plans = [plan for cost in allowed for plan in self._budget.fitting(cost)]
        if not plans:
            raise self._refusal(allowed, options)
        if not request.noise.closed_form:
            # Without the covariance, every iteration of factor analysis is a pass.
            return min(plans, key=lambda p: p.seconds * (1 if p.solver == "covariance" else 10))
        direct = min((plan for plan in plans if not plan.cost.block), key=_seconds, default=None)
        iterative = min((plan for plan in plans if plan.cost.block), key=_seconds, default=None)
        margin = _EXACTNESS * (4 if rank.needs_spectrum(request.rank) else 1)
        if direct and not (iterative and margin * iterative.seconds < direct.seconds):
            return direct
        assert iterative
        if direct and direct.schedule.cut.side == iterative.schedule.cut.side:
            cut = iterative.schedule.cut
            direct = self._budget.keeping(options[cut.side], cut) or direct
        return replace(iterative, alternative=direct)

    def moments(self) -> Plan:
        cost = costs.direct(self._size, ROWS, False)
        plans = list(self._budget.fitting(cost))
        if not plans:
            raise self._refusal([cost], [cost])
        return min(plans, key=_seconds)

    def em(self, cut: Cut | None, side: int | None = None) -> Plan:
        """The plan for EM. It keeps the present `cut`, and so the cache, unless that is dear."""
        options = [costs.em(self._size, s) for s in (ROWS, COLUMNS) if side in (None, s)]
        plans = [plan for cost in options for plan in self._budget.fitting(cost)]
        if cut and (kept := self._budget.keeping(costs.em(self._size, cut.side), cut)):
            plans.append(replace(kept, seconds=kept.seconds / _INERTIA))
        if not plans:
            raise self._refusal(options, options)
        return min(plans, key=_seconds)

    def _options(self, request: Request) -> list[Cost]:
        """The direct solver for each side, then the iterative ones."""
        size, sides = self._size, (ROWS, COLUMNS)
        options = [costs.direct(size, side, rank.needs_spectrum(request.rank)) for side in sides]
        if request.rank != "mle":
            memory = self.resources.client_memory
            for solver in ("krylov", "em"):
                options += [costs.subspace(size, side, solver, memory) for side in sides]
        return options

    def _refusal(self, tried: list[Cost], options: list[Cost]) -> "InsufficientMemory":
        best = min(tried, key=self._budget.least)
        least = format_size(1.01 * self._budget.least(best))
        remedies = [f"raise memory_limit to {least} or more"]
        if self.resources.client:
            remedies[0] += " (on workers with about twice that)"
        if working := sorted({cost.solver for cost in options if any(self._budget.fitting(cost))}):
            remedies.append("use solver=" + " or ".join(f'"{name}"' for name in working))
        if (chunk := max(f.chunk_bytes for f in self.matrix.fields)) > self.resources.memory / 4:
            remedies.append(f"store the data in chunks smaller than its {format_size(chunk)}")
        if [cost.solver for cost in options] == ["covariance", "gram"]:
            remedies.append("give n_components as a count or a fraction")
        n, d = self.matrix.shape
        return InsufficientMemory(
            f'solver="{best.solver}" needs {least} for {self.q} components of {n:,} samples × '
            f"{d:,} features, but the memory limit is {format_size(self.resources.memory)}. "
            f"To fit it, {', or '.join(remedies)}."
        )


def make_room(stream: Stream, q: int) -> None:
    """Give up cache for a model of q components, which may be more than the plan knew of."""
    (n, d), limit = stream.matrix.shape, stream.resources.client_memory
    needed = Size(n, d, q, 8, None).model_bytes
    if needed > limit:
        raise InsufficientMemory(
            f"n_components comes to {q}, and a model of that many over {d:,} features needs "
            f"{format_size(needed)}, but the memory limit is {format_size(limit)}. Raise "
            "memory_limit, or ask for fewer components."
        )
    if stream.resources.client is None:
        cache = min(stream.schedule.cache_bytes, limit - needed)
        stream.follow(replace(stream.schedule, cache_bytes=cache))


class InsufficientMemory(MemoryError, ValueError):
    """The request cannot be met within the memory limit."""


def _seconds(plan: Plan) -> float:
    return plan.seconds
