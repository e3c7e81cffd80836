"""Fits without some entries, which choose the rank and check the fill before the fit on all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.matrix import TiledMatrix
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.threads import blas_threads
from ppca_dask.engine.tile import Change, Tile
from ppca_dask.filling import holdout, ranks, strays
from ppca_dask.filling.holdout import HoldOut
from ppca_dask.filling.local.sizing import Sizing
from ppca_dask.filling.local.tuning import Surroundings, tune
from ppca_dask.filling.pattern import Probe
from ppca_dask.filling.validation import FEWEST_ENTRIES, Checks, Scores, Trial, Validation
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.subspace import reciprocal
from ppca_dask.solvers import fit as fitting
from ppca_dask.solvers.gaps import Choice, GapFitter
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.request import Request

_FEW_GAPS = 0.01
_ENOUGH_TO_CHOOSE, _ENOUGH_TO_CHECK = 500, 2000  # held-out entries
_LEFT_OUT = 2**17  # entries of complete data
# For PPCA, whose solvers find many components for the price of a few, and for factor analysis.
_FIRST_SIZE, _ITERATIONS = {True: 32, False: 8}, {True: 3, False: 20}
_COMPONENT_BYTES = 256  # for each feature: the first size must leave a solver room
_ROUGH = 0.02  # a tolerance at which components predict as well as they ever will
_STANDS_OUT = 25  # times the median variance


def first_plan(matrix: TiledMatrix, request: Request, resources: Resources) -> Plan:
    """The fit's plan. For "cv" it is that of the default rank, with the passes that choose."""
    if request.rank != "cv":
        return fitting.plan(matrix, request, resources)
    plan = fitting.plan(matrix, replace(request, rank=None), resources)
    return replace(plan, passes=1 + 2 * plan.passes)


