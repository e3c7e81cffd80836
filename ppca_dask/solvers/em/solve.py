"""EM on the observed entries: for data with gaps, and for factor analysis."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.em_state import Problem
from ppca_dask.maths.em_step import Step
from ppca_dask.maths.model import FLOAT32_NOISE, LatentModel, from_parameters
from ppca_dask.maths.moments import Moments
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.iteration import EMIterate, advance
from ppca_dask.solvers.em.sweeps import ByColumns, ByRows, Sweep
from ppca_dask.solvers.request import NeedsDoublePrecision, Report, Request

DEFAULT_TOL = 1e-3
_SMALL_ENTRIES, _SMALL_TOL = 1e5, 1e-4  # iterations on a small table cost next to nothing
_WORTH_CHANGING = 0.05  # nats


def solve(
    stream: Stream,
    request: Request,
    now: EMIterate,
    moments: Moments | None,
    checkpoint: Checkpoint,
) -> tuple[LatentModel, Report]:
    """Iterate from `now`: on the moments if there are any, and else on the stream.

    States are large, so each is let go as soon as it is spent.
    """
    census = now.census
    problem = Problem.of(census, request.noise, now.state.q, request.prior)
    sweep: Sweep = ByRows(moments or stream)
    if moments is None and stream.side != ROWS:
        sweep = ByColumns(stream)
    small = moments is not None or problem.count.sum() < _SMALL_ENTRIES
    tol = request.tol if request.tol is not None else _SMALL_TOL if small else DEFAULT_TOL

    if now.state.carried is None:
        now = starts.set_off(now, problem, sweep, request.max_iter)
    climb = partial(_climb, problem, sweep, tol, request.max_iter)
    for now in climb(now):  # noqa: B020
        checkpoint.save(now)
        stream.progress.note(now.state.objective + problem.log_jacobian, now.residual)
    if _stopped_short(now, tol):
        raise NeedsDoublePrecision(now.in_float64())
    if other := starts.second_start(now, problem, moments or stream):
        (other,) = deque(climb(other), maxlen=1)
        if other.state.objective > now.state.objective + _WORTH_CHANGING:
            if _stopped_short(other, tol):
                raise NeedsDoublePrecision(other.in_float64())
            now = other
    report = Report(
        solver="em" if moments is None else "covariance",
        converged=now.converged(tol),
        residual=now.residual,
        objective=(now.objective + problem.log_jacobian).tolist(),
    )

    state, uncertainty = now.state, None
    del now
    if problem.has_prior:
        state, _, uncertainty = sweep(Step(problem, state, last=True))
    stream.release()
    parameters, reduction = state.in_input_units(problem), state.reduction
    log_likelihood = state.objective + problem.log_jacobian
    del state, problem
    uncertainty = uncertainty and uncertainty.turned(reduction[:-1, :-1], reduction[-1, :-1])
    census = replace(census, factor=request.scaling.factor(census.stats) * census.fitted)
    return from_parameters(*parameters, census, log_likelihood, uncertainty), report


def _climb(
    problem: Problem, sweep: Sweep, tol: float, max_iter: int, now: EMIterate
) -> Iterator[EMIterate]:
    """This iterate and every later one."""
    while True:
        if now.single_precision:
            # Each entry's share of the objective is rounded in proportion to 1 / noise.
            noise = now.state.noise[now.census.fitted]
            if noise.min() < FLOAT32_NOISE or 1 / np.mean(1 / noise) < 10 * FLOAT32_NOISE:
                raise NeedsDoublePrecision
        yield now
        if now.iterations < max_iter:
            now = starts.revived(now, problem) or now
        if now.finished(tol, max_iter):
            return
        now = advance(now, problem, sweep)


def _stopped_short(now: EMIterate, tol: float) -> bool:
    """Whether float32's rounding hid the gain from a step that was still large."""
    return now.single_precision and now.stalled and now.steps[-1] > tol
