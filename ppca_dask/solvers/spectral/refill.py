"""With few gaps, the last pass over column strips also fills them, and measures the likelihood.

Given the scores u, all that a feature's loadings need is in its own strip: its gaps are filled
from `u · x`, and that product is corrected for them. The same strip then adds its part to each
sample's posterior, which shows whether u was near enough.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.rounding import resolves_likelihood
from ppca_dask.engine.matrix import COLUMNS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import packed, rank
from ppca_dask.maths.model import isotropic_fit
from ppca_dask.maths.moments import ColumnStats, RowStats
from ppca_dask.maths.posterior import Gaussian
from ppca_dask.maths.prediction import Predictor
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import narrow, orthonormal, reciprocal, singular_pairs, widen
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.planning.budget import make_way
from ppca_dask.solvers.request import Report, Request, Spectrum
from ppca_dask.solvers.spectral.tally import join

_LARGE = 2**23  # entries: on fewer, the passes that this saves cannot be felt
_WIDE = 100  # features for each component, which leave a sample's z next to no doubt
_NEAR, _FAR = 0.02, 0.1  # moves of the scores; an eigenvalue's error is about the square
_MOST_PASSES = 4
_MOST_CALLS = 0.15  # that may be missing
_DOUBT = 5e-3  # of a component's variance, that samples with few calls may leave unknown
_SCATTERED = 0.01  # by which the gaps' share of any component may exceed their share of the samples


@dataclass(frozen=True)
class _Job:
    scores: np.ndarray
    moments: np.ndarray
    total: np.ndarray
    """Packed `u uᵀ` for each sample's scores followed by its `√weight`, and their sum."""
    values: np.ndarray
    noise: float
    factor: np.ndarray
    rows: RowStats


def suits(stream: Stream, request: Request, census: Census, q: int) -> bool:
    plain = request.prior and request.noise.isotropic and request.tol is None
    large = census.rows.entries > _LARGE and census.n_features >= _WIDE * q
    if not (stream.side == COLUMNS and census.n_gaps and plain and large) or census.passive.any():
        return False
    # With more than a few gaps, other data needs a hold-out: it will be filled, with intervals.
    calls = stream.matrix.packed or request.scaling.scale == "binomial"
    counted = not rank.needs_spectrum(request.rank)
    return request.wants_spectrum(census) or (
        calls and counted and census.gap_fraction <= _MOST_CALLS
    )


def tolerance(values: np.ndarray, q: int, census: Census) -> float:
    """For the iteration that finds the scores, given the eigenvalues of its block.

    It keeps an eigenvalue's error under 1e-3, and well under what the gaps themselves move it by.
    The flatter the spectrum, the more error a residual stands for.
    """
    apart = 1 - values[-1] / values[:q][-1] if values[-1] > 0 else 0
    return _NEAR * (1 + 3 * apart) / 4 * min(1.0, 15 * census.gap_fraction**0.5)


