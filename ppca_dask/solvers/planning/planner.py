"""Choose the cheapest solver, and the way to cut the data for it, that fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppca_dask.blocks.rounding import FLOAT32, FLOAT64
from ppca_dask.engine.matrix import COLUMNS, ROWS, TiledMatrix
from ppca_dask.engine.resources import InsufficientMemory, Resources
from ppca_dask.engine.strips import Cut
from ppca_dask.maths import packed, rank
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.planning.budget import Budget
from ppca_dask.solvers.planning.costs import Cost, Costing, Size
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.request import Request
from ppca_dask.solvers.spectral.registry import SOLVERS
from ppca_dask.text import format_size

_FLOAT64_FLOPS = {True: 4e9, False: 1e8}  # below this, float64's extra cost cannot be felt
_EXACTNESS = 1.5  # a direct solver is worth this much more time
_INERTIA = 1.5  # so is sparing the source a second read
_MANY_SUMS = {True: 2**18, False: 2**21}  # for features that are all well seen, and for others
_WIDE = 50  # features for each component


@dataclass(frozen=True)
class Planner:
    matrix: TiledMatrix
    resources: Resources
    q: int
    dtype: np.dtype
    whole_spectrum: bool = False

    @classmethod
    def of(cls, matrix: TiledMatrix, resources: Resources, request: Request) -> "Planner":
        n, d = matrix.shape
        if n < 2:
            raise ValueError(f"A fit needs at least 2 samples, but the data has {n} sample.")
        small = n * d * min(n, d) <= _FLOAT64_FLOPS[matrix.lazy] and 32 * n * d <= resources.memory
        dtype = FLOAT32 if matrix.single_precision and not small else FLOAT64
        q = rank.count(request.rank, n, d)
        return cls(matrix, resources, q, dtype, rank.needs_spectrum(request.rank))

    @cached_property
    def _size(self) -> Size:
        matrix, memory = self.matrix, self.resources.client_memory
        size = Size(*matrix.shape, self.q, self.dtype, matrix.density, self.whole_spectrum, memory)
        return size if matrix.steps.kept is None else replace(size, kept=len(matrix.steps.kept))

    @cached_property
    def _budget(self) -> Budget:
        return Budget(self.matrix, self.resources, self._size)

    def first(self, request: Request) -> Plan:
        """The plan for complete data, which also gives EM its start."""
        options = [cost for name in SOLVERS for cost in self._costs(name)]
        remedies = []
        if request.rank == "mle":
            options = [cost for cost in options if not cost.iterative]
            remedies.append("give n_components as a count or a fraction")
        allowed = [cost for cost in options if request.solver in ("auto", cost.solver)]
        if not allowed:
            raise ValueError(
                f'n_components="mle" needs every eigenvalue, which solver="{request.solver}" does '
                f"not find. Use solver={_names(options)}, or give a count or a fraction."
            )
        plans = self._plans(allowed, options, remedies)
        if not request.noise.isotropic:
            # Without the covariance, every iteration of factor analysis is a pass.
            return min(plans, key=lambda p: p.seconds * (1 if p.solver == "covariance" else 10))
        direct = min((p for p in plans if not p.cost.iterative), key=_seconds, default=None)
        iterative = min((p for p in plans if p.cost.iterative), key=_with_start, default=None)
        margin = _EXACTNESS * (4 if self.whole_spectrum else 1)
        if direct and not (iterative and margin * iterative.seconds < direct.seconds):
            return direct
        assert iterative
        if direct and direct.schedule.cut.side == iterative.schedule.cut.side:
            direct = self._budget.keeping(direct.cost, iterative.schedule.cut) or direct
        return replace(iterative, alternative=direct)

    def moments(self) -> Plan:
        return min(self._plans(self._costs("covariance")), key=_seconds)

    def em(self, cut: Cut | None, side: int | None = None, cost: Costing = costs.em) -> Plan:
        """The plan for EM. It keeps the present `cut`, and so the cache, unless that is dear."""
        options = [cost(self._size, s) for s in (ROWS, COLUMNS) if side in (None, s)]
        kept = (
            cut
            and side in (None, cut.side)
            and self._budget.keeping(cost(self._size, cut.side), cut)
        )
        warm = [replace(kept, seconds=kept.seconds / _INERTIA)] if kept else []
        return min(self._plans(options, besides=warm), key=_seconds)

    def gap_model(self, cut: Cut | None, well_seen: bool, side: int | None = None) -> Plan:
        """Where each feature's own scatter of z would be a burden, they may share one.

        That costs nothing in accuracy if all are `well_seen`. Otherwise it converges slowly, and
        is only for data that would have to be read several times in every pass.
        """
        d = self.matrix.shape[1]
        if packed.size(self.q) * d <= _MANY_SUMS[well_seen] or d < _WIDE * self.q:
            return self.em(cut, side, costs.gap_model)
        shared = self.em(cut, side, costs.shared_gap_model)
        options = [costs.gap_model(self._size, s) for s in (ROWS, COLUMNS) if side in (None, s)]
        reads = [
            plan.schedule.cut.rereads for cost in options for plan in self._budget.fitting(cost)
        ]
        if well_seen or min(reads, default=np.inf) > 2 * shared.schedule.cut.rereads:
            return shared
        return self.em(cut, side, costs.gap_model)

    def _costs(self, name: str) -> list[Cost]:
        solver = SOLVERS[name]
        return [replace(solver.cost(self._size, side), solver=name) for side in solver.sides]

    def _plans(
        self,
        allowed: list[Cost],
        others: Sequence[Cost] = (),
        remedies: Sequence[str] = (),
        besides: Sequence[Plan] = (),
    ) -> list[Plan]:
        """Those that fit in memory. If none does, refuse, and say what would."""
        if plans := [*(plan for cost in allowed for plan in self._budget.fitting(cost)), *besides]:
            return plans
        best = min(allowed, key=self._budget.least)
        least = format_size(1.01 * self._budget.least(best))
        ways = [f"raise memory_limit to {least} or more"]
        if self.resources.client:
            ways[0] += " (on workers with about twice that)"
        if working := [cost for cost in others if any(self._budget.fitting(cost))]:
            ways.append(f"use solver={_names(working)}")
        if (chunk := max(f.chunk_bytes for f in self.matrix.fields)) > self.resources.memory / 4:
            ways.append(f"store the data in chunks smaller than its {format_size(chunk)}")
        n, d = self.matrix.shape
        who = f'solver="{best.solver}"' if len(allowed) < len(others) else "The fit"
        raise InsufficientMemory(
            f"{who} needs {least} for {self.q} components of {n:,} samples × {d:,} features, "
            f"but the memory limit is {format_size(self.resources.memory)}. "
            f"To fit it, {', or '.join([*ways, *remedies])}."
        )


def _names(options: list[Cost]) -> str:
    return " or ".join(sorted({f'"{cost.solver}"' for cost in options}))


def _with_start(plan: Plan) -> float:
    """An iteration starts with a few products of its first strip, which may be all the data."""
    return plan.seconds * (1 + 0.5 / plan.schedule.cut.count)


def _seconds(plan: Plan) -> float:
    return plan.seconds
