"""One pass for the d × d scatter, then its leading eigenpairs."""

from dataclasses import astuple

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import rank
from ppca_dask.maths.moments import ColumnStats, Moments
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import leading_eigenpairs, reciprocal, widen
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.request import Report, Request, Spectrum
from ppca_dask.solvers.spectral.solver import Assignment, Solver


def solve(assignment: Assignment) -> Spectrum | Census:
    stream, request = assignment.stream, assignment.request
    if (numbers := stream.matrix.steps.kept) is None:
        moments, kept = accumulate(stream), np.ones(stream.width, bool)
    else:
        moments = stream.reduce("covariance", _among, numbers)
        kept = np.isin(np.arange(stream.width), numbers)
    stats = ColumnStats(*widen(np.stack(astuple(moments.stats)), kept))
    census = request.accept(Census.take(moments.rows, stats, request.fitting_scale))
    if not request.wants_spectrum(census):
        return census
    return from_moments(moments, census, request, kept)


SOLVER = Solver((ROWS,), costs.direct, solve)


def accumulate(stream: Stream) -> Moments:
    return stream.reduce("covariance", Moments.of, stream.width)


def _among(block: Block, kept: np.ndarray) -> Moments:
    return Moments.of(block.among(kept), len(kept))


def from_moments(
    moments: Moments, census: Census, request: Request, kept: np.ndarray | slice = slice(None)
) -> Spectrum:
    """From the moments of the `kept` features, beside the census of all."""
    fitted, passive = census.fitted[kept], census.passive[kept]
    factor = census.factor[census.fitted] / np.sqrt(census.weight)
    scatter = moments.scatter if fitted.all() else moments.scatter[np.ix_(fitted, fitted)]
    covariance = scatter * factor
    covariance *= factor[:, None]
    values, vectors = leading_eigenpairs(covariance, rank.choose(request.rank, covariance, census))
    scoring = widen(vectors * np.outer(reciprocal(np.sqrt(values)), factor), fitted)
    correlations = scoring @ moments.scatter[:, passive] / np.sqrt(moments.stats.squares[passive])
    whole = None if census.n_gaps or len(fitted) < len(census.fitted) else moments
    vectors = widen(vectors, census.fitted)
    return Spectrum(census, values, vectors, correlations, Report("covariance"), whole)
