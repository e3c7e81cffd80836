"""The dual for wide data: one pass for the n × n Gram matrix, and one for the components."""

from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.engine.matrix import COLUMNS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import rank
from ppca_dask.maths.scaling import Census, Scaling
from ppca_dask.maths.subspace import leading_eigenpairs, narrow, singular_pairs, widen
from ppca_dask.solvers.planning.planner import make_room
from ppca_dask.solvers.request import Report, Request, Spectrum
from ppca_dask.solvers.spectral.tally import (
    Pieces,
    join,
    own_factor,
    row_excess,
    take_census,
    tally,
)


def solve(stream: Stream, request: Request) -> Spectrum:
    gram, merged = stream.reduce("gram", _gram, request.fitting_scale)
    census = take_census(merged, COLUMNS, stream.width, request)
    live = merged[0]
    gram = (gram if live.all() else gram[np.ix_(live, live)]).astype(np.float64, copy=False)
    # Each column was shifted by only roughly its mean. Centring both ways removes the rest.
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    q = rank.choose(request.rank, gram, census.n_samples, census.n_features)
    make_room(stream, q)
    scores = widen(leading_eigenpairs(gram, q)[1], live)
    del gram
    return Spectrum(census, *components_from(scores, stream, census), Report("gram"))


def components_from(
    scores: np.ndarray, stream: Stream, census: Census
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenpairs that go with orthonormal score vectors (q, n)."""
    loadings = join(stream.reduce("components", _loadings, scores), stream.width)
    loadings *= census.factor / np.sqrt(census.n_samples)
    values, vectors = singular_pairs(narrow(loadings, census.fitted))
    return values, widen(vectors, census.fitted)


def _gram(block: Block, scaling: Scaling) -> tuple[np.ndarray, Any]:
    factor = own_factor(block, scaling)
    gram = block.gram(factor)
    gram[np.diag_indices_from(gram)] -= row_excess(block, factor)
    return gram, tally(block, COLUMNS, len(scaling.weights))


def _loadings(block: Block, scores: np.ndarray) -> Pieces:
    return [(block.columns, block.centred_t_times(scores))]
