"""How far linked variants widen the spectrum that a fit leaves, which decides `shrinkage_`.

That spectrum's variance shows in the products of pairs of samples' residuals, so a few samples
and a few runs of variants measure it. They are the same ones whatever the chunks and the solver.
"""

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.shrinkage import linkage_of

_SAMPLES, _RUNS, _RUN = 128, 16, 2048
_SLAB = 2**17
_RELATIVES = 50  # times the median squared product, which unrelated pairs do not reach

_Piece = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Places among the chosen samples and among the chosen variants, their values, and their scores."""


def measure_linkage(stream: Stream, model: LatentModel) -> float:
    """In one pass, which the cache serves if it can."""
    n, fitted = model.n_samples, np.flatnonzero(model.fitted)
    others = n - 1 - model.q
    if min(others, len(fitted) - model.q) < 2:
        return 1.0
    weights = stream.matrix.weights
    rows = np.arange(stream.matrix.shape[0]) if weights is None else np.flatnonzero(weights)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_SAMPLES])
    columns = np.concatenate([run[:_RUN] for run in np.array_split(fitted, _RUNS)])
    parameters = rows, columns, np.nan_to_num(model.mean), model.factor, model.components
    gram = _residual_gram(stream.reduce("linkage", _pieces, parameters), len(rows), columns, model)
    held = gram.diagonal() > 0
    if held.sum() < 2:
        return 1.0
    gram = gram[np.ix_(held, held)] / gram.diagonal()[held].mean()
    squares = gram[np.triu_indices(len(gram), 1)] ** 2
    between = (n - 1) * np.minimum(squares, _RELATIVES * np.median(squares)).mean()
    # Less what the fit itself puts there, the products shrink as more variants are summed.
    chance = (others / n * (1 + between) - 1) * len(columns) / len(fitted)
    return linkage_of(chance + gram.diagonal().var(), n, len(fitted), model.q)


def exact_linkage(moments: Moments, model: LatentModel) -> float:
    """From the whole covariance."""
    n, d, squared = model.n_samples, int(model.fitted.sum()), model.factor**2
    others, rest = n - 1 - model.q, model.total_variance - model.eigenvalues.sum()
    if min(others, d - model.q) < 2 or rest <= 1e-6 * model.total_variance:
        return 1.0
    second = np.einsum("ij,ij,j->i", moments.scatter, moments.scatter, squared) @ squared
    second = second / moments.rows.weight**2 - model.eigenvalues @ model.eigenvalues
    return linkage_of(others * second / rest**2 - 1, n, d, model.q)


def _pieces(block: Block, parameters: tuple[np.ndarray, ...]) -> list[_Piece]:
    rows, columns, *tables = parameters
    _, own_rows, row_places = np.intersect1d(block.rows, rows, True, return_indices=True)
    _, own, places = np.intersect1d(block.columns, columns, True, return_indices=True)
    mean, factor, components = map(block.pick, tables)
    pieces, step = [], max(1, _SLAB // max(len(mean), 1))
    for top in range(0, len(own_rows), step):
        values = block.dense(own_rows[top : top + step])
        values -= mean
        values *= factor
        values[np.isnan(values)] = 0
        kept = values[:, own].astype(np.float16)
        pieces.append((row_places[top : top + step], places, kept, values @ components.T))
    return pieces


def _residual_gram(
    pieces: list[_Piece], count: int, columns: np.ndarray, model: LatentModel
) -> np.ndarray:
    values, scores = np.zeros((count, len(columns)), np.float16), np.zeros((count, model.q))
    while pieces:
        rows, places, kept, partial_scores = pieces.pop()
        values[np.ix_(rows, places)] = kept
        scores[rows] += partial_scores
    gram = np.zeros((count, count))
    for left in range(0, len(columns), _RUN):
        run = slice(left, left + _RUN)
        residual = values[:, run] - scores @ model.components[:, columns[run]]
        gram += residual @ residual.T
    return gram
