"""The covariance that a gap model expects of the complete data, applied and never formed.

With z each sample's posterior mean, r its residuals (zero in the gaps), and G its gaps,

    n S = Σ (W z + r)(W z + r)ᵀ + Σ G W Cov(z) Wᵀ G + Σ G Ψ:

that of the filled data, the posterior's low-rank term, and each gap's noise.

The second term takes most of the products, unless `G W` is replaced by its projection on W. That
is exact where the term is large: in a direction of z that only the sample's gaps could have told.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block, add_outer
from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.moments import ColumnStats, Summed
from ppca_dask.maths.posterior import LatentTotals
from ppca_dask.maths.prediction import Clues, Posteriors, Predictor
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.spectral.tally import join, row_weights


@dataclass(frozen=True)
class _Latent(Summed):
    """Sums over samples."""

    totals: LatentTotals
    doubt: np.ndarray
    lost: float
    """`Cov z` times how much precision the sample's gaps cost it, and that alone."""
    crowded: float
    """What is lost beyond each sample's usual share."""
    precision: np.ndarray
    """Packed: what the observed entries give."""


@dataclass(frozen=True)
class _Job:
    """One product, as the tasks see it."""

    predictor: Predictor
    vectors: np.ndarray
    mix: np.ndarray
    """`W v`: (q, vectors)."""
    precision: float
    """The trace of a complete sample's."""
    usual: float
    """The most of it that a sample loses if gaps are scattered."""
    exact: bool
    first: bool
    """Whether the features' own sums are wanted too."""


class Expected:
    """If not `exact`, the low-rank term is projected, and what that leaves is on the diagonal."""

    stats: ColumnStats
    crowded: float
    """Known after the first product: the features' expected statistics, and the share of the
    signal that is missing from samples which have far more gaps than most."""

    def __init__(self, stream: Stream, model: LatentModel, census: Census, exact: bool) -> None:
        self._stream, self._model, self._census, self._exact = stream, model, census, exact
        self._predictor = Predictor.of(model, stream.schedule.dtype)
        self._gaps = np.where(census.stats.count > 0, 1 - census.stats.count / census.weight, 0)
        weighed = (row * self._predictor.precision for row in model.loadings)
        self._complete = np.array([model.loadings @ row for row in weighed])
        self._precision = float(np.trace(self._complete))
        self._posterior: tuple[Posteriors, np.ndarray, _Latent] | None = None
        self._first = True

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """`S v` for each v, in the input's units."""
        stream, loadings, n = self._stream, self._predictor.loadings, self._census.weight
        mix = loadings @ vectors.T
        usual = 3 * self._census.gap_fraction * self._precision
        job = _Job(self._predictor, vectors, mix, self._precision, usual, self._exact, self._first)
        if stream.side == ROWS:
            back, mix, latent = stream.reduce("expected", _by_rows, job)
        else:
            back, mix, latent = self._by_columns(job)
        if self._first:
            self._first = False
            back[len(vectors) :] /= n
            self._learn(back[len(vectors) :], latent)
        if not self._exact:
            mix = mix + self._projected @ job.mix
        image = back[: len(vectors)].astype(vectors.dtype)
        del back
        image += mix.T.astype(vectors.dtype) @ loadings
        image /= vectors.dtype.type(n)
        image += vectors * self._diagonal.astype(vectors.dtype)
        shift = self._shift.astype(vectors.dtype)
        add_outer(image, -(vectors @ shift), shift)
        return image

    def _by_columns(self, job: _Job) -> tuple[np.ndarray, np.ndarray, _Latent]:
        stream = self._stream
        if self._posterior is None:
            clues, weights = _all_clues(stream, job.predictor)
            posteriors, latent = _solve(clues, weights, job)
            self._posterior = posteriors, weights, latent
        posteriors, weights, latent = self._posterior
        forward = stream.reduce("expected", _forward_columns, (job, posteriors.mean))
        scores, doubts, mix = _turn(forward, posteriors, weights, job)
        spread = _spread(posteriors, weights, job)
        given = replace(job, vectors=job.vectors[:, :0]), posteriors.mean, scores, doubts, spread
        pieces = stream.reduce("expected", _back_columns, given)
        return join(pieces, stream.width, job.vectors.dtype), mix, latent

    def _learn(self, sums: np.ndarray, latent: _Latent) -> None:
        """From the means of `r z`, r and r², and if exact of `wᵀ Cov(z) w` where observed."""
        model, census, gaps, totals = self._model, self._census, self._gaps, latent.totals
        loadings, q, n = model.loadings, model.q, census.weight
        self._shift = totals.first @ loadings / n + sums[q]
        self.crowded = latent.crowded / (n * self._precision or 1)
        self._diagonal = gaps * (
            model.noise + (model.uncertainty.mean_variance() if model.uncertainty else 0)
        )
        second = totals.second if self._exact else totals.second - totals.doubt
        variance = _forms(second / n, loadings) + 2 * np.einsum("qd,qd->d", loadings, sums[:q])
        variance += sums[q + 1] + self._diagonal - self._shift**2
        if self._exact:
            variance -= sums[q + 2]
        else:
            self._projected = _projected(latent, self._complete)
            along = _forms(self._projected / n, loadings)
            unsure = np.maximum(gaps * _forms(latent.doubt / (latent.lost or 1), loadings), along)
            self._diagonal += unsure - along
            variance += unsure
        # A feature with no gaps has its statistics already, and with less rounding.
        known, stats = (gaps <= 0) | (model.deviation == 0), census.stats
        self.stats = ColumnStats(
            n * (stats.count > 0),
            np.where(known, stats.mean, self._predictor.mean + self._shift),
            n * np.where(known, stats.variance, np.maximum(variance, 0)),
        )


