"""Run the planned solver, or another after it, until the components asked for are found."""

from dataclasses import replace
from math import ceil

import numpy as np

from ppca_dask.maths import rank
from ppca_dask.maths.subspace import narrow, orthonormal, random_vectors, widen
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import Spectrum, Status
from ppca_dask.solvers.spectral.registry import SOLVERS
from ppca_dask.solvers.spectral.solver import Assignment


def find_spectrum(assignment: Assignment, planner: Planner) -> Spectrum:
    while isinstance(outcome := _attempt(assignment, planner), Assignment):
        assignment = outcome
        assignment.stream.follow(assignment.plan.schedule)
    return _padded(outcome) if assignment.request.rank is None else outcome


def _attempt(assignment: Assignment, planner: Planner) -> Spectrum | Assignment:
    """The spectrum, or what to try next. For a fraction, an iteration grows until it holds it."""
    plan, request = assignment.plan, assignment.request
    found = SOLVERS[plan.solver].solve(assignment)
    if isinstance(found, Status):
        return replace(assignment, plan=plan.alternative or plan)
    if not (plan.cost.iterative and isinstance(request.rank, float)):
        return found
    census, values = found.census, found.values
    most = min(census.n_samples - 1, census.n_features)
    q = rank.reaching(request.rank, values, census.total_variance)
    if q or len(values) >= most:
        vectors, correlations = found.vectors[:q], found.correlations[:q]
        return replace(found, values=values[:q], vectors=vectors, correlations=correlations)
    lacking = request.rank * census.total_variance - values.sum()
    more = max(len(values), ceil(min(lacking / (values[-1] or lacking), most)))
    return replace(
        assignment, plan=replace(planner, q=min(len(values) + more, most)).first(request)
    )


def _padded(spectrum: Spectrum) -> Spectrum:
    """A few weighted samples get as many components by default as their copies would."""
    census, vectors = spectrum.census, spectrum.vectors
    more = rank.default(census.weight, census.n_features) - len(vectors)
    if more <= 0:
        return spectrum
    others = random_vectors(np.random.default_rng(0), more, census.n_features, vectors.dtype)
    others = widen(orthonormal(others, narrow(vectors, census.fitted)), census.fitted)
    return replace(
        spectrum,
        values=np.pad(spectrum.values, (0, len(others))),
        vectors=np.concatenate([vectors, others]),
        correlations=np.pad(spectrum.correlations, ((0, len(others)), (0, 0))),
    )