@dataclass
class Rehearsal:
    """What the fits without a hold-out have shown. It is `fit`'s hook."""

    seed: int
    surroundings: Callable[[], Surroundings | None]
    trial: Trial | None = None
    """Kept only while local filling may yet be tuned on it: it is as large as a model."""
    scores: Scores | None = None
    gap_fraction: float = 0.0
    stray: strays.Stray | None = None
    _sample: tuple[np.ndarray, np.ndarray] | None = None
    """The rows that hold-outs are made of, and their values."""
    _final: bool = False
    """Whether the model that was checked is kept as the gap model."""
    _unlearning: tuple[Change, ...] = ()

    def settle_rank(self, stream: Stream, request: Request) -> Request:
        """Resolve "cv" for data with next to no gaps, which needs no gap model to do it.

        The solver for complete data runs without some whole samples, and each of those is then
        predicted from part of itself.
        """
        if request.rank != "cv":
            return request
        first_plan(stream.matrix, request, stream.resources)  # Refuse before anything is read.
        rng = self._rng()
        chosen = holdout.choose_rows(stream, rng)
        pieces = stream.scan("hold out", holdout.piece_of, chosen, 8 * len(chosen) * stream.width)
        rows, values = self._sample = holdout.assemble(pieces, chosen, stream.width)
        missing = np.isnan(values).sum(axis=0)
        missing = missing[missing < len(rows)]
        varying = int(
            np.sum(np.fmax.reduce(values, initial=-np.inf) > np.fmin.reduce(values, initial=np.inf))
        )
        if len(rows) < 4 or varying < 3:
            return replace(request, rank=1)
        if missing.mean() >= _FEW_GAPS * len(rows):
            return request

        steps = stream.matrix.steps
        weights = np.ones(stream.matrix.shape[0]) if steps.weights is None else steps.weights.copy()
        n = int(np.count_nonzero(weights)) * len(rows) // len(chosen)
        out = np.sort(rng.permutation(len(rows))[: min(n // 4, max(_LEFT_OUT // stream.width, 32))])
        hold_out = HoldOut(rows[out], values[out], holdout.scattered_gaps(values[out], rng))
        weights[hold_out.rows] = 0
        stream.take(replace(steps, weights=weights))
        isotropic = request.noise.isotropic
        room = max(4, int(stream.resources.client_memory / _COMPONENT_BYTES / stream.width))
        fits = _Fits(stream, request, min(n - len(out) - 2, varying - 1))
        errors = ranks.of_each_left_out(hold_out.values)
        model, _ = ranks.best_model(fits, min(_FIRST_SIZE[isotropic], room), errors, isotropic)
        stream.take(steps)
        self._score(Trial(hold_out, model, model.mean), stream)
        return replace(request, rank=model.q)

    def __call__(self, fitter: GapFitter) -> Choice:
        request, variance = fitter.request, fitter.census.stats.variance
        self.gap_fraction = fitter.census.gap_fraction
        wanted = request.rank == "cv" or (request.prior and not fitter.few_gaps)
        thinned = None
        odd = variance.max() > _STANDS_OUT * np.median(variance[variance > 0])
        if wanted or (odd and not fitter.stream.matrix.packed):  # Calls cannot hold a stray.
            thinned = self._survey(fitter, wanted)
        if not (wanted and (hold_out := self._hold_out(fitter))):
            return Choice(fitter.rank if request.rank == "cv" else None)
        fitter.samples = hold_out.seen_rows
        with self._rehearser(fitter, hold_out, thinned) as rehearser:
            choice = _choose(rehearser, hold_out, hold_out.hider(thinned[0] if thinned else None))
        if request.prior and choice.start:  # Else the gap model is not what fills.
            means = _means_without(hold_out, fitter)
            self._score(Trial(hold_out, choice.start, means), fitter.stream)
            self._final = fitter.saw_enough
        return choice

    @contextmanager
    def _rehearser(
        self, fitter: GapFitter, hold_out: HoldOut, thinned: tuple[np.ndarray, np.ndarray] | None
    ) -> Iterator[GapFitter]:
        """A fitter for any thinned samples or else for all, whose steps never saw the hold-out."""
        stream, steps = fitter.stream, fitter.stream.matrix.steps
        for change in self._unlearning:
            for rows, values in filter(None, [(hold_out.rows, hold_out.values), thinned]):
                change.apply(Tile(values, rows, np.arange(stream.width)), values.dtype)
        if thinned:
            with fitter.on_samples(thinned[1]) as few:
                yield few
        elif self._unlearning:
            stream.take(replace(steps, changes=(*steps.changes, *self._unlearning)))
            yield fitter
            stream.take(steps)
        else:
            yield fitter
        self._unlearning = ()

    def checks(self, stream: Stream, fit: fitting.Fit) -> Checks:
        """For the model that was then fitted to everything."""
        if (scores := self.scores) is None:
            return Checks(self.gap_fraction)
        memory, validation = stream.resources.client_memory, scores.validation
        return_memory()
        calibration = scores.calibration
        if fit.gap_model and not self._final:
            calibration = scores.carried_over(fit.gap_model, memory)
        checks = Checks(self.gap_fraction, validation, calibration)
        trial, around = self.trial, self._around
        sizing = trial and Sizing.of(stream.matrix, trial.model, memory)
        if not (trial and around and sizing and validation and self._sample):
            return checks
        # With the samples around those that have something hidden.
        hold_out = trial.hold_out.amid(*self._sample)
        with blas_threads(1):
            tuned = tune(hold_out, trial.model, around, sizing.length)
        if tuned:
            errors = tuned.errors(stream.matrix.steps)
            validation = Validation.of(errors, validation.baseline_rmse, tuned.ratios)
            checks = replace(checks, validation=validation, local=tuned.settings)
        return replace(checks, settled=True)

    @cached_property
    def _around(self) -> Surroundings | None:
        return self.surroundings()

    def _score(self, trial: Trial, stream: Stream) -> None:
        return_memory()
        self.scores = trial.scores(stream.matrix.steps, stream.resources.client_memory)
        self.trial = trial if self._around else None

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 13])

    def _survey(self, fitter: GapFitter, wanted: bool) -> tuple[np.ndarray, np.ndarray] | None:
        """One pass: for strays, the gaps' pattern, hold-outs, and rows that stand for all."""
        stream, census, rng = fitter.stream, fitter.census, self._rng()
        rows = thinned = np.empty(0, int)
        if wanted:
            rows = holdout.choose_rows(stream, rng)
            seen = census.stats.count[census.stats.count > 0].min() / stream.matrix.shape[0]
            thinned = holdout.thinned_rows(stream, seen, rng)
        every = np.union1d(rows, thinned)
        given = every, strays.suspects(census.stats.variance), stream.matrix.steps
        probe = Probe.among(stream.matrix.shape[0], census.stats.count > 0, self._rng())
        pieces, extremes, seen = stream.reduce("hold out", _survey, (*given, probe))
        fitter.scattered = probe.scattered(seen)
        self.stray = strays.find_stray(extremes)
        if not wanted:
            return None
        self._sample = every, values = holdout.assemble(pieces, every, stream.width)
        if not len(thinned):
            return None
        mine = np.isin(every, rows)
        self._sample = every[mine], values[mine]
        return every, values

    def _hold_out(self, fitter: GapFitter) -> HoldOut | None:
        assert self._sample
        (rows, values), rng, choosing = self._sample, self._rng(), fitter.request.rank == "cv"
        if len(rows) < 2:
            return None
        hidden = holdout.borrowed_gaps(values, rng)
        seen = np.sum(~np.isnan(values), axis=1)
        enough = min(_ENOUGH_TO_CHECK, seen.sum() / 20)
        for lag in (1, 3, 7):
            # Where gaps are scarce, a sample can bear those of several others.
            if np.count_nonzero(hidden) < enough:
                room = hidden.sum(axis=1) < seen / 5
                hidden |= holdout.borrowed_gaps(values, rng, lag) & room[:, None]
        if choosing and np.count_nonzero(hidden) < _ENOUGH_TO_CHOOSE:
            hidden |= holdout.scattered_gaps(np.where(hidden, np.nan, values), rng)
        # A feature that a fit never sees has no fill to check.
        lost = np.einsum("i,ij->j", _weights(fitter, rows), hidden)
        hidden &= lost < fitter.census.stats.count * (1 - 1e-6)
        sample, steps = Tile(values, rows, np.arange(values.shape[1])), fitter.stream.matrix.steps
        changes = (change.unlearning(sample, hidden) for change in steps.changes)
        self._unlearning = tuple(filter(None, changes))
        fewest = 1 if choosing else FEWEST_ENTRIES
        return HoldOut(rows, values, hidden) if np.count_nonzero(hidden) >= fewest else None


@dataclass
class _Fits:
    """Rough fits of any size up to `most`. Kept moments spare the larger ones a pass."""

    stream: Stream
    request: Request
    most: int
    moments: Moments | None = None

    def __call__(self, size: int) -> LatentModel:
        request = self.request
        max_iter = min(request.max_iter, _ITERATIONS[request.noise.isotropic])
        request = replace(request, rank=min(size, self.most), tol=_ROUGH, max_iter=max_iter)
        found = fitting.fit_moments(self.moments, request) if self.moments else None
        found = found or fitting.fit(self.stream, request, None)
        self.moments = found.moments
        return found.model


def _choose(fitter: GapFitter, hold_out: HoldOut, hider: holdout.Hider) -> Choice:
    """Any rank that is open, and the gap model without the hold-out."""
    rank, start = None, None
    if fitter.request.rank == "cv":
        best, start = ranks.best_model(
            lambda size: fitter.fit(size, None, hider),
            fitter.components(fitter.rank),
            ranks.of_hidden(hold_out, fitter.stream.resources.client_memory),
            isotropic=False,
            units=fitter.census.factor,
        )
        rank = best.q
    if fitter.request.prior:
        start = fitter.fit(fitter.components(rank or fitter.rank), start, hider)
    return Choice(rank, start)


def _survey(block: Block, wanted: tuple[Any, ...]) -> tuple[list[Any], ...]:
    rows, columns, steps, probe = wanted
    return holdout.piece_of(block, rows), strays.extremes(block, columns, steps), probe.read(block)


def _weights(fitter: GapFitter, rows: np.ndarray) -> np.ndarray:
    weights = fitter.stream.matrix.weights
    return np.ones(len(rows)) if weights is None else weights[rows]


def _means_without(hold_out: HoldOut, fitter: GapFitter) -> np.ndarray:
    stats, weights = fitter.census.stats, _weights(fitter, hold_out.rows)
    values = np.where(hold_out.hidden, hold_out.values, 0)
    total, lost = (np.einsum("i,ij->j", weights, part) for part in (values, hold_out.hidden))
    return stats.mean - (total - lost * stats.mean) * reciprocal(stats.count - lost)
