"""The order of a fit: plan, find the spectrum, then take the closed form or go on to EM."""

import os
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from ppca_dask.engine.matrix import ROWS, TiledMatrix
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import rank
from ppca_dask.maths.model import LatentModel, from_spectrum, isotropic_fit
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em import solve as em
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import NeedsDoublePrecision, Report, Request, Spectrum
from ppca_dask.solvers.spectral import covariance, gram, krylov

_DIRECT = {"covariance": covariance.solve, "gram": gram.solve}
_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True)
class Fit:
    model: LatentModel
    report: Report
    moments: Moments | None = None
    """Kept if the fit formed them from complete data, so that more samples can be added."""


def plan(matrix: TiledMatrix, request: Request, resources: Resources) -> Plan:
    return Planner.of(matrix, resources, request).first(request)


def fit(stream: Stream, request: Request, checkpoint_path: str | os.PathLike[str] | None) -> Fit:
    checkpoint = Checkpoint(checkpoint_path, request)
    planner = Planner.of(stream.matrix, stream.resources, request)
    try:
        result = _fit(stream, planner, request, checkpoint, [])
    except NeedsDoublePrecision as need:
        # Leave the handler first: its traceback holds the first attempt.
        result, start = None, list(need.args)
    planner = replace(planner, dtype=_FLOAT64)
    result = result or _fit(stream, planner, request, checkpoint, start)
    return replace(result, report=replace(result.report, passes=stream.passes))


def gather_moments(stream: Stream) -> Moments:
    """One batch's moments. Later batches may make any direction matter, so in float64."""
    stream.follow(Planner(stream.matrix, stream.resources, 1, _FLOAT64).moments().schedule)
    return covariance.accumulate(stream)


def fit_moments(moments: Moments, request: Request) -> Fit | None:
    """The model of all the samples so far, or None while they are too few."""
    census = Census.take(moments.n_samples, moments.stats, request.scaling)
    needed = request.rank if isinstance(request.rank, int) else 1
    if census.n_samples <= needed <= len(census.factor) and not census.n_gaps:
        return None
    return _closed_form(covariance.from_moments(moments, request), 1)


def _fit(
    stream: Stream,
    planner: Planner,
    request: Request,
    checkpoint: Checkpoint,
    start: list[EMIterate],
) -> Fit:
    """EM takes any `start` out of its list, so that no frame here keeps it alive."""
    first = planner.first(request)
    stream.follow(first.schedule)
    checkpoint.verify(stream)
    if saved := checkpoint.resume(EMIterate):
        start.append(saved)
    del saved
    if start and not _runs_on_moments(start[0], first):
        planner = replace(planner, dtype=start[0].state.estimate.used.dtype)
        stream.follow(planner.em(None, start[0].side).schedule)
        return Fit(*em.solve(stream, request, start.pop(), None, checkpoint))

    spectrum = _spectrum(stream, planner, first, request, checkpoint)
    if request.noise.closed_form and not spectrum.census.n_gaps:
        stream.release()
        _check_precision(spectrum, planner.dtype)
        return _closed_form(spectrum)
    moments, dtype = spectrum.moments, _FLOAT64
    if moments is None:
        stream.follow(replace(planner, q=len(spectrum.values)).em(stream.schedule.cut).schedule)
        dtype = planner.dtype
    start = start or [starts.begin(spectrum, request.noise, stream.side, dtype)]
    del spectrum
    return Fit(*em.solve(stream, request, start.pop(), moments, checkpoint))


def _runs_on_moments(saved: EMIterate, first: Plan) -> bool:
    """EM on the moments carries sums by column, as only a sweep by rows does."""
    return first.solver == "covariance" and saved.side == ROWS and not saved.census.n_gaps


def _spectrum(
    stream: Stream, planner: Planner, plan: Plan, request: Request, checkpoint: Checkpoint
) -> Spectrum:
    """Follow the plan. An iteration that is asked for a fraction grows until it holds it."""
    while plan.solver not in _DIRECT:
        try:
            spectrum = krylov.solve(stream, request, plan, planner.q, checkpoint)
        except krylov.TooSlow:
            plan = plan.alternative or plan
        else:
            if not isinstance(request.rank, float):
                return spectrum
            census, values = spectrum.census, spectrum.values
            most = min(census.n_samples - 1, census.n_features)
            q = rank.reaching(request.rank, values, census.total_variance)
            if q or len(values) >= most:
                return replace(spectrum, values=values[:q], vectors=spectrum.vectors[:q])
            lacking = request.rank * census.total_variance - values.sum()
            more = max(len(values), ceil(min(lacking / (values[-1] or lacking), most)))
            planner = replace(planner, q=min(len(values) + more, most))
            plan = planner.first(request)
        stream.follow(plan.schedule)
    return _DIRECT[plan.solver](stream, request)


def _check_precision(spectrum: Spectrum, dtype: np.dtype) -> None:
    """Ask for float64 if float32's rounding could show in the last eigenvalue or in σ²."""
    if dtype == _FLOAT64:
        return
    census, values = spectrum.census, spectrum.values
    mean = census.total_variance / census.n_features
    noise = isotropic_fit(values, census)[0] if len(values) < census.n_features else mean
    # The covariance's rounding is spread over its entries; a product's follows λ₁.
    if spectrum.report.solver == "covariance":
        steep = values[-1] < 1e-2 * mean or noise < 1e-4 * mean
    else:
        steep = values[-1] < 2e-4 * values[0] or noise < 1e-3 * mean
    if steep:
        raise NeedsDoublePrecision


def _closed_form(spectrum: Spectrum, passes: int = 0) -> Fit:
    model = from_spectrum(spectrum.values, spectrum.vectors, spectrum.census)
    # The last refinement of an iteration's eigenpairs belongs to its last step.
    objective = [*spectrum.report.objective[:-1], model.log_likelihood]
    return Fit(
        model, replace(spectrum.report, passes=passes, objective=objective), spectrum.moments
    )
