"""The dual for wide data: one pass for the n × n Gram matrix, and one for the components."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block, add_outer
from ppca_dask.engine.matrix import COLUMNS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import rank
from ppca_dask.maths.scaling import Census, Scaling
from ppca_dask.maths.subspace import leading_eigenpairs, narrow, principal_axes, widen
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.planning.budget import make_room
from ppca_dask.solvers.planning.costs import Cost, Size
from ppca_dask.solvers.request import Report, Request, Spectrum
from ppca_dask.solvers.spectral import refill
from ppca_dask.solvers.spectral.solver import Assignment, Solver
from ppca_dask.solvers.spectral.tally import (
    Pieces,
    join,
    own_factor,
    row_weights,
    take_census,
    tally,
)


def cost(size: Size, side: int) -> Cost:
    first = costs.direct(size, side)
    work = first.work + 2 * size.thin_product(size.q)
    return replace(first, passes=2, state=first.state + 8 * size.q * size.d, work=work)


def solve(assignment: Assignment) -> Spectrum | Census:
    stream, request = assignment.stream, assignment.request
    census, values, scores = _scores(stream, request, assignment.plan.q)
    refilling = len(values) and refill.suits(stream, request, census, len(values))
    if refilling and (found := refill.refill(values, scores, stream, census)):
        return replace(found, census=census, report=Report("gram"), refilled=found)
    if not request.wants_spectrum(census):
        return census
    return Spectrum(census, *components_from(scores, stream, census), Report("gram"))


SOLVER = Solver((COLUMNS,), cost, solve)


def _scores(stream: Stream, request: Request, q: int) -> tuple[Census, np.ndarray, np.ndarray]:
    gram, merged = stream.reduce("gram", _gram, request.fitting_scale)
    census, live = take_census(merged, stream, request), merged[0]
    if not (request.wants_spectrum(census) or refill.suits(stream, request, census, q)):
        return census, np.empty(0), np.empty(0)
    gram = (gram if live.all() else gram[np.ix_(live, live)]).astype(np.float64, copy=False)
    # Each column was shifted by only roughly its mean. Centring both ways removes the rest.
    ones = np.sqrt(row_weights(stream, live)[live] / census.weight)
    add_outer(gram, -ones, ones @ gram)
    add_outer(gram, gram @ ones, -ones)
    q = rank.choose(request.rank, gram, census)
    make_room(stream, q)
    values, scores = leading_eigenpairs(gram, q)
    return census, values / census.weight, widen(scores, live)


def components_from(
    scores: np.ndarray, stream: Stream, census: Census
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The eigenpairs, and passive correlations, that go with orthonormal score vectors (q, n)."""
    loadings = join(stream.reduce("components", _loadings, scores), stream.width)
    correlations = loadings[:, census.passive] / np.sqrt(census.stats.squares[census.passive])
    loadings *= census.factor / np.sqrt(census.weight)
    values, vectors, correlations = principal_axes(narrow(loadings, census.fitted), correlations)
    return values, widen(vectors, census.fitted), correlations


def _gram(block: Block, scaling: Scaling) -> tuple[np.ndarray, Any]:
    return block.gram(own_factor(block, scaling)), tally(block, COLUMNS, len(scaling.weights))


def _loadings(block: Block, scores: np.ndarray) -> Pieces:
    return [(block.columns, block.centred_t_times(scores))]
