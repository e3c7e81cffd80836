"""What `shrinkage_` needs to know of genotypes: the spread of the eigenvalues that a fit leaves.

Linkage widens it. It shows in the products of pairs of samples' residuals, so a few samples and a
few runs of variants measure it. They are the same ones whatever the chunks and the solver.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.shrinkage import shrinkage
from ppca_dask.maths.subspace import reciprocal
from ppca_dask.solvers.planning.budget import make_way
from ppca_dask.solvers.planning.costs import Cost, Size
from ppca_dask.solvers.spectral.tally import row_weights

_FEW_GAPS = 0.01
_SAMPLES, _RUNS, _RUN = 128, 16, 1024
_SLAB = 2**19
_NEGLIGIBLE = 0.02  # of a deviation, between a block's origin and the mean
_RELATIVES = 50  # times the median squared product, which unrelated pairs do not reach

_Piece = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Places among the chosen samples and among the chosen variants, their values, and their scores."""


def with_measured_shrinkage(model: LatentModel, stream: Stream, gap_fraction: float) -> LatentModel:
    """In one pass, or two if there are many gaps, which the cache serves if it can."""
    make_way(stream, _cost, model.q)
    variances, total = model.eigenvalues, model.total_variance
    if gap_fraction > _FEW_GAPS:
        variances, total = _through_gaps(model, stream)
    n, weights = model.size, stream.matrix.weights
    if weights is not None:
        # A person who counts twice brings no second draw of noise.
        n = min(n, weights.sum() ** 2 / (weights @ weights))
    found = shrinkage(variances, total, n, model.fitted.sum(), _spread(stream, model))
    return replace(model, measured_shrinkage=found)


def sampled_bytes(n: int, d: int) -> int:
    """Of the chosen calls: in pieces, and put together."""
    return 2 * 4 * min(n, _SAMPLES) * min(d, _RUNS * _RUN)


def _cost(size: Size, side: int) -> Cost:
    state = sampled_bytes(size.n, size.d) + size.model_bytes
    tables, slab = 8 * (size.q + 3) * size.d, 16 * min(_SLAB, size.n * size.d)
    task = slab + 24 * (size.q + 3) * size.across(side)
    return Cost(side, 1, state, 0, tables, 0, task, 24 * (size.q + 3), 1, 0, 0, 0)


def with_exact_shrinkage(model: LatentModel, moments: Moments) -> LatentModel:
    """From the whole covariance."""
    n, values, total = model.n_samples, model.eigenvalues, model.total_variance
    rest, squared, spread = total - values.sum(), model.factor**2, 0.0
    if rest > 1e-6 * total:
        second = np.einsum("ij,ij,j->i", moments.scatter, moments.scatter, squared) @ squared
        second = second / moments.rows.weight**2 - values @ values
        spread = (n - 1 - model.q) * second / rest**2 - 1
    return replace(
        model, measured_shrinkage=shrinkage(values, total, n, model.fitted.sum(), spread)
    )


def _through_gaps(model: LatentModel, stream: Stream) -> tuple[np.ndarray, float]:
    """The components' variances, and the total, as the calls that are there give them.

    A sample pulls only with the calls that it has, so the gaps count as zeros. Its noise is what
    least squares leaves of those calls, and it has a say in proportion to their number.
    """
    parameters = np.nan_to_num(model.mean), model.factor, model.components, stream.side
    sums, squares = stream.reduce("shrinkage", _observed_sums, parameters)
    if stream.side != ROWS:
        sums = _over_samples(sums, row_weights(stream, sums[-1] > 0))
    n, shares, squared_shares, explained = sums[:4]
    variances, noise = sums[4:] / n, (squares - explained) / n
    return variances, variances.sum() + noise * n * squared_shares / shares**2


