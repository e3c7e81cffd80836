"""Results with a few numbers for each sample: scores, posteriors and densities."""

from functools import partial
from typing import Any

import numpy as np

from ppca_dask.engine.lazy import RowMap
from ppca_dask.engine.matrix import TiledMatrix
from ppca_dask.inference.evidence import Evidence, evidence_table, weigh
from ppca_dask.inference.features import Matched
from ppca_dask.maths import packed
from ppca_dask.maths.model import FLOAT32_NOISE, LatentModel, reciprocal

_RIDGE = 1e-12  # picks the shortest least-squares solution when too few entries are observed


def latent_evidence(matrix: TiledMatrix, matched: Matched) -> RowMap:
    model = matched.model
    precision = matched.unsigned(reciprocal(model.noise) * model.fitted)
    table = evidence_table(matched.mean, precision, matched.signed(model.loadings))
    exact = bool(np.any((model.noise < FLOAT32_NOISE * model.deviation**2) & model.fitted))
    return RowMap(matrix, table, partial(weigh, exact=exact))


def classical_evidence(matrix: TiledMatrix, matched: Matched) -> RowMap:
    """The limit σ → 0, in which the posterior mean is a least-squares projection."""
    model = matched.model
    patterns = matched.signed(model.components * reciprocal(model.factor))
    table = evidence_table(matched.mean, matched.unsigned(model.factor**2), patterns)
    return RowMap(matrix, table, partial(weigh, bare=True))


def classical_solution(evidence: Evidence) -> np.ndarray:
    return evidence.unless_masked(evidence.solve(_RIDGE).vectors)


def posterior_mean(matrix: TiledMatrix, matched: Matched) -> Any:
    return latent_evidence(matrix, matched).per_sample(_mean, (matched.model.q,))


def posterior(matrix: TiledMatrix, matched: Matched) -> tuple[Any, Any]:
    q = matched.model.q
    both = latent_evidence(matrix, matched).per_sample(_mean_and_covariance, (q + 1, q))
    return both[..., 0, :], both[..., 1:, :]


def projection(matrix: TiledMatrix, matched: Matched) -> Any:
    return classical_evidence(matrix, matched).per_sample(classical_solution, (matched.model.q,))


def log_density(matrix: TiledMatrix, matched: Matched) -> Any:
    loadings, noise = _well_conditioned(matched.model)
    precision = matched.unsigned(reciprocal(noise) * matched.model.fitted)
    table = evidence_table(matched.mean, precision, matched.signed(loadings))
    return RowMap(matrix, table, partial(weigh, misfit=True)).per_sample(_log_density, ())


def _well_conditioned(model: LatentModel) -> tuple[np.ndarray, np.ndarray]:
    """W and Ψ. With q = d the noise is at its floor, so the same C is split more evenly."""
    fitted = model.fitted
    if model.q < fitted.sum():
        return model.loadings, model.noise
    deviation = model.deviation[fitted]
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


def _mean_and_covariance(evidence: Evidence) -> np.ndarray:
    mean, covariance, _ = evidence.solve(invert=True)
    both = np.empty((len(mean) + 1, *mean.shape))
    both[0], both[1:] = mean, packed.unpack(covariance)
    return evidence.unless_masked(both)


def _log_density(evidence: Evidence) -> np.ndarray:
    """By Woodbury's identity, without forming C."""
    mean, _, log_det = evidence.solve()
    explained = np.einsum("qb,qb->b", mean, evidence.sums.linear)
    return evidence.unless_masked((explained - evidence.misfit - log_det) / 2)
