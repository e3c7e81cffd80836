"""From one iterate of EM to the next: momentum, and how far there is still to go."""

from dataclasses import dataclass, field, replace

import numpy as np

from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.em.state import Estimate, Problem, State, movement
from ppca_dask.solvers.em.step import Step, Totals
from ppca_dask.solvers.em.sweeps import Sweep

_SLOW = 0.5  # once steps shrink by less than this, momentum pays
_MOST_STEPS_AHEAD = 5


@dataclass(frozen=True)
class EMIterate:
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
        return EMIterate(self.side, self.census, state, earlier=self.iterations)

    def in_float64(self) -> "EMIterate":
        used = self.state.estimate.used.astype(np.float64)
        state = replace(self.state, estimate=Estimate(used, used), carried=None, objective=-np.inf)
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
        return self.stalled or self.residual <= tol

    def finished(self, tol: float, max_iter: int) -> bool:
        return self.converged(tol) or np.isnan(self.residual) or self.iterations >= max_iter


def advance(now: EMIterate, problem: Problem, sweep: Sweep) -> EMIterate:
    """One iteration, with Nesterov's momentum wherever that raises the objective."""
    if now.state.carried is None:
        now = replace(now, state=sweep(Step(problem, now.state))[0])
    carried = _with_momentum(now, problem, sweep) if now.run else None
    state, totals = carried or sweep(Step(problem, now.state))[:2]
    run = now.run if carried else 0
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
        highest_noise=max(now.highest_noise, float(now.state.noise[now.census.fitted].mean())),
    )


def _with_momentum(now: EMIterate, problem: Problem, sweep: Sweep) -> tuple[State, Totals] | None:
    state, totals, _ = sweep(Step(problem, now.state, now.run / (now.run + 3)))
    return (state, totals) if state.objective >= now.state.objective else None
