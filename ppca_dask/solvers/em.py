"""EM on the observed entries: for data with gaps, and for factor analysis."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import packed
from ppca_dask.maths.em import Problem, State, Step, movement
from ppca_dask.maths.model import LatentModel, from_parameters, reciprocal
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.regression import fade
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers import starts
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.request import NeedsDoublePrecision, Report, Request, Spectrum
from ppca_dask.solvers.sweeps import ByColumns, ByRows, Outcome

DEFAULT_TOL = 1e-3
_SMALL_ENTRIES, _SMALL_TOL = 1e5, 1e-4  # iterations on a small table cost next to nothing
_RARE = 20  # observations per coefficient, below which a feature keeps its own spread
_RARE_NUMBERS = 2**21  # the most that those spreads may take
_FLOAT32_NOISE = 1e-4  # float32 products cannot resolve a smaller share of noise
_SLOW = 0.5  # once steps shrink by less than this, momentum pays
_MOST_STEPS_AHEAD = 5
_POOR_START = 0.2  # gaps at random move the first fit by less, unless there are few samples
_TRIAL_ITERATIONS = 6
_SECOND_START_FEATURES = 500  # up to here, a second start on the covariance costs little
_WORTH_CHANGING = 0.05  # nats


@dataclass(frozen=True)
class Iterate:
    """All that the next iteration needs."""

    side: int
    census: Census
    state: State
    objective: np.ndarray = field(default_factory=lambda: np.empty(0))
    steps: np.ndarray = field(default_factory=lambda: np.empty(0))
    """How far each iteration moved the fit."""
    run: int = 0
    """How many iterations momentum has been building for."""
    stalled: bool = False
    change: float = 0.0
    """The last step, as a share of the size of the fit."""

    @property
    def residual(self) -> float:
        """The distance still to go, if steps keep shrinking as they have."""
        if len(self.steps) < 2:
            return _MOST_STEPS_AHEAD * float(self.steps[0]) if len(self.steps) else np.inf
        before, last = self.steps[-2:]
        ahead = last / (before - last) if last < before else np.inf
        return float(last * np.clip(ahead, 1, _MOST_STEPS_AHEAD))


def begin(spectrum: Spectrum, request: Request, side: int, dtype: np.dtype) -> Iterate:
    return Iterate(side, spectrum.census, starts.from_filled(spectrum, request.noise, dtype))


def solve(
    stream: Stream, request: Request, now: Iterate, moments: Moments | None, checkpoint: Checkpoint
) -> tuple[LatentModel, Report]:
    """Iterate from `now`: on the moments if there are any, and else on the stream."""
    census, problem = now.census, _problem(now, request)
    sweep: Callable[[Step], Outcome] = ByRows(moments or stream)
    if moments is None and stream.side != ROWS:
        sweep = ByColumns(stream)
    small = moments is not None or problem.count.sum() < _SMALL_ENTRIES
    tol = request.tol if request.tol is not None else _SMALL_TOL if small else DEFAULT_TOL
    jacobian = float(problem.count[census.fitted] @ np.log(problem.factor[census.fitted]))

    def unfinished(now: Iterate) -> bool:
        return now.residual > tol and not now.stalled and len(now.steps) < request.max_iter

    if (start := now.state).carried is None:
        now = _advance(now, problem, sweep)
        if census.n_gaps and now.change > _POOR_START:
            now = Iterate(now.side, census, start)
            now = _advance(_better_start(now, problem, sweep), problem, sweep)
    del start
    while True:
        if now.state.estimate.used.dtype == np.float32 and now.state.noise.min() < _FLOAT32_NOISE:
            raise NeedsDoublePrecision
        checkpoint.save(now)
        stream.progress.note(now.state.objective + jacobian, now.residual)
        if not unfinished(now):
            break
        now = _advance(now, problem, sweep)
    if moments is not None and census.n_features < min(census.n_samples, _SECOND_START_FEATURES):
        q = len(now.state.latent_prior.mean)
        other = Iterate(now.side, census, starts.from_partial_variances(moments, problem, q))
        while unfinished(other):
            other = _advance(other, problem, sweep)
        now = other if other.state.objective > now.state.objective + _WORTH_CHANGING else now
    report = Report(
        solver="em" if moments is None else "covariance",
        converged=now.stalled or now.residual <= tol,
        residual=now.residual,
        objective=(now.objective + jacobian).tolist(),
    )
    state, uncertainty = now.state, None
    del now
    if problem.has_prior:
        state, _, uncertainty = sweep(Step(problem, state, last=True))
    stream.release()
    # Back to a standard normal z and the input's units.
    inverse, reduction = reciprocal(problem.factor), state.reduction
    coefficients = reduction @ state.estimate.used[:-1]
    coefficients *= inverse
    noise, log_likelihood = state.noise * inverse**2, state.objective + jacobian
    del state, problem
    uncertainty = uncertainty and uncertainty.turned(reduction[:-1, :-1], reduction[-1, :-1])
    census = replace(census, factor=request.scaling.factor(census.stats) * census.fitted)
    mean, loadings = census.stats.mean + coefficients[-1], coefficients[:-1]
    return from_parameters(mean, loadings, noise, census, log_likelihood, uncertainty), report


def _problem(now: Iterate, request: Request) -> Problem:
    census, q = now.census, len(now.state.latent_prior.mean)
    factor = census.factor / np.sqrt(census.total_variance / census.n_features)
    count = census.stats.count * census.fitted
    weight = np.zeros(len(count))
    if request.prior:
        weight[census.fitted] = fade(count[census.fitted], census.n_samples, q)
    rare = np.zeros(len(count), bool)
    candidates = np.flatnonzero(census.fitted & (count < _RARE * (q + 1)))
    rarest = np.argsort(count[candidates], kind="stable")[: _RARE_NUMBERS // packed.size(q + 1)]
    rare[candidates[rarest]] = True
    return Problem(
        noise=request.noise,
        centre=census.stats.mean,
        factor=factor,
        count=count,
        squares=census.stats.squares * factor**2,
        fade=weight,
        rare=rare,
        has_prior=bool(weight.any()),
    )


def _better_start(filled: Iterate, problem: Problem, sweep: Callable[[Step], Outcome]) -> Iterate:
    """This start or an annealed one, whichever is ahead after a few iterations."""

    def promise(now: Iterate) -> float:
        for _ in range(_TRIAL_ITERATIONS):
            now = _advance(now, problem, sweep)
        return now.state.objective

    annealed = replace(filled, state=starts.annealed(filled.state, problem, sweep))
    return max(filled, annealed, key=promise)


def _advance(now: Iterate, problem: Problem, sweep: Callable[[Step], Outcome]) -> Iterate:
    """One iteration, with Nesterov's momentum wherever that raises the objective."""
    if now.state.carried is None:
        now = replace(now, state=sweep(Step(problem, now.state))[0])
    state, totals, _ = sweep(Step(problem, now.state, now.run / (now.run + 3)))
    run = now.run
    if run and not state.objective >= now.state.objective:
        del state
        state, totals, _ = sweep(Step(problem, now.state))
        run = 0
    moved, change = movement(now.state, state, totals.products, problem.count)
    steps = np.append(now.steps, moved)
    # Plain EM cannot lower the objective, so if it seems to, only rounding is left.
    stalled = not state.objective >= now.state.objective
    if stalled:
        state = now.state
    slow = run > 0 or (len(steps) > 1 and moved > _SLOW * steps[-2])
    return replace(
        now,
        state=state,
        objective=np.append(now.objective, state.objective),
        steps=steps,
        run=run + 1 if slow and totals.alignment > 0 else 0,
        stalled=stalled,
        change=change,
    )