def refill(
    values: np.ndarray, scores: np.ndarray, stream: Stream, census: Census
) -> Spectrum | None:
    """The expected covariance's spectrum, from the mean-filled one's; None if that is far off."""
    values = values / (1 - census.gap_fraction) ** 2
    noise, weights = isotropic_fit(values, census)[0], stream.matrix.weights
    if values[-1] <= noise or not make_way(stream, costs.posteriors, len(values)):
        return None
    weights = np.ones(scores.shape[1]) if weights is None else weights[weights > 0]
    weights = weights * scores.any(axis=0)
    ones = np.sqrt(weights / census.weight)[None]
    if census.gap_fraction > _NEAR / 2:
        # Setting its gaps to the mean has shrunk each sample's scores by its own share of them.
        scores = orthonormal(scores * reciprocal(stream.reduce("census", _seen, None)), ones)
    for _ in range(_MOST_PASSES):
        rows = np.vstack([scores, np.sqrt(weights)], dtype=stream.schedule.dtype)
        moments = np.asfortranarray(packed.outer(rows))  # As sparse products take it.
        total = packed.pack(np.matmul(rows, rows.T, dtype=np.float64))[:, None]
        job = _Job(rows[:-1], moments, total, values, noise, census.factor, census.rows)
        pieces, clues = stream.reduce("components", _refill, job)
        del job, moments
        stats, loadings = np.split(join(pieces, stream.width), [3])
        filled = replace(census, stats=ColumnStats(*stats.copy()))
        loadings *= filled.factor
        values, vectors = singular_pairs(narrow(loadings, filled.fitted))
        noise, vectors = isotropic_fit(values, filled)[0], widen(vectors, filled.fitted)
        variance = filled.variance[filled.fitted]
        if values[-1] <= noise or not resolves_likelihood(noise / variance, variance=1):
            break
        # W is a mixture of the loadings that the strips knew. For those, z has another prior.
        turn = vectors @ loadings.T / np.sqrt(values)[:, None]
        prior = Gaussian(np.zeros(len(turn)), turn.T * (1 / noise - 1 / values) @ turn)
        clues = replace(clues, linear=clues.linear / np.sqrt(noise))
        posteriors, totals = clues.solve(weights, prior)
        means = turn @ posteriors.mean * np.sqrt(weights)
        del clues, posteriors
        means /= np.linalg.norm(means, axis=1, keepdims=True)
        moved = float(np.linalg.norm(means - turn @ scores, axis=1).max())
        # Each z is taken as known, as it nearly is unless the sample has very few entries.
        doubt = (turn @ totals.doubt @ turn.T).diagonal() * noise / totals.count
        if moved > _FAR or np.any(doubt - noise / values / (1 - census.gap_fraction) > _DOUBT):
            break
        if moved <= _NEAR:
            predictor = Predictor(filled.stats.mean, vectors, filled.factor**2 / noise)
            likelihood = float(totals.evidence + predictor.constant(census.stats))
            report = Report("em", residual=moved, objective=[likelihood])
            return Spectrum(filled, values, vectors, vectors[:, :0], report)
        scores = orthonormal(means, ones)
    return None


def _seen(block: Block, _: None) -> np.ndarray:
    return block.row_counts


def _refill(block: Block, job: _Job) -> tuple[Any, ...]:
    """The columns' expected statistics and loadings, and what they say of each sample."""
    q, n, dtype = len(job.scores), job.rows.weight, block.dtype
    observed = block.mask.t_times(job.moments).astype(dtype, copy=False)
    gaps, values = 1 - block.count / n, job.values[:, None]
    loadings = block.t_times(job.scores) - observed[-q - 1 : -1] * block.offset
    loadings *= block.squares > 0  # Rounding must not make a constant vary.
    lost = np.broadcast_to(job.total.astype(dtype) - observed, (len(observed), len(gaps)))
    fill = _fill(loadings, lost, gaps, job)
    gained = packed.times(lost, fill)
    loadings += gained[:q]

    factor = block.pick(job.factor)
    own_noise = gaps * job.noise * reciprocal(factor) ** 2
    squares = block.squares + np.einsum("kc,kc->c", fill, gained) - gained[q] ** 2 / n
    stats = ColumnStats(n + 0 * gaps, block.mean + gained[q] / n, squares + n * own_noise)
    # The gaps' own noise, on the diagonal, is so small a part that the first order will do.
    loadings *= np.sqrt((1 + gaps * job.noise / values) / n)
    clues = Predictor(stats.mean, loadings.astype(dtype), factor**2).clues(block)
    return [(block.columns, np.vstack([*vars(stats).values(), loadings]))], clues


def _fill(sums: np.ndarray, lost: np.ndarray, gaps: np.ndarray, job: _Job) -> np.ndarray:
    """Each column's regression on u over its observed entries: `(diag(whole) − lost) f = sums`.

    Where the gaps take most of a component, as when a whole population lacks a variant, the rest
    says little. So there is a prior, twice as wide as the loadings' spread, in proportion to what
    is lost.
    """
    q, sums, shares = len(sums), np.vstack([sums, 0 * gaps]), job.noise / job.values
    whole = np.append(1 / (1 - shares), job.rows.weight)
    fill = (sums / (whole[:, None] - gaps)).astype(lost.dtype)
    taken = lost[packed.pack(np.eye(q + 1, dtype=bool))][:q]
    if len(uneven := np.flatnonzero(taken.max(axis=0) > gaps + _SCATTERED)):
        ridge = np.append(shares * np.count_nonzero(job.factor) / job.rows.size / 4, 0).clip(max=1)
        kept = 1 - packed.outer(np.sqrt(ridge)[:, None])
        matrices = packed.pack(np.diag(whole))[:, None] - lost[:, uneven] * kept
        fill[:, uneven] = packed.solve(matrices, sums[:, uneven]).vectors
    return fill
