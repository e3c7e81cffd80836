"""EM on the observed entries: for data with gaps, and for factor analysis."""

from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.blocks.rounding import resolves_likelihood
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import LatentModel, Uncertainty, from_parameters
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.noise import Diagonal
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import reciprocal
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.iteration import EMIterate, advance
from ppca_dask.solvers.em.state import Parameters, Problem
from ppca_dask.solvers.em.step import Step
from ppca_dask.solvers.em.sweeps import ByColumns, ByRows, Sweep
from ppca_dask.solvers.request import Report, Request, Status

DEFAULT_TOL = 1e-3
_SMALL_ENTRIES, _SMALL_TOL = 1e5, 1e-4  # iterations on a small table cost next to nothing
_WORTH_CHANGING = 0.05  # nats


@dataclass(frozen=True)
class Maximum:
    """Where a climb has ended, in the input's units."""

    census: Census
    parameters: Parameters
    log_likelihood: float
    uncertainty: Uncertainty | None
    report: Report

    def model(self) -> LatentModel:
        found = self.parameters.mean, self.parameters.loadings, self.parameters.own
        return from_parameters(*found, self.census, self.log_likelihood, self.uncertainty)


class Climb:
    """Iterates on the moments if there are any, and else on the stream.

    Iterates are large, so only this object holds one, and each replaces the last.
    """

    def __init__(
        self, stream: Stream, request: Request, start: EMIterate, moments: Moments | None = None
    ) -> None:
        self.stream, self.request, self.now, self.moments = stream, request, start, moments
        self.problem = Problem.of(start.census, request.noise, start.state.q, request.prior)
        self.sweep: Sweep = ByRows(moments or stream) if start.side == ROWS else ByColumns(stream)
        small = moments is not None or self.problem.count.sum() < _SMALL_ENTRIES
        self.tol = request.tol if request.tol is not None else _SMALL_TOL if small else DEFAULT_TOL

    def run(self, checkpoint: Checkpoint) -> Status:
        if self.now.state.carried is None:
            self.now = starts.set_off(self.now, self.problem, self.sweep, self.request.max_iter)
        status = self._ascend(checkpoint)
        if status is not Status.DONE:
            return status
        if not (second := starts.second_start(self.now, self.problem, self.moments or self.stream)):
            return status
        first, self.now = self.now, second
        status = self._ascend(None)
        gain = self.now.state.objective - first.state.objective
        if status is not Status.TOO_STEEP and not gain > _WORTH_CHANGING:
            self.now, status = first, Status.DONE
        return status

    def _ascend(self, checkpoint: Checkpoint | None) -> Status:
        problem, tol, max_iter = self.problem, self.tol, self.request.max_iter
        single, fitted = self.now.single_precision, self.now.census.fitted
        while not single or resolves_likelihood(self.now.state.noise[fitted], variance=1):
            if checkpoint:
                checkpoint.save(self.now)
                objective = problem.reported(self.now.state.objective)
                self.stream.progress.note(objective, self.now.residual)
            if self.now.iterations < max_iter:
                self.now = starts.revived(self.now, problem) or self.now
            if self.now.finished(tol, max_iter):
                short = single and self.now.stalled and self.now.steps[-1] > tol
                return Status.STALLED if short else Status.DONE
            self.now = advance(self.now, problem, self.sweep)
        return Status.TOO_STEEP

    def finish(self) -> Maximum:
        problem, census = self.problem, self.now.census
        report = Report(
            solver="em" if self.moments is None else "covariance",
            converged=self.now.converged(self.tol),
            residual=self.now.residual,
            objective=problem.reported(self.now.objective).tolist(),
        )
        factor, doubt = problem.factor, self._measure() if problem.has_prior else None
        if census.passive.any():
            factor, doubt = self._add_passive(doubt)

        state = self.now.state
        standard, inverse = state.standardised(), reciprocal(factor)
        standard.coefficients[:] *= inverse
        standard.mean[:] += problem.centre
        standard.own[:] *= inverse**2
        doubt = doubt and doubt.turned(state.reduction[:-1, :-1], state.reduction[-1, :-1])
        asked = self.request.scaling.factor(census.rows, census.stats) * census.fitted
        log_likelihood = problem.reported(state.objective)
        return Maximum(replace(census, factor=asked), standard, log_likelihood, doubt, report)

    def _measure(self) -> Uncertainty | None:
        """One more pass, after which the objective is the likelihood and not its bound."""
        state, _, doubt = self.sweep(Step(self.problem, self.now.state, last=True))
        self.now = replace(self.now, state=state)
        return doubt

    def _add_passive(self, doubt: Uncertainty | None) -> tuple[np.ndarray, Uncertainty | None]:
        """One M-step for the features of zero weight, each with a noise of its own.

        Return the factors of all the features that now have parameters, and their uncertainty.
        """
        census, state = self.now.census, self.now.state
        passive, typical = census.passive, float(np.median(state.noise[census.fitted]))
        census = replace(census, factor=reciprocal(np.sqrt(census.stats.variance)) * passive)
        problem = Problem.of(census, Diagonal(), state.q, self.request.prior)
        problem = replace(problem, rare=np.zeros_like(passive))
        prior = state.earlier_loadings_prior
        before = replace(state, common=typical, typical_noise=typical, loadings_prior=prior)
        estimate, more = self.sweep.maximise(Step(problem, before, last=True))
        found = estimate.used[passive]
        state.estimate.used[passive] = replace(found, own=found.own / state.common)
        if doubt and more:
            variance, shared = doubt.variance + more.variance, doubt.shared + more.shared
            doubt = replace(doubt, variance=variance, shared=shared)
        return self.problem.factor + problem.factor, doubt
