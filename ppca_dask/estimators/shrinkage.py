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

_FEW_GAPS = 0.01
_SAMPLES, _RUNS, _RUN = 128, 16, 1024
_SLAB = 2**19
_NEGLIGIBLE = 0.02  # of a deviation, between a block's origin and the mean
_RELATIVES = 50  # times the median squared product, which unrelated pairs do not reach

_Piece = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Places among the chosen samples and among the chosen variants, their values, and their scores."""


def with_measured_shrinkage(model: LatentModel, stream: Stream, gap_fraction: float) -> LatentModel:
    """In one pass, or two if there are many gaps, which the cache serves if it can."""
    variances, total = model.eigenvalues, model.total_variance
    if gap_fraction > _FEW_GAPS:
        # A sample pulls only with the entries that it has, so the gaps count as zeros here.
        parameters = np.nan_to_num(model.mean), model.factor, model.components, stream.side
        sums, total = stream.reduce("shrinkage", _filled_sums, parameters)
        n = model.n_samples if stream.matrix.weights is None else stream.matrix.weights.sum()
        variances, total = (sums if stream.side == ROWS else (sums**2).sum(axis=1)) / n, total / n
    found = shrinkage(variances, total, model.size, model.fitted.sum(), _spread(stream, model))
    return replace(model, measured_shrinkage=found)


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


def _filled_sums(block: Block, parameters: tuple[Any, ...]) -> tuple[np.ndarray, float]:
    """The scores or, from whole rows, the sums of their squares; and the analysed data's."""
    mean, factor, components = map(block.pick, parameters[:3])
    slope = (components * factor).astype(block.dtype)
    shift = block.mask.times(slope * (block.origin - mean))[0]
    scores = block.times(slope) + shift * block.ones
    total = (block.squares + block.count * (block.mean - mean) ** 2) @ factor**2
    return (scores**2).sum(axis=1) if parameters[3] == ROWS else scores, total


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
    values, scores = np.zeros((count, len(columns)), np.float32), np.zeros((count, model.q))
    while pieces:
        rows, places, kept, partial_scores = pieces.pop()
        values[np.ix_(rows, places)] = kept
        scores[rows] += partial_scores
    values -= scores.astype(np.float32) @ model.components[:, columns].astype(np.float32)
    return (values @ values.T).astype(np.float64)
