"""The order of a fit with gaps."""

from dataclasses import replace

import numpy as np

from ppca_dask.blocks.rounding import FLOAT64, in_range, resolves_likelihood
from ppca_dask.engine.allocator import return_memory
from ppca_dask.maths import rank
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.climb import Climb
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.em.state import Problem, State
from ppca_dask.solvers.gaps.closed_form import expected_spectrum, rough_step
from ppca_dask.solvers.gaps.expected import log_likelihood
from ppca_dask.solvers.gaps.filled import filled_spectrum
from ppca_dask.solvers.gaps.fitter import DEFAULT_TOL, Choice, GapFitter, Rehearsal
from ppca_dask.solvers.likelihood import STAGE, Ascent
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import Fit, Request, Spectrum
from ppca_dask.solvers.spectral.solver import Assignment


def fit_with_gaps(
    assignment: Assignment,
    planner: Planner,
    request: Request,
    first: Spectrum | Census,
    rehearse: Rehearsal | None,
) -> Fit:
    """`first` is what the first pass found: a spectrum only if the gaps are few."""
    stream, spectrum = assignment.stream, first if isinstance(first, Spectrum) else None
    census = first.census if isinstance(first, Spectrum) else first
    n, d = census.n_samples, census.n_features
    q = len(spectrum.values) if spectrum else rank.count(request.rank, n, d, census.weight)
    fitter = GapFitter(stream, planner, request, assignment.checkpoint, census, q)
    closed = request.prior and request.noise.isotropic

    rough = None
    if spectrum and request.rank != "cv":
        rough = rough_step(stream, spectrum, request) if closed else None
        fitter.few_gaps = rough is not None or not closed
    if not fitter.few_gaps and (request.prior or request.rank == "cv"):
        fitter.prepare()
    if isinstance(request.rank, float) and not fitter.few_gaps:
        fitter.rank = _rank_holding(fitter)
    choice = rehearse(fitter) if rehearse else Choice()
    choice = replace(choice, start=fitter.as_start(choice.start))
    fitter.rank = choice.rank or fitter.rank

    if rough and spectrum:
        found, gap_model = rough
        model, known = found.model(), found.report.objective
        model = replace(model, log_likelihood=known[-1]) if known else _measured(fitter, model)
        ran = spectrum.report.solver
        report = replace(found.report, solver=ran, objective=[model.log_likelihood])
        return Fit(model, report, None, gap_model)
    if not request.prior or fitter.few_gaps:
        return _most_likely(fitter, spectrum if fitter.few_gaps else None)
    gap_model = fitter.fit(fitter.components(fitter.rank), choice.start)
    del choice
    if closed:
        found = _closed_form(fitter, gap_model)
        report = replace(
            fitter.report, converged=fitter.report.converged and found.report.converged
        )
        return Fit(_measured(fitter, found.model()), report, None, gap_model)
    ascent = Ascent(stream, fitter.planner, request, census, fitter.rank, prior=True)
    saved = fitter.checkpoint.resume(EMIterate, STAGE)
    climb = ascent.resume(saved) if saved else _from(gap_model, ascent, fitter)
    model, report = ascent.finish(climb, fitter.checkpoint)
    return Fit(_measured(fitter, replace(model, uncertainty=None)), report, None, gap_model)


def _most_likely(fitter: GapFitter, spectrum: Spectrum | None) -> Fit:
    """From the mean-filled fit if that is near a maximum, and else from the gap model's answer."""
    stream, request, census, q = fitter.stream, fitter.request, fitter.census, fitter.rank
    ascent = Ascent(stream, fitter.planner, request, census, q)
    if saved := fitter.checkpoint.resume(EMIterate, STAGE):
        return Fit(*ascent.finish(ascent.resume(saved), fitter.checkpoint))

    def filled(_: Problem, dtype: np.dtype) -> State:
        found = spectrum or filled_spectrum(stream, census, q, request.seed)
        return starts.from_filled(found, request.noise, dtype)

    climb = ascent.begin(filled, fitter.spent)
    if not climb.starts_well() and climb.now.iterations + 1 < request.max_iter:
        del climb
        fitter.spent += 1
        model = fitter.fit(fitter.components(q), tol=DEFAULT_TOL)
        if request.noise.isotropic:
            model = _closed_form(fitter, model).model()
        climb = _from(model, replace(ascent, planner=fitter.planner), fitter)
    return Fit(*ascent.finish(climb, fitter.checkpoint))


def _from(model: LatentModel, ascent: Ascent, fitter: GapFitter) -> Climb:
    return ascent.begin(
        lambda problem, dtype: starts.from_model(model, problem, ascent.q, dtype), fitter.spent
    )


def _rank_holding(fitter: GapFitter) -> int:
    """For a fraction of the variance: grow the gap model until it has components to spare."""
    gap_model = None
    while True:
        gap_model = fitter.fit(fitter.components(fitter.rank), gap_model)
        q = len(_closed_form(fitter, gap_model).values)
        if q <= fitter.rank:
            return q
        fitter.rank = q


def _closed_form(fitter: GapFitter, gap_model: LatentModel) -> Spectrum:
    stats = fitter.census.stats
    if not in_range(np.sqrt(stats.variance), stats.squares.sum()):
        fitter.use_float64()
    stream, census, request = fitter.stream, fitter.census, fitter.request
    exact = not fitter.hasty(gap_model.q)
    found = expected_spectrum(stream, gap_model, census, request, fitter.rank, exact)
    return_memory()
    if stream.schedule.dtype == FLOAT64 or found.resolved():
        return found
    fitter.use_float64()
    return _closed_form(fitter, gap_model)


def _measured(fitter: GapFitter, model: LatentModel) -> LatentModel:
    """With the likelihood of the observed entries."""
    fitted = model.fitted & (model.deviation > 0)
    if not resolves_likelihood(model.noise[fitted] / model.deviation[fitted] ** 2, variance=1):
        fitter.use_float64()
    return replace(model, log_likelihood=log_likelihood(fitter.stream, model, fitter.census))
