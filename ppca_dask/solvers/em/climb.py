"""EM on the observed entries, from a start to a maximum."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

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
from ppca_dask.solvers.em.state import Problem, State
from ppca_dask.solvers.em.step import Step
from ppca_dask.solvers.em.sweeps import ByColumns, ByRows, Sweep
from ppca_dask.solvers.request import Report
from ppca_dask.solvers.spectral.tally import recount

_POOR_START = 0.2  # gaps at random move the first fit by less, unless there are few samples
_MANY_GAPS = 0.4  # With more, even a start that has mistaken their pattern moves slowly.
_WORTH_CHANGING = 0.05  # nats


@dataclass
class Climb:
    """Iterates on the moments if there are any, and else on the stream.

    Iterates are large, so only this object holds one, and each replaces the last.
    """

    stream: Stream
    problem: Problem
    now: EMIterate
    tol: float
    max_iter: int
    in_float64: Callable[[], object]
    """Makes the stream's blocks float64."""
    moments: Moments | None = None

    @property
    def _sweep(self) -> Sweep:
        by_rows = self.now.side == ROWS
        return ByRows(self.moments or self.stream) if by_rows else ByColumns(self.stream)

    def starts_well(self) -> bool:
        """Take the first step. If it is long, the gaps have a pattern that the start mistook."""
        self._advance()
        gaps = self.now.census.gap_fraction
        return not gaps or (self.now.change <= _POOR_START and gaps <= _MANY_GAPS)

    def run(self, checkpoint: Checkpoint | None) -> None:
        while True:
            if checkpoint:
                checkpoint.save(self.now)
            if self.now.iterations >= self.max_iter:
                return
            self.now = starts.revived(self.now, self.problem) or self.now
            if self.now.single_precision and self.now.needs_float64(self.tol):
                self._go_on_in_float64()
            if self.now.finished(self.tol):
                return
            self._advance()

    def _advance(self) -> None:
        self.now = advance(self.now, self.problem, self._sweep)
        objective = self.problem.reported(self.now.state.objective)
        self.stream.progress.note(objective, self.now.residual)

    def _go_on_in_float64(self) -> None:
        """The noise is what is left of each feature's sum of squares, so those are taken again."""
        self.in_float64()
        old, census = self.problem, replace(self.now.census, stats=recount(self.stream)[1])
        self.now = replace(self.now.in_float64(), census=census)
        new = Problem.of(census, old.noise, self.now.state.q, old.has_prior, old.shared)
        self.problem = replace(new, hasty=old.hasty)

    def try_second_start(self) -> None:
        """Climb again from factor analysis's other start, and keep the better maximum."""
        if self.now.iterations >= self.max_iter or self.now.fell or self.problem.has_prior:
            return
        first = self.now
        if second := starts.second_start(first, self.problem, self.moments or self.stream):
            self.now = second
            self.run(None)
            if not self.now.state.objective - first.state.objective > _WORTH_CHANGING:
                self.now = first

    def report(self) -> Report:
        return Report(
            solver="em" if self.moments is None else "covariance",
            converged=self.now.converged(self.tol),
            residual=self.now.residual,
            objective=self.problem.reported(self.now.objective).tolist(),
        )

    def model(self, asked: Census, with_axes: bool = True) -> LatentModel:
        """In the input's units, with the components of the data as `asked` scales it.

        Under the prior its `log_likelihood` is only a bound.
        """
        problem, census, state = self.problem, self.now.census, self.now.state
        if state.carried is None:
            state = self._sweep(Step(problem, state))[0]
        factor, doubt, before = problem.factor, None, state
        if problem.has_prior:
            estimate, doubt = self._sweep.maximise(Step(problem, state, last=True))
            state = replace(state, estimate=estimate, latent_prior=state.next_latent_prior)
        elif not problem.noise.isotropic:
            doubt = _exact_fits(problem, census, state.q)
        if census.passive.any():
            factor, doubt = self._add_passive(before, state, doubt)

        standard, inverse = state.standardised(), reciprocal(factor)
        standard.coefficients[:] *= inverse
        standard.mean[:] += problem.centre
        standard.own[:] *= inverse**2
        doubt = doubt and doubt.turned(state.reduction[:-1, :-1], state.reduction[-1, :-1])
        found = standard.mean, standard.loadings, standard.own
        asked = replace(asked, factor=asked.factor * census.fitted)
        return from_parameters(*found, asked, problem.reported(state.objective), doubt, with_axes)

    def _add_passive(
        self, before: State, state: State, doubt: Uncertainty | None
    ) -> tuple[np.ndarray, Uncertainty | None]:
        """One M-step, from `before` to `state`, for the features of zero weight.

        Each has a noise of its own. Return the factors of all the features that now have
        parameters, and their uncertainty.
        """
        census, fitted = self.now.census, self.problem
        passive, typical = census.passive, float(np.median(state.noise[census.fitted]))
        census = replace(census, factor=reciprocal(np.sqrt(census.stats.variance)) * passive)
        problem = Problem.of(census, Diagonal(), state.q, fitted.has_prior, fitted.shared)
        problem = replace(problem, rare=np.zeros_like(passive))
        before = replace(before, common=typical, typical_noise=typical)
        estimate, more = self._sweep.maximise(Step(problem, before, last=True))
        found = estimate.used[passive]
        state.estimate.used[passive] = replace(found, own=found.own / state.common)
        if doubt and more:
            variance, shared = doubt.variance + more.variance, doubt.shared + more.shared
            doubt = replace(doubt, variance=variance, shared=shared)
        return fitted.factor + problem.factor, doubt


def _exact_fits(problem: Problem, census: Census, q: int) -> Uncertainty | None:
    """Maximum likelihood leaves no noise in a feature that is seen too seldom to show any."""
    exact = census.fitted & (problem.count <= q + 1)
    if not (census.n_gaps and exact.any()):
        return None
    return Uncertainty.plain(exact * reciprocal(problem.factor) ** 2, np.zeros(len(exact)), q)
