"""The order of a fit: plan, find the spectrum, then take the closed form or go on to EM."""

import os
from dataclasses import dataclass, replace

from ppca_dask.blocks.rounding import FLOAT64, resolves_spectrum
from ppca_dask.engine.matrix import ROWS, TiledMatrix
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import LatentModel, from_spectrum, isotropic_fit
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.climb import Climb, Maximum
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.gaps import GapFitter, Rehearsal
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import Report, Request, Spectrum, Status
from ppca_dask.solvers.spectral import covariance
from ppca_dask.solvers.spectral.search import find_spectrum
from ppca_dask.solvers.spectral.solver import Assignment


@dataclass(frozen=True)
class Fit:
    model: LatentModel
    report: Report
    moments: Moments | None = None
    """Kept if the fit formed them from complete data, so that more samples can be added."""
    gap_model: LatentModel | None = None
    """What fills the gaps, where that is not `model`."""


def plan(matrix: TiledMatrix, request: Request, resources: Resources) -> Plan:
    return Planner.of(matrix, resources, request).first(request)


def fit(
    stream: Stream,
    request: Request,
    checkpoint_path: str | os.PathLike[str] | None,
    rehearse: Rehearsal | None = None,
) -> Fit:
    gap_model = None
    if rehearse:
        first = replace(request, rank=None) if request.rank == "cv" else request
        planner = Planner.of(stream.matrix, stream.resources, first)
        assignment = Assignment(stream, first, planner.first(first), Checkpoint(None, first))
        stream.follow(assignment.plan.schedule)
        rough = find_spectrum(assignment, planner)
        if (
            request.rank != "cv"
            and not rough.census.n_gaps
            and first.noise.isotropic
            and _resolved(rough)
        ):
            return _finished(rough, request, stream.passes)
        if rough.census.n_gaps or request.rank == "cv":
            stream.follow(planner.em(stream.schedule.cut).schedule)
            start = from_spectrum(rough.values, rough.vectors, rough.correlations, rough.census)
            fitter = GapFitter(stream, request, rough.census, start.q, start)
            choice = rehearse(fitter)
            request = replace(request, rank=choice.rank or first.rank)
            if request.prior and rough.census.n_gaps:
                gap_model = fitter.fit(fitter.components(choice.rank or start.q), choice.start)
    checkpoint = Checkpoint(checkpoint_path, request)
    planner = Planner.of(stream.matrix, stream.resources, request)
    found = _solve(stream, planner, request, checkpoint)
    if found is Status.TOO_STEEP:
        found = _solve(stream, replace(planner, dtype=FLOAT64), request, checkpoint)
    assert not isinstance(found, Status)
    stream.release()
    return replace(_finished(found, request, stream.passes), gap_model=gap_model)


def gather_moments(stream: Stream) -> Moments:
    """One batch's moments. Later batches may make any direction matter, so in float64."""
    stream.follow(Planner(stream.matrix, stream.resources, 1, FLOAT64).moments().schedule)
    return covariance.accumulate(stream)


def fit_moments(moments: Moments, request: Request) -> Fit | None:
    """The model of all the samples so far, or None while they are too few."""
    census = Census.take(moments.rows, moments.stats, request.scaling)
    needed = request.rank if isinstance(request.rank, int) else 1
    if census.n_samples <= needed <= len(census.factor) and not census.n_gaps:
        return None
    return _finished(covariance.from_moments(moments, request), request, passes=1)


def _solve(
    stream: Stream, planner: Planner, request: Request, checkpoint: Checkpoint
) -> Spectrum | Maximum | Status:
    """One attempt, which begins in the planner's precision."""
    assignment = Assignment(stream, request, planner.first(request), checkpoint)
    stream.follow(assignment.plan.schedule)
    checkpoint.verify(stream)
    begun = _begin(assignment, planner)
    if isinstance(begun, Spectrum):
        return begun if planner.dtype == FLOAT64 or _resolved(begun) else Status.TOO_STEEP

    status = begun.run(checkpoint)
    if status is Status.STALLED:
        begun.now = begun.now.in_float64()
        if begun.moments is None:
            _replan(stream, planner, begun.now)
        status = begun.run(checkpoint)
    return begun.finish() if status is Status.DONE else status


def _begin(assignment: Assignment, planner: Planner) -> Spectrum | Climb:
    """The spectrum, if the model follows from it. Else EM, at the checkpoint or at its start."""
    stream, request = assignment.stream, assignment.request
    if saved := assignment.checkpoint.resume(EMIterate):
        # EM on the moments carries sums by column, as only a sweep by rows does.
        complete = saved.side == ROWS and not saved.census.n_gaps
        if complete and assignment.plan.solver == "covariance":
            return Climb(stream, request, saved, covariance.accumulate(stream))
        _replan(stream, planner, saved)
        return Climb(stream, request, saved)

    spectrum = find_spectrum(assignment, planner)
    if request.has_closed_form(spectrum.census):
        return spectrum
    if spectrum.moments is None:
        stream.follow(replace(planner, q=len(spectrum.values)).em(stream.schedule.cut).schedule)
    dtype = planner.dtype if spectrum.moments is None else FLOAT64
    start = starts.begin(spectrum, request.noise, stream.side, dtype)
    return Climb(stream, request, start, spectrum.moments)


def _replan(stream: Stream, planner: Planner, now: EMIterate) -> None:
    planner = replace(planner, q=now.state.q, dtype=now.state.dtype)
    stream.follow(planner.em(None, now.side).schedule)


def _resolved(spectrum: Spectrum) -> bool:
    """Whether products in float32 were good enough for it."""
    census, values = spectrum.census, spectrum.values
    mean = census.total_variance / census.n_features
    noise = isotropic_fit(values, census)[0] if len(values) < census.n_features else mean
    return resolves_spectrum(values, noise, mean, entrywise=spectrum.moments is not None)


def _finished(found: Spectrum | Maximum, request: Request, passes: int) -> Fit:
    report, moments = replace(found.report, passes=passes), None
    if isinstance(found, Maximum):
        model = found.model()
    else:
        model = from_spectrum(found.values, found.vectors, found.correlations, found.census)
        # The last refinement of an iteration's eigenpairs belongs to its last step.
        report = replace(report, objective=[*report.objective[:-1], model.log_likelihood])
        moments = found.moments
    if request.noise.isotropic:
        model.check_scales()
    return Fit(model, report, moments)
