"""One pass for the d × d scatter, then its leading eigenpairs."""

import numpy as np

from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import rank
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import leading_eigenpairs, reciprocal, widen
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.request import Report, Request, Spectrum
from ppca_dask.solvers.spectral.solver import Assignment, Solver


def solve(assignment: Assignment) -> Spectrum | Census:
    moments, request = accumulate(assignment.stream), assignment.request
    census = request.accept(Census.take(moments.rows, moments.stats, request.fitting_scale))
    return from_moments(moments, census, request) if request.wants_spectrum(census) else census


SOLVER = Solver((ROWS,), costs.direct, solve)


def accumulate(stream: Stream) -> Moments:
    return stream.reduce("covariance", Moments.of, stream.width)


def from_moments(moments: Moments, census: Census, request: Request) -> Spectrum:
    fitted, passive = census.fitted, census.passive
    factor = census.factor[fitted] / np.sqrt(census.weight)
    scatter = moments.scatter if fitted.all() else moments.scatter[np.ix_(fitted, fitted)]
    covariance = scatter * factor
    covariance *= factor[:, None]
    values, vectors = leading_eigenpairs(covariance, rank.choose(request.rank, covariance, census))
    scoring = widen(vectors * np.outer(reciprocal(np.sqrt(values)), factor), fitted)
    correlations = (scoring @ moments.scatter)[:, passive] / np.sqrt(census.stats.squares[passive])
    kept = None if census.n_gaps else moments
    return Spectrum(
        census, values, widen(vectors, fitted), correlations, Report("covariance"), kept
    )
