"""The order of a fit: plan, make the first pass, then go on as the data's gaps demand."""

import os
from dataclasses import replace

from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.matrix import ROWS, TiledMatrix
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.gaps import Rehearsal
from ppca_dask.solvers.gaps.sequence import fit_with_gaps
from ppca_dask.solvers.likelihood import STAGE, Ascent
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import Fit, Request, Spectrum
from ppca_dask.solvers.spectral import covariance
from ppca_dask.solvers.spectral.search import find_spectrum
from ppca_dask.solvers.spectral.solver import Assignment

__all__ = ["Fit", "fit", "fit_moments", "gather_moments", "plan"]


def plan(matrix: TiledMatrix, request: Request, resources: Resources) -> Plan:
    return Planner.of(matrix, resources, request).first(request)


def fit(
    stream: Stream,
    request: Request,
    checkpoint_path: str | os.PathLike[str] | None,
    rehearse: Rehearsal | None = None,
) -> Fit:
    """If the data has gaps, `rehearse` may fit gap models to part of it, and so settle "cv"."""
    checkpoint = Checkpoint(checkpoint_path, request)
    counted = replace(request, rank=None) if request.rank == "cv" else request
    planner = Planner.of(stream.matrix, stream.resources, counted)
    assignment = _assign(stream, planner, counted, checkpoint)
    checkpoint.verify(stream)
    first = find_spectrum(assignment, planner)
    steep = isinstance(first, Spectrum) and request.noise.isotropic and not first.resolved()
    if steep and planner.dtype != FLOAT64:
        planner = replace(planner, dtype=FLOAT64)
        assignment = _assign(stream, planner, counted, checkpoint)
        first = find_spectrum(assignment, planner)

    if isinstance(first, Census) or first.census.n_gaps:
        found = fit_with_gaps(assignment, planner, request, first, rehearse)
    elif request.noise.isotropic:
        _release(stream)
        found = _closed_form(first)
    else:
        found = _factors(assignment, planner, first)
    _release(stream)
    return _checked(found, request, stream.passes)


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
    spectrum = covariance.from_moments(moments, request.accept(census), request)
    return _checked(_closed_form(spectrum), request, passes=1)


def _assign(
    stream: Stream, planner: Planner, request: Request, checkpoint: Checkpoint
) -> Assignment:
    assignment = Assignment(stream, request, planner.first(request), checkpoint)
    stream.follow(assignment.plan.schedule)
    return assignment


def _release(stream: Stream) -> None:
    """Make room for the model. Packed calls take little, and are wanted again for their linkage."""
    if not stream.matrix.packed:
        stream.release()


def _closed_form(spectrum: Spectrum) -> Fit:
    model = spectrum.model()
    # The last refinement of an iteration's eigenpairs belongs to its last step.
    objective = [*spectrum.report.objective[:-1], model.log_likelihood]
    return Fit(model, replace(spectrum.report, objective=objective), spectrum.moments)


def _factors(assignment: Assignment, planner: Planner, first: Spectrum) -> Fit:
    """Factor analysis of complete data."""
    request, checkpoint = assignment.request, assignment.checkpoint
    saved = checkpoint.resume(EMIterate, STAGE)
    # EM on the moments carries sums by column, as only a sweep by rows does.
    moments = None if saved and saved.side != ROWS else first.moments
    ascent = Ascent(
        assignment.stream, planner, request, first.census, len(first.values), moments=moments
    )
    if saved:
        climb = ascent.resume(saved)
    else:
        climb = ascent.begin(lambda _, dtype: starts.from_filled(first, request.noise, dtype))
    return Fit(*ascent.finish(climb, checkpoint))


def _checked(found: Fit, request: Request, passes: int) -> Fit:
    if request.noise.isotropic:
        found.model.check_scales()
    return replace(found, report=replace(found.report, passes=passes))
