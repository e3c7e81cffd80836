"""The gap model: factor analysis under a prior, which needs only to predict well."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.noise import Diagonal
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.climb import Climb
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.em.state import Problem
from ppca_dask.solvers.gaps.filled import filled_spectrum
from ppca_dask.solvers.gaps.hiding import HoldOut, hiding
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import Report, Request
from ppca_dask.solvers.spectral.tally import recount

DEFAULT_TOL = 0.02
_TIGHTEST = 1e-3  # Below this only spare components move, and they never stop.
_SPARE = 4  # With no more components than the data has, patterned gaps trap EM.
_NOISE = Diagonal(own_floor=1e-10)
_MOST = 0.8  # of the entries: a fit to fewer may have let components wither that the rest support
_NEARLY_ALL = 0.98
STARTING_PASSES = 4


@dataclass(frozen=True)
class Choice:
    """What a rehearsal has settled: any rank that was open, and a model to start from."""

    rank: int | None = None
    start: LatentModel | None = None


@dataclass
class GapFitter:
    """Fits gap models on a stream whose census is known. Together they obey `max_iter`."""

    stream: Stream
    planner: Planner
    request: Request
    checkpoint: Checkpoint
    census: Census
    """As the request scales the data."""
    rank: int
    few_gaps: bool = False
    """Whether the fit has no need of a gap model."""
    spent: int = 0
    """Iterations so far."""
    shared: bool = False
    report: Report = field(default_factory=lambda: Report("em"))
    """These describe the last gap model."""
    _seen: float = 1.0
    """The share of the entries that it was fitted to."""

    def __post_init__(self) -> None:
        self._recounted = self.planner.dtype == FLOAT64

    def components(self, q: int) -> int:
        """How many the gap model has, if q are to be reported."""
        return q + _SPARE

    def fit(
        self,
        k: int,
        start: LatentModel | None = None,
        hold_out: HoldOut | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> LatentModel:
        """A gap model of up to k components, strongest first, from a `start` of any rank.

        With a hold-out it takes at most half of the iterations that are left.
        """
        request, census = self.request, self._standard
        k = max(1, min(k, census.n_samples - 1, census.n_features))
        stream = hiding(self.stream, hold_out)
        self._follow(k)
        if hold_out:
            census = Census.take(*recount(stream), _NOISE.scaling(request.scaling))
            census = replace(census, factor=self._standard.factor * (census.stats.count > 0))
        left = (request.max_iter - self.spent) // (2 if hold_out else 1)
        limit = left if max_iter is None else min(left, max_iter)
        if tol is None:
            tol = DEFAULT_TOL
            if request.tol is not None and not hold_out:
                # Whoever sets a tolerance gets an answer that owes nothing to the hold-out.
                tol, start = request.tol and max(request.tol, _TIGHTEST), None
        if not hold_out and self._seen < _MOST:
            start = None
        if follows := bool(start and start.q == k and not hold_out and self._nearly_done):
            limit = 0

        stage = f"gap model of {k} on {census.rows.entries}"
        now = self.checkpoint.resume(EMIterate, stage)
        if now:
            self._follow(k, now.side, now.state.dtype)
            now = now.carried_by(self.shared)
        elif not hold_out and request.prior and request.noise.isotropic:
            self.checkpoint.forget()
        problem = Problem.of(census, _NOISE, k, True, self.shared)
        cold, dtype = not (now or start), self.planner.dtype
        if not now and start:
            now = EMIterate(stream.side, census, starts.from_model(start, problem, k, dtype), stage)
        elif not now:
            passes = STARTING_PASSES // (2 if self.shared else 1)
            spectrum = filled_spectrum(stream, census, k, request.seed, passes)
            now = EMIterate(stream.side, census, starts.from_filled(spectrum, _NOISE, dtype), stage)
            del spectrum
        first = now.state if cold else None
        climb = Climb(
            stream, problem, now, tol, limit, lambda: self._follow(k, stream.side, FLOAT64)
        )
        del now
        if first and not climb.starts_well():
            climb.now = starts.heated(climb.now, first, _NOISE)
        del first
        climb.run(self.checkpoint)

        if self.planner.dtype == FLOAT64:
            self.use_float64()
        self.spent += climb.now.iterations
        self.report = self.report if follows else climb.report()
        if not self.report.converged and limit == left:
            self.checkpoint.close()
        self._seen = census.rows.entries / self.census.rows.entries
        return climb.model(census)

    @property
    def _nearly_done(self) -> bool:
        """Whether the last model lacks only one M-step, which on large data spares a read."""
        return self.shared and self.report.converged and _NEARLY_ALL <= self._seen < 1

    def prepare(self) -> None:
        """Cut the stream as the first gap model will want it."""
        self._follow(self.components(self.rank))

    def use_float64(self) -> None:
        """For the stream and for the census, in whose rounding a small noise would be lost."""
        if not self._recounted:
            self._follow(self.planner.q, self.stream.side, FLOAT64)
            self.census = replace(self.census, stats=recount(self.stream)[1])
            self._recounted = True

    def _follow(self, k: int, side: int | None = None, dtype: np.dtype | None = None) -> None:
        census = self._standard
        self.planner = replace(self.planner, q=k, dtype=dtype or self.planner.dtype)
        seen = census.stats.count[census.fitted].min() / census.weight
        well_seen = seen >= 0.6 and census.rows.size >= 4 * k and not census.passive.any()
        plan = self.planner.gap_model(self.stream.schedule.cut, bool(well_seen), side)
        self.shared = plan.cost.shared
        self.stream.follow(plan.schedule)

    @property
    def _standard(self) -> Census:
        """With every feature that has any weight scaled to unit variance."""
        rows, stats = self.census.rows, self.census.stats
        return Census.take(rows, stats, _NOISE.scaling(self.request.scaling))


Rehearsal = Callable[[GapFitter], Choice]