def _observed_sums(block: Block, parameters: tuple[Any, ...]) -> tuple[np.ndarray, float]:
    """Each sample's scores and share of the variants, summed if it is whole; and `Σ x²`."""
    mean, factor, components = map(block.pick, parameters[:3])
    slope, used = (components * factor).astype(block.dtype), (factor > 0)[None].astype(block.dtype)
    shift, count = block.mask.times(slope * (block.origin - mean).astype(block.dtype), used)
    scores = block.times(slope) + shift * block.ones
    sums = np.vstack([scores, count * (block.live / np.count_nonzero(parameters[1]))])
    squares = (block.squares + block.count * (block.mean - mean) ** 2) @ factor**2
    return _over_samples(sums, block.live_weights) if parameters[3] == ROWS else sums, squares


def _over_samples(per_sample: np.ndarray, weights: np.ndarray) -> np.ndarray:
    squared, share = per_sample[:-1] ** 2, per_sample[-1]
    moments = [(share > 0) * 1.0 @ weights, share @ weights, share**2 @ weights]
    return np.hstack([moments, squared.sum(axis=0) @ reciprocal(share), squared.sum(axis=1)])


def _spread(stream: Stream, model: LatentModel) -> float:
    n, fitted = model.n_samples, np.flatnonzero(model.fitted)
    weights = stream.matrix.weights
    rows = np.arange(stream.matrix.shape[0]) if weights is None else np.flatnonzero(weights)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_SAMPLES])
    columns = np.concatenate([run[:_RUN] for run in np.array_split(fitted, _RUNS)])
    parameters = rows, columns, np.nan_to_num(model.mean), model.factor, model.components
    gram = _residual_gram(
        stream.reduce("shrinkage", _pieces, parameters), len(rows), columns, model
    )
    held = gram.diagonal() > 0
    if held.sum() < 2:
        return 0.0
    gram = gram[np.ix_(held, held)] / gram.diagonal()[held].mean()
    squares = gram[np.triu_indices(len(gram), 1)] ** 2
    between = (n - 1) * np.minimum(squares, _RELATIVES * np.median(squares)).mean()
    # Less what the fit itself puts there, the products shrink as more variants are summed.
    chance = ((n - 1 - model.q) / n * (1 + between) - 1) * len(columns) / len(fitted)
    return chance + gram.diagonal().var()


def _pieces(block: Block, parameters: tuple[np.ndarray, ...]) -> list[_Piece]:
    rows, columns, *tables = parameters
    _, own_rows, row_places = np.intersect1d(block.rows, rows, True, return_indices=True)
    _, own, places = np.intersect1d(block.columns, columns, True, return_indices=True)
    mean, factor, components = map(block.pick, tables)
    axes, shift = (components * factor).T.astype(np.float32), block.origin - mean
    pieces, step = [], max(1, _SLAB // max(len(mean), 1))
    for top in range(0, len(own_rows), step):
        some = own_rows[top : top + step]
        values = block.rows_of_a(some)
        if block.weights is not None:
            values = values / np.sqrt(block.weights[some, None])
        if (abs(shift * factor) > _NEGLIGIBLE).any():
            values = values + block.observed(some) * shift
        kept = np.multiply(values.take(own, 1), factor[own], dtype=np.float32)
        pieces.append((row_places[top : top + step], places, kept, values @ axes))
    return pieces


def _residual_gram(
    pieces: list[_Piece], count: int, columns: np.ndarray, model: LatentModel
) -> np.ndarray:
    """For each call, so that samples with more gaps than others do not pass for linkage."""
    values, scores = np.zeros((count, len(columns)), np.float32), np.zeros((count, model.q))
    while pieces:
        rows, places, kept, partial_scores = pieces.pop()
        values[np.ix_(rows, places)] = kept
        scores[rows] += partial_scores
    components, root = model.components[:, columns].astype(np.float32), np.zeros(count)
    for at, (row, own) in enumerate(zip(values, scores.astype(np.float32), strict=True)):
        root[at] = np.sqrt(np.count_nonzero(row != 0))
        row -= own @ components
    return values @ values.T * reciprocal(np.outer(root, root))
