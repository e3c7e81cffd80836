"""One pass for the d × d scatter, then its leading eigenpairs."""

import numpy as np

from ppca_dask.engine.stream import Stream
from ppca_dask.maths import rank
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import leading_eigenpairs, widen
from ppca_dask.solvers.request import Report, Request, Spectrum


def solve(stream: Stream, request: Request) -> Spectrum:
    return from_moments(accumulate(stream), request)


def accumulate(stream: Stream) -> Moments:
    return stream.reduce("covariance", Moments.of, stream.width)


def from_moments(moments: Moments, request: Request) -> Spectrum:
    census = request.accept(Census.take(moments.n_samples, moments.stats, request.fitting_scale))
    fitted, n = census.fitted, census.n_samples
    factor = census.factor[fitted] / np.sqrt(n)
    scatter = moments.scatter if fitted.all() else moments.scatter[np.ix_(fitted, fitted)]
    covariance = scatter * factor
    covariance *= factor[:, None]
    if census.n_gaps:
        covariance[np.diag_indices_from(covariance)] -= census.excess[fitted]
    q = rank.choose(request.rank, covariance, n, census.n_features)
    values, vectors = leading_eigenpairs(covariance, q)
    kept = None if census.n_gaps else moments
    return Spectrum(census, values, widen(vectors, fitted), Report("covariance"), kept)
