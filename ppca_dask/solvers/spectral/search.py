"""Run the planned solver, or another after it, until the components asked for are found."""

from dataclasses import replace

import numpy as np

from ppca_dask.maths import rank
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import narrow, orthonormal, random_vectors, widen
from ppca_dask.solvers.planning.planner import Planner
from ppca_dask.solvers.request import Spectrum, Status
from ppca_dask.solvers.spectral.registry import SOLVERS
from ppca_dask.solvers.spectral.solver import Assignment


def find_spectrum(assignment: Assignment, planner: Planner) -> Spectrum | Census:
    while isinstance(outcome := _attempt(assignment, planner), Assignment):
        assignment = outcome
        assignment.stream.follow(assignment.plan.schedule)
    by_default = assignment.request.rank is None
    return _padded(outcome) if by_default and isinstance(outcome, Spectrum) else outcome


def _attempt(assignment: Assignment, planner: Planner) -> Spectrum | Census | Assignment:
    """The spectrum, or what to try next. For a fraction, an iteration grows until it holds it."""
    plan, request = assignment.plan, assignment.request
    found = SOLVERS[plan.solver].solve(assignment)
    if isinstance(found, Status):
        return replace(assignment, plan=plan.alternative or plan)
    if isinstance(found, Census) or not (plan.cost.iterative and isinstance(request.rank, float)):
        return found
    q = rank.holding(request.rank, found.values, found.census)
    if q <= len(found.values):
        return found.leading(q)
    return replace(assignment, plan=replace(planner, q=q).first(request))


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
