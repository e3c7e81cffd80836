"""From one iterate of EM to the next: momentum, and how far there is still to go."""

from dataclasses import dataclass, field, replace

import numpy as np

from ppca_dask.blocks.rounding import LEAST_NOISE, resolves_likelihood
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.em.state import Problem, State, movement
from ppca_dask.solvers.em.step import Step, Totals
from ppca_dask.solvers.em.sweeps import Sweep

_SLOW = 0.5  # once steps shrink by less than this, momentum pays
_MOST_STEPS_AHEAD = 5
_LEAST_OF_MEDIAN = 0.1
_COOLING = 0.65
_STEP_PER_NAT = 4  # of each entry


@dataclass(frozen=True)
class EMIterate:
    """All that the next iteration needs."""

    side: int
    census: Census
    state: State
    stage: str = ""
    """Which of a fit's climbs this is part of."""
    heat: float = 0.0
    """The least noise that the next step may give a feature. It cools with each."""
    floor: float = np.inf
    """The same under a prior, whatever the heat. It follows the median noise, but never rises."""
    objective: np.ndarray = field(default_factory=lambda: np.empty(0))
    steps: np.ndarray = field(default_factory=lambda: np.empty(0))
    """How far each iteration moved the fit."""
    run: int = 0
    """How many iterations momentum has been building for."""
    stalled: bool = False
    """Whether rounding hid the last step's gain."""
    fell: bool = False
    """Whether the last step lowered the objective by more than rounding could."""
    change: float = 0.0
    """The last step, as a share of the size of the fit."""
    highest_noise: float = 0.0
    """The largest mean noise that an earlier iteration has used."""
    earlier: int = 0
    """Iterations before the last restart. They count against `max_iter`."""

    @property
    def iterations(self) -> int:
        return self.earlier + len(self.steps)

    @property
    def single_precision(self) -> bool:
        return self.state.dtype == np.float32

    def restarted(self, state: State) -> "EMIterate":
        return EMIterate(
            self.side, self.census, state, self.stage, self.heat, earlier=self.iterations
        )

    def carried_by(self, shared: bool) -> "EMIterate":
        """For a sweep that may not be of the kind which left these sums."""
        was_shared = self.state.latent is not None and np.ndim(self.state.latent.doubt) > 0
        return self if shared == was_shared else self.restarted(self.state.afresh())

    def in_float64(self) -> "EMIterate":
        state = self.state.afresh(np.float64)
        return replace(self.restarted(state), highest_noise=self.highest_noise)

    @property
    def residual(self) -> float:
        """The distance still to go, if steps keep shrinking as they have."""
        if len(self.steps) < 2:
            return _MOST_STEPS_AHEAD * float(self.steps[0]) if len(self.steps) else np.inf
        before, last = self.steps[-2:]
        ahead = last / (before - last) if last < before else np.inf
        return float(last * np.clip(ahead, 1, _MOST_STEPS_AHEAD))

    def converged(self, tol: float) -> bool:
        return not self.fell and (self.stalled or self.residual <= tol)

    def finished(self, tol: float) -> bool:
        return self.converged(tol) or self.fell or np.isnan(self.residual)

    def needs_float64(self, tol: float) -> bool:
        """Whether float32 rounds the noise away, or has hidden the gain from a large step."""
        hidden = self.fell or (self.stalled and self.steps[-1] > tol)
        return hidden or not resolves_likelihood(self.state.noise[self.census.fitted], variance=1)


def advance(now: EMIterate, problem: Problem, sweep: Sweep) -> EMIterate:
    """One iteration, with Nesterov's momentum wherever that raises the objective."""
    # Features that repeat each other would lose all their noise, and then dictate z.
    floor = _LEAST_OF_MEDIAN * np.median(now.state.noise[now.census.fitted]) * problem.has_prior
    now = replace(now, floor=min(now.floor, float(floor)))
    # float32 cannot work with less noise than this, and `needs_float64` well before it.
    least = max(now.heat, now.floor, LEAST_NOISE / 2 * now.single_precision)
    problem = replace(problem, noise=problem.noise.at_least(least))
    if now.state.carried is None:
        now = replace(now, state=sweep(Step(problem, now.state))[0])
    carried = _with_momentum(now, problem, sweep) if now.run else None
    state, totals = carried or sweep(Step(problem, now.state))
    run = now.run if carried else 0
    moved, change = movement(now.state, state, totals.products, problem.count)
    if problem.hasty:
        gain = abs(state.objective - now.state.objective) / problem.count.sum()
        moved = min(moved, _STEP_PER_NAT * gain)
    steps = np.append(now.steps, moved)
    # Plain EM cannot lower the objective. A shared scatter can, a little, and goes on regardless.
    objective = state.objective
    fell = not objective >= now.state.objective - state.rounding
    stalled = not (fell or problem.shared) and objective < now.state.objective
    if fell:
        state = now.state
    elif stalled:  # The step is kept, or rounding would choose between two different fits.
        state = replace(state, objective=now.state.objective)
    slow = run > 0 or (len(steps) > 1 and moved > _SLOW * steps[-2])
    return replace(
        now,
        state=state,
        objective=np.append(now.objective, objective if fell else state.objective),
        steps=steps,
        run=run + 1 if slow and totals.alignment > 0 else 0,
        stalled=stalled,
        fell=fell,
        heat=now.heat * _COOLING,
        change=change,
        highest_noise=max(now.highest_noise, float(now.state.noise[now.census.fitted].mean())),
    )


def _with_momentum(now: EMIterate, problem: Problem, sweep: Sweep) -> tuple[State, Totals] | None:
    state, totals = sweep(Step(problem, now.state, now.run / (now.run + 3)))
    return (state, totals) if state.objective >= now.state.objective else None
