"""Iterate on a subspace until the leading eigenpairs' residuals are small.

`krylov` keeps a wide block and every earlier one that memory allows: block Lanczos.

`em` keeps the least. On complete data an EM step takes W into the span of `S W`, so
maximising the likelihood over the span of W, `S W` and the previous W gains at least as much.
That maximum has a closed form, and it is this same iteration with a narrow block.
"""

from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.engine.matrix import COLUMNS, ROWS
from ppca_dask.maths import rank
from ppca_dask.maths.model import isotropic_fit
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import Subspace
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.planning.costs import Cost, Size
from ppca_dask.solvers.request import Report, Request, Spectrum, Status
from ppca_dask.solvers.spectral import refill
from ppca_dask.solvers.spectral.operators import OPERATORS
from ppca_dask.solvers.spectral.solver import Assignment, Solver

DEFAULT_TOL = 5e-4
"""An eigenvalue's relative error is about the square of this, over its relative gap."""

_STARTING_ITERATIONS = 12


@dataclass(frozen=True)
class KrylovIterate:
    """All that the next iteration needs."""

    side: int
    census: Census
    space: Subspace
    objective: np.ndarray
    errors: np.ndarray


def solve(assignment: Assignment) -> Spectrum | Census | Status:
    stream, request, plan = assignment.stream, assignment.request, assignment.plan
    state = _resumed(assignment) or _started(assignment)
    if isinstance(state, Census):
        return state
    census, block = state.census, plan.cost.block
    n, d = census.n_samples, census.n_features
    q = min(plan.q, n - 1, d)
    if not rank.needs_spectrum(request.rank):
        q = rank.count(request.rank, n, d, census.weight)
    tol, max_iter = _effort(request, census)
    refilling = refill.suits(stream, request, census, q)
    if not (refilling or request.wants_spectrum(census)):
        return census
    operator = OPERATORS[stream.side](stream, census)
    while True:
        assignment.checkpoint.save(state)
        space, vectors = state.space, state.space.residuals(block)
        if refilling:
            tol = max(refill.tolerance(space.values[:block], q, census), DEFAULT_TOL)
        errors = np.append(state.errors, space.error(vectors, q, tol, refined=True))
        fit = isotropic_fit(space.values[:q] * census.total_variance, census)[1]
        objective = np.append(state.objective, fit)
        stream.progress.note(fit, errors[-1])
        if errors[-1] <= tol or (len(errors) >= max_iter and len(space.basis) >= q):
            break
        if _passes_left(errors, tol) > plan.patience:
            return Status.TOO_SLOW
        settled = space.settled(vectors[:q], tol) // 8 * 8
        space = space.restarted(block, plan.cost.capacity)
        rng = np.random.default_rng([request.seed, 2, len(errors)])
        vectors = space.directions(vectors[settled:], block - settled, rng)
        space = space.extended(vectors, *operator.apply(vectors), settled)
        state = replace(state, space=space, objective=objective, errors=errors)
    report = Report(plan.solver, 0, bool(errors[-1] <= tol), float(errors[-1]), objective.tolist())
    if refilling and report.converged:
        values, scores, _ = space.refined(q)
        values *= census.total_variance
        if found := refill.refill(values, scores, stream, census):
            return replace(found, census=census, report=report, refilled=found)
    if not request.wants_spectrum(census):
        return census
    return Spectrum(census, *operator.eigenpairs(space, q), report)


def _wide_cost(size: Size, side: int) -> Cost:
    return costs.subspace(size, side, spare=max(16, size.q // 2), most_blocks=8, passes=3)


def _narrow_cost(size: Size, side: int) -> Cost:
    return costs.subspace(size, side, spare=4, most_blocks=3, passes=7)


WIDE = Solver((ROWS, COLUMNS), _wide_cost, solve)
NARROW = Solver((ROWS, COLUMNS), _narrow_cost, solve)


def _resumed(assignment: Assignment) -> KrylovIterate | None:
    saved, stream = assignment.checkpoint.resume(KrylovIterate), assignment.stream
    usable = saved and (saved.side, saved.space.basis.dtype) == (stream.side, stream.schedule.dtype)
    return saved if usable else None


def _started(assignment: Assignment) -> KrylovIterate | Census:
    stream, block = assignment.stream, assignment.plan.cost.block
    found = OPERATORS[stream.side].start(stream, assignment.request, block)
    if isinstance(found, Census):
        return found
    operator, space = found
    return KrylovIterate(stream.side, operator.census, space, np.empty(0), np.empty(0))


def _effort(request: Request, census: Census) -> tuple[float, int]:
    """A start for EM need be no more exact than filling the gaps has left it."""
    if not request.noise.isotropic:
        return 0.03, _STARTING_ITERATIONS
    if census.n_gaps:
        return max(census.gap_fraction / 4, DEFAULT_TOL), request.max_iter
    return DEFAULT_TOL if request.tol is None else request.tol, request.max_iter


def _passes_left(errors: np.ndarray, tol: float) -> float:
    """At the latest rate. The first steps say little, since the start is uneven."""
    if len(errors) < 3 or not np.isfinite(errors[-2]):
        return 0
    return np.log(errors[-1] / tol) / np.log(max(errors[-2] / errors[-1], 1.2))
