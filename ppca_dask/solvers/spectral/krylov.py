"""Iterate on a subspace until the leading eigenpairs' residuals are small.

`krylov` keeps a wide block and every earlier one that memory allows: block Lanczos.

`em` keeps the least. On complete data an EM step takes W into the span of `S W`, so
maximising the likelihood over the span of W, `S W` and the previous W gains at least as much.
That maximum has a closed form, and it is this same iteration with a narrow block.
"""

from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.engine.stream import Stream
from ppca_dask.maths import rank
from ppca_dask.maths.model import isotropic_fit
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import Subspace
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.request import Report, Request, Spectrum
from ppca_dask.solvers.spectral.operators import OPERATORS

DEFAULT_TOL = 5e-4
"""An eigenvalue's relative error is about the square of this, over its relative gap."""

_STARTING_ITERATIONS = 12


class TooSlow(Exception):
    """The spectrum is so flat that the plan's direct alternative would finish sooner."""


@dataclass(frozen=True)
class KrylovIterate:
    """All that the next iteration needs."""

    side: int
    census: Census
    space: Subspace
    objective: np.ndarray
    errors: np.ndarray


def solve(stream: Stream, request: Request, plan: Plan, q: int, checkpoint: Checkpoint) -> Spectrum:
    """`q` is the number of eigenpairs to find if the request is for a fraction."""
    block = plan.cost.block
    state = checkpoint.resume(KrylovIterate)
    if (
        state is None
        or state.side != stream.side
        or state.space.basis.dtype != stream.schedule.dtype
    ):
        operator, space = OPERATORS[stream.side].start(stream, request, block)
        state = KrylovIterate(stream.side, operator.census, space, np.empty(0), np.empty(0))
    census = state.census
    operator = OPERATORS[stream.side](stream, census)
    n, d = census.n_samples, census.n_features
    q = min(q, n - 1, d) if rank.needs_spectrum(request.rank) else rank.count(request.rank, n, d)
    tol, max_iter = _effort(request, census)
    while True:
        checkpoint.save(state)
        space, residuals = state.space, state.space.residuals(block)
        errors = np.append(state.errors, space.error(residuals, q, tol, refined=True))
        fit = isotropic_fit(space.values[:q] * census.total_variance, census)[1]
        objective = np.append(state.objective, fit)
        stream.progress.note(fit, errors[-1])
        if errors[-1] <= tol or (len(errors) >= max_iter and len(space.basis) >= q):
            break
        if _passes_left(errors, tol) > plan.patience:
            raise TooSlow
        space = space.restarted(block, plan.cost.capacity)
        rng = np.random.default_rng([request.seed, 2, len(errors)])
        fresh = space.directions(residuals, block, rng)
        del residuals
        space = space.extended(fresh, operator.apply(fresh))
        state = replace(state, space=space, objective=objective, errors=errors)
    report = Report(plan.solver, 0, bool(errors[-1] <= tol), float(errors[-1]), objective.tolist())
    return Spectrum(census, *operator.eigenpairs(space, q), report)


def _effort(request: Request, census: Census) -> tuple[float, int]:
    """A start for EM need be no more exact than filling the gaps has left it."""
    if not request.noise.closed_form:
        return 0.03, _STARTING_ITERATIONS
    if census.n_gaps:
        tol = float(np.clip(census.gap_fraction / 4, DEFAULT_TOL, 0.03))
        return tol, max(_STARTING_ITERATIONS, int(min(0.3 / census.gap_fraction, 200)))
    return DEFAULT_TOL if request.tol is None else request.tol, request.max_iter


def _passes_left(errors: np.ndarray, tol: float) -> float:
    """At the latest rate. The first steps say little, since the start is uneven."""
    if len(errors) < 3 or not np.isfinite(errors[-2]):
        return 0
    return np.log(errors[-1] / tol) / np.log(max(errors[-2] / errors[-1], 1.2))
