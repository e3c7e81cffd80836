"""The gap model: factor analysis under a prior, which needs only to predict well."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.matrix import Field, TiledMatrix
from ppca_dask.engine.resources import find_resources
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import NOISE_FLOOR, LatentModel
from ppca_dask.maths.moments import ColumnStats, RowStats
from ppca_dask.maths.noise import Diagonal
from ppca_dask.maths.scaling import Census, seldom_seen
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.climb import Climb
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.em.state import Problem
from ppca_dask.solvers.gaps.filled import filled_spectrum
from ppca_dask.solvers.gaps.hiding import Hiding, HoldOut
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import Report, Request, Spectrum
from ppca_dask.solvers.spectral.tally import recount

DEFAULT_TOL = 0.02
_TIGHTEST = 1e-3  # Below this only spare components move, and they never stop.
_SPARE = 4  # With no more components than the data has, patterned gaps trap EM.
_NOISE = Diagonal(own_floor=NOISE_FLOOR)
_WELL_SEEN = {False: 0.6, True: 0.4}  # of the samples, if the gaps are not or are scattered
_UNSURE = 20  # values, of which one bad one can double a spread
_MOST = 0.85  # of the entries: a fit to fewer may have let components wither that the rest support
_NEARLY_ALL = 0.99  # On large data, the rest is not worth the passes that it would take.
_MANY_ENTRIES, _MUCH_WORK = 2**23, 2**27  # the work of a pass is its entries times k²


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
    scattered: bool = False
    """Whether the gaps are known to split the samples into no groups."""
    samples: Callable[[], Iterator[np.ndarray]] | None = None
    """Gives any that are in memory, with NaN in their gaps."""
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

        If another climb is to follow, it takes at most half of the iterations that are left.
        """
        request, whole = self.request, self._standard
        k = max(1, min(k, whole.n_samples - 1, whole.n_features))
        if tol is None:
            tol = DEFAULT_TOL
            if request.tol is not None and not hold_out:
                tol = request.tol and max(request.tol, _TIGHTEST)
        start = start if hold_out else self.as_start(start)
        if start and start.q == k and not hold_out and self.saw_enough:
            return start
        last = not hold_out and request.prior and request.noise.isotropic
        left = (request.max_iter - self.spent) // (1 if last else 2)
        limit = left if max_iter is None else min(left, max_iter)

        climb = self._begin(k, start, hold_out, tol, limit)
        climb.run(self.checkpoint if limit > 1 else None)
        self.report, census = climb.report(), climb.now.census
        self.spent += climb.now.iterations
        self._seen = census.rows.entries / whole.rows.entries
        if not self.report.converged and limit == left:
            self.checkpoint.close()
        return_memory()
        model = climb.model(census, with_axes=False)
        if self.planner.dtype == FLOAT64:
            self.use_float64()
        return model

    @contextmanager
    def on_samples(self, values: np.ndarray) -> Iterator["GapFitter"]:
        """A fitter for a few of the samples, which are in memory."""
        memory, matrix = self.stream.resources.client_memory, TiledMatrix((Field(values),))
        with Stream(matrix, find_resources(memory, lazy=False), progress=False) as stream:
            planner = replace(self.planner, matrix=matrix, resources=stream.resources)
            stream.follow(planner.em(None).schedule)
            census = Census.take(*recount(stream), self.request.scaling)
            checkpoint = Checkpoint(None, self.request)
            few = replace(
                self, stream=stream, planner=planner, checkpoint=checkpoint, census=census
            )
            yield few
            self.spent = few.spent

    @property
    def saw_enough(self) -> bool:
        """Whether the last gap model, fitted without a hold-out, can stand for a fit to all."""
        return _NEARLY_ALL <= self._seen < 1 and self._large and self.request.tol is None

    def as_start(self, last: LatentModel | None) -> LatentModel | None:
        """The last gap model, if a fit to all the entries should begin at it."""
        # Whoever sets a tolerance gets an answer that owes nothing to the hold-out.
        return last if self.request.tol is None and self._seen >= _MOST else None

    def _begin(
        self, k: int, start: LatentModel | None, hold_out: HoldOut | None, tol: float, limit: int
    ) -> Climb:
        """At the checkpoint, at the `start`, or else at the fit with the gaps set to the mean."""
        self._follow(k)
        census, dtype = self._standard, self.planner.dtype
        stream: Any = Hiding(self.stream, hold_out) if hold_out else self.stream
        spectrum, resuming = None, self.checkpoint.stage
        if not start and (hold_out or not resuming):
            spectrum = self._filled(stream, k)
        if hold_out:
            # With its own scale: a rare feature's spread would give its hidden values away.
            rows, stats = stream.statistics()
            census = _standardised(rows, stats, self.request)

        stage = f"gap model of {k} on {census.rows.entries}"
        if now := self.checkpoint.resume(EMIterate, stage):
            self._follow(k, now.side, now.state.dtype)
            now = now.carried_by(self.shared)
        elif not hold_out and self.request.prior and self.request.noise.isotropic:
            self.checkpoint.forget()
        problem = Problem.of(census, _NOISE, k, True, self.shared)
        problem = replace(problem, hasty=self.hasty(k) or (self.scattered and self._dear(k)))
        climbing = partial(
            Climb,
            stream,
            problem,
            tol=tol,
            max_iter=limit,
            in_float64=lambda: self._follow(k, self.stream.side, FLOAT64),
        )
        if now:
            return climbing(now)
        if start:
            state = starts.from_model(start, problem, k, dtype)
            return climbing(EMIterate(stream.side, census, state, stage))
        state = starts.from_filled(spectrum or self._filled(stream, k), _NOISE, dtype)
        del spectrum
        climb = climbing(EMIterate(stream.side, census, state, stage))
        if limit and not climb.starts_well() and limit > 1 and not self.scattered:
            climb.now = starts.heated(climb.now, state, _NOISE)
        return climb

    def hasty(self, k: int) -> bool:
        """Whether passes are dear, and what exact sums would add is not worth them."""
        return self.shared or (self._dear(k) and self._well_seen(k))

    def _dear(self, k: int) -> bool:
        return self._large or self.census.rows.entries * k**2 > _MUCH_WORK

    def _filled(self, stream: Stream, k: int) -> Spectrum:
        samples = self.samples() if self.samples and self._large and self._well_seen(k) else None
        return filled_spectrum(stream, self._standard, k, self.request.seed, samples)

    @property
    def _large(self) -> bool:
        return self.census.rows.entries > _MANY_ENTRIES

    def _well_seen(self, k: int) -> bool:
        census = self._standard
        seen = census.stats.count[census.fitted].min() / census.weight
        return bool(
            seen >= _WELL_SEEN[self.scattered]
            and census.rows.size >= 4 * k
            and not census.passive.any()
        )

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
        self.planner = replace(self.planner, q=k, dtype=dtype or self.planner.dtype)
        plan = self.planner.gap_model(self.stream.schedule.cut, self._well_seen(k), side)
        self.shared = plan.cost.shared
        self.stream.follow(plan.schedule)

    @property
    def _standard(self) -> Census:
        return _standardised(self.census.rows, self.census.stats, self.request)


def _standardised(rows: RowStats, stats: ColumnStats, request: Request) -> Census:
    """With every feature that has any weight scaled to about unit variance.

    A few values say little of a feature's spread, so its logarithm is drawn towards the others',
    as far as those agree with each other.
    """
    census = Census.take(rows, stats, _NOISE.scaling(request.scaling))
    varying, seldom = census.fitted & stats.varies, seldom_seen(stats, rows, _UNSURE)
    rare, others = varying & seldom, np.log(stats.variance[varying & ~seldom])
    if not rare.any() or len(others) < 3:
        return census
    count = np.maximum(stats.count[rare] / rows.unit, 2)
    own, pull = np.log(stats.variance[rare] * count / (count - 1)), 4 / (others.var() + 0.2)
    factor = census.factor.copy()
    factor[rare] = np.exp(-((count - 1) * own + pull * others.mean()) / (count - 1 + pull) / 2)
    return replace(census, factor=factor)


Rehearsal = Callable[[GapFitter], Choice]
