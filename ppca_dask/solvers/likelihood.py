"""The maximum of the likelihood by EM: for factor analysis, and for gaps with no prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em.climb import Climb
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.em.state import Problem, State
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import Report, Request

STAGE = "model"
DEFAULT_TOL = 1e-3
_SMALL_ENTRIES, _SMALL_TOL = 1e5, 1e-4  # iterations on a small table cost next to nothing

Start = Callable[[Problem, np.dtype], State]


@dataclass
class Ascent:
    """Of the model that the request asks for. It iterates on the `moments`, if there are any."""

    stream: Stream
    planner: Planner
    request: Request
    census: Census
    q: int
    prior: bool = False
    moments: Moments | None = None

    def begin(self, start: Start, earlier: int = 0) -> Climb:
        """After `earlier` iterations, which count against `max_iter`."""
        self._follow(None, self.planner.dtype)
        side, dtype = (ROWS, FLOAT64) if self.moments else (self.stream.side, self.planner.dtype)
        state = start(self._problem(), dtype)
        return self.resume(EMIterate(side, self.census, state, STAGE, earlier=earlier))

    def resume(self, now: EMIterate) -> Climb:
        self._follow(now.side, now.state.dtype)
        problem, tol = self._problem(), self.request.tol
        if tol is None:
            small = self.moments is not None or problem.count.sum() < _SMALL_ENTRIES
            tol = _SMALL_TOL if small else DEFAULT_TOL
        side, max_iter = now.side, self.request.max_iter
        return Climb(
            self.stream,
            problem,
            now,
            tol,
            max_iter,
            lambda: self._follow(side, FLOAT64),
            self.moments,
        )

    def finish(self, climb: Climb, checkpoint: Checkpoint) -> tuple[LatentModel, Report]:
        checkpoint.forget()
        climb.run(checkpoint)
        climb.try_second_start()
        asked = Census.take(self.census.rows, self.census.stats, self.request.scaling)
        return climb.model(asked), climb.report()

    def _problem(self) -> Problem:
        return Problem.of(self.census, self.request.noise, self.q, self.prior)

    def _follow(self, side: int | None, dtype: np.dtype) -> None:
        if self.moments is None:
            planner = replace(self.planner, q=self.q, dtype=dtype)
            self.stream.follow(planner.em(self.stream.schedule.cut, side).schedule)
