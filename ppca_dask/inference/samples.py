"""Results with a few numbers for each sample: scores, posteriors and densities."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppca_dask.blocks.rounding import resolves_noise
from ppca_dask.inference.evidence import Evidence, Weighing
from ppca_dask.inference.features import Arranged, Matched
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.subspace import reciprocal

_RIDGE = 1e-12  # picks the shortest least-squares solution when too few entries are observed


def latent_weighing(matched: Arranged) -> Weighing:
    model, fitted = matched.model, matched.model.fitted
    precision = matched.unsigned(reciprocal(model.noise) * fitted)
    exact = not resolves_noise(model.noise[fitted], model.deviation[fitted] ** 2)
    return Weighing.of(matched.mean, precision, matched.signed(model.loadings), exact=exact)


def classical_weighing(matched: Matched) -> Weighing:
    """The limit σ → 0, in which the posterior mean is a least-squares projection."""
    model = matched.model
    patterns = matched.signed(model.components * reciprocal(model.factor))
    return Weighing.of(matched.mean, matched.unsigned(model.factor**2), patterns, bare=True)


def classical_solution(evidence: Evidence) -> np.ndarray:
    return evidence.unless_masked(evidence.solve(_RIDGE).vectors)


def posterior_mean(matched: Matched, unit_variance: bool = False) -> Any:
    finish = partial(_whitened, matched.model.whitening) if unit_variance else _mean
    return matched.compute(latent_weighing(matched), finish, shape=(matched.model.q,))[0]


def posterior(matched: Matched) -> tuple[Any, Any]:
    q = matched.model.q
    (both,) = matched.compute(latent_weighing(matched), _mean_and_covariance, shape=(q + 1, q))
    return both[..., 0, :], both[..., 1:, :]


def projection(
    matched: Matched, factor: np.ndarray | None = None, with_covariance: bool = False
) -> tuple[Any, Any]:
    """The scores, times any factor for each component or each score; their covariance or None."""
    q, weighing = matched.model.q, classical_weighing(matched)
    if not with_covariance:
        (scores,) = matched.compute(weighing, classical_solution, shape=(q,))
        return (scores if factor is None else scores * factor), None
    weighing = replace(weighing, misfit=True)
    (both,) = matched.compute(weighing, _solution_and_covariance, shape=(q + 1, q))
    scores, covariance = both[..., 0, :], both[..., 1:, :]
    if factor is None:
        return scores, covariance
    return scores * factor, covariance * factor[..., None] * factor[..., None, :]


def log_density(matched: Matched) -> Any:
    loadings, noise = _well_conditioned(matched.model)
    precision = matched.unsigned(reciprocal(noise) * matched.model.fitted)
    weighing = Weighing.of(matched.mean, precision, matched.signed(loadings), misfit=True)
    return matched.compute(weighing, _log_density)[0]


def _well_conditioned(model: LatentModel) -> tuple[np.ndarray, np.ndarray]:
    """W and Ψ. With q = d the noise is at its floor, so the same C is split more evenly."""
    fitted = model.fitted
    if model.q < fitted.sum():
        return model.loadings, model.noise
    deviation = np.maximum(model.deviation, np.sqrt(model.noise))[fitted]
    scaled = model.loadings[:, fitted] / deviation
    values, axes = np.linalg.eigh(scaled.T @ scaled + np.diag(model.noise[fitted] / deviation**2))
    if values[0] <= 0:
        return model.loadings, model.noise
    loadings, noise = np.zeros_like(model.loadings), model.noise.copy()
    loadings[:, fitted] = (axes * np.sqrt(values - values[0] / 2)).T * deviation
    noise[fitted] = values[0] / 2 * deviation**2
    return loadings, noise


def _mean(evidence: Evidence) -> np.ndarray:
    return evidence.unless_masked(evidence.solve().vectors)


def _whitened(whitening: np.ndarray, evidence: Evidence) -> np.ndarray:
    return _mean(evidence) @ whitening


def _mean_and_covariance(evidence: Evidence) -> np.ndarray:
    mean, covariance, _ = evidence.solve(invert=True)
    return _stacked(evidence, mean, covariance, np.ones(1))


def _solution_and_covariance(evidence: Evidence) -> np.ndarray:
    """By each sample's own residual variance: pseudo-haploid calls have twice the model's."""
    scores, inverse, _ = evidence.solve(_RIDGE, invert=True)
    squares, _, count = evidence.misfit
    residual = np.maximum(squares - np.einsum("qb,qb->b", scores, evidence.clues.linear), 0)
    freedom = np.where(count > len(scores), count - len(scores), np.nan)
    return _stacked(evidence, scores, inverse, residual / freedom)


def _stacked(
    evidence: Evidence, mean: np.ndarray, covariance: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """For each sample: its mean, on top of its covariance times its factor."""
    (q, n), masked = mean.shape, np.where(evidence.seen, 1, np.nan)
    both = np.empty((n, q + 1, q))
    both[:, 0] = (mean * masked).T
    squares = covariance.T.take(packed.unpack(np.arange(len(covariance))), axis=1)
    np.multiply(squares, (factor * masked)[:, None, None], out=both[:, 1:])
    return both


def _log_density(evidence: Evidence) -> np.ndarray:
    """By Woodbury's identity, without forming C."""
    mean, _, log_det = evidence.solve()
    explained = np.einsum("qb,qb->b", mean, evidence.clues.linear)
    return evidence.unless_masked((explained - evidence.misfit[:2].sum(axis=0) - log_det) / 2)