def _projected(latent: _Latent, complete: np.ndarray) -> np.ndarray:
    """`Σ A Cov(z) Aᵀ`, where `W A` is the projection of `G W`.

    With P a complete sample's precision and L what its gaps lose of it, `A = P⁻¹ L`. Since
    `L = M − Cov(z)⁻¹` for `M = I + P`, the sum of `L Cov(z) L` follows from plain totals.
    """
    identity, n = np.eye(len(complete)), latent.totals.count
    whole = identity + complete
    lost = n * complete - packed.unpack(latent.precision)
    middle = whole @ latent.totals.doubt @ whole - n * whole - lost
    # The ridge keeps rounding out of components that have withered.
    inverse = np.linalg.inv(complete + (1e-3 + 1e-7 * np.trace(complete)) * identity)
    return inverse @ middle @ inverse


def _forms(matrix: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """`wᵀ matrix w` for each feature, with no temporary as large as the loadings."""
    terms = (row @ loadings * own for row, own in zip(matrix, loadings, strict=True))
    return sum(terms, np.zeros(loadings.shape[1]))


def log_likelihood(stream: Stream, model: LatentModel, census: Census) -> float:
    """Of the observed entries of the model's features."""
    # In float32 every sample's precision would be rounded the same way, and the errors add up.
    predictor = Predictor.of(model, FLOAT64)
    if stream.side == ROWS:
        evidence = stream.reduce("likelihood", _evidence, predictor)
    else:
        clues, weights = _all_clues(stream, predictor)
        evidence = clues.evidence(weights)
    return float(evidence + predictor.constant(census.stats))


def _evidence(block: Block, predictor: Predictor) -> float:
    return predictor.part(block).clues(block).evidence(block.live_weights * 1.0)


def _all_clues(stream: Stream, predictor: Predictor) -> tuple[Clues, np.ndarray]:
    clues, live = stream.reduce("posterior", _clues, predictor)
    return clues, row_weights(stream, live) * 1.0


def _clues(block: Block, predictor: Predictor) -> tuple[Clues, np.ndarray]:
    return predictor.part(block).clues(block), block.live


def _solve(clues: Clues, weights: np.ndarray, job: _Job) -> tuple[Posteriors, _Latent]:
    posteriors, totals = clues.solve(weights)
    traces = packed.pack(np.eye(len(clues.linear))) @ clues.precisions
    # Less than a millionth may be rounding.
    lost = np.maximum(job.precision * (1 - 1e-6) - traces, 0)[posteriors.which] * weights
    crowded = np.maximum(lost - job.usual * weights, 0).sum()
    given = clues.precisions @ np.bincount(posteriors.which, weights, len(traces))
    return posteriors, _Latent(totals, posteriors.total(lost), lost.sum(), crowded, given)


def _by_rows(block: Block, job: _Job) -> tuple[np.ndarray, np.ndarray, _Latent]:
    mine, weights = job.predictor.part(block), block.live_weights * 1.0
    posteriors, latent = _solve(mine.clues(block), weights, job)
    residual = mine.residual(block, posteriors.mean)
    scores, doubts, mix = _turn(_forward(block, mine, residual, job), posteriors, weights, job)
    back = _back(block, mine, residual, job, scores, doubts, _spread(posteriors, weights, job))
    return block.spread(back, len(job.predictor.mean)), mix, latent


def _forward_columns(block: Block, parameters: tuple[_Job, np.ndarray]) -> np.ndarray:
    job, means = parameters
    mine = job.predictor.part(block)
    return _forward(block, mine, mine.residual(block, means), job)


def _back_columns(block: Block, parameters: tuple[Any, ...]) -> list[Any]:
    job, means, *rest = parameters
    mine = job.predictor.part(block)
    return [(block.columns, _back(block, mine, mine.residual(block, means), job, *rest))]


def _forward(block: Block, mine: Predictor, residual: Any, job: _Job) -> np.ndarray:
    """For each sample: `r · v` and, if exact, each component's `W v` over the observed features."""
    vectors = block.pick(job.vectors)
    forward = np.empty(
        (1 + job.exact * len(mine.loadings), len(vectors), block.n_rows), vectors.dtype
    )
    forward[0] = residual.times(vectors)
    for out, loadings in zip(forward[1:], mine.loadings, strict=False):
        out[:] = block.mask.times(vectors * loadings)[0]
    return forward


def _turn(
    forward: np.ndarray, posteriors: Posteriors, weights: np.ndarray, job: _Job
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The filled samples' scores, `Cov(z) Wᵀ G v`, and what of both comes back through all of W."""
    means, doubts = posteriors.mean * np.sqrt(weights), forward[1:]
    scores = forward[0] + job.mix.T @ means
    mix = means @ scores.T
    if job.exact:
        np.subtract(job.mix[..., None], doubts, out=doubts)
        for batch in packed.batches(len(weights), len(means)):
            covariances = posteriors.covariances.T[posteriors.which[batch]] * weights[batch, None]
            matrices = packed.unpack(covariances.T.astype(doubts.dtype)).transpose(2, 0, 1)
            sums = np.ascontiguousarray(doubts[..., batch].transpose(2, 0, 1))
            doubts[..., batch] = (np.ascontiguousarray(matrices) @ sums).transpose(1, 2, 0)
        mix += doubts.sum(axis=2, dtype=np.float64)
    return scores, doubts, mix


def _spread(posteriors: Posteriors, weights: np.ndarray, job: _Job) -> np.ndarray | None:
    """Each sample's packed `Cov z`, times its weight, if it is wanted."""
    if not (job.first and job.exact):
        return None
    return (posteriors.covariances.take(posteriors.which, axis=1) * weights).astype(
        job.vectors.dtype
    )


def _back(
    block: Block,
    mine: Predictor,
    residual: Any,
    job: _Job,
    scores: np.ndarray,
    doubts: np.ndarray,
    spread: np.ndarray | None,
) -> np.ndarray:
    """What comes back through the observed entries, stacked on any sums that `_learn` needs."""
    parts = [residual.sums(scores) if job.first else residual.t_times(scores)]
    for doubt, loadings in zip(doubts.astype(block.dtype, copy=False), mine.loadings, strict=False):
        parts[0][: len(scores)] -= block.mask.t_times(doubt) * loadings
    if spread is not None:
        observed = packed.doubled(block.mask.t_times(spread))
        parts.append((observed * packed.outer(mine.loadings)).sum(axis=0))
    return np.vstack(parts, dtype=block.dtype, casting="same_kind") if len(parts) > 1 else parts[0]
