"""Results with a number for each entry: reconstructions, filled gaps and draws."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.slabs import keep_observed, keep_only
from ppca_dask.engine.matrix import TiledMatrix, fits_float32
from ppca_dask.inference.evidence import Evidence
from ppca_dask.inference.features import Matched
from ppca_dask.inference.samples import classical_evidence, classical_solution, latent_evidence
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel, reciprocal

_SLAB = 2**17


def linear_table(mean: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """For each feature: μ, then w."""
    return np.column_stack([mean, loadings.T])


def predict(scores: np.ndarray, table: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """`μ + z · w`, from a `linear_table`."""
    result = scores.astype(dtype, copy=False) @ table[:, 1:].T.astype(dtype)
    result += table[:, 0].astype(dtype)
    return result


def draw_table(model: LatentModel) -> np.ndarray:
    """A `linear_table`, then the noise's standard deviation, then the feature's number."""
    extra = np.sqrt(model.noise), np.arange(len(model.mean))
    return np.column_stack([linear_table(model.mean, model.loadings), *extra])


def draw(normal: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Samples from q + 1 standard normal numbers each: z, and one that seeds the noise."""
    seed = normal[:1, -1].view(np.uint64).tolist() + table[:1, -1].astype(int).tolist()
    result = np.random.default_rng(seed).standard_normal((len(normal), len(table)))
    result *= table[:, -2]
    result += predict(normal[:, :-1], table[:, :-2])
    return result


def reconstruction(matrix: TiledMatrix, matched: Matched, chosen: Sequence[int]) -> list[Any]:
    """The classical reconstruction from the chosen components, as rotated."""
    model = matched.model
    root = np.sqrt(model.eigenvalues)
    # Rotation acts on the standardised scores. Keeping every component changes nothing.
    turn = model.rotation[list(chosen)]
    keep = np.eye(model.q)
    if len(turn) < model.q:
        keep = reciprocal(root)[:, None] * (turn.T @ turn) * root
    patterns = keep @ model.components * reciprocal(model.factor)
    table = linear_table(matched.mean, matched.signed(patterns))
    evidence = classical_evidence(matrix, matched)
    return evidence.per_entry(classical_solution, [(_reconstructed, table)], _dtypes(matrix))[0]


def imputation(matrix: TiledMatrix, matched: Matched, with_std: bool) -> list[list[Any]]:
    """The fields with their gaps filled and, if asked for, the standard deviations."""
    table = linear_table(matched.mean, matched.signed(matched.model.loadings))
    outputs = [(_filled, table)]
    if with_std:
        outputs.append((_deviation, _variance_table(matched)))
    evidence = latent_evidence(matrix, matched)
    return evidence.per_entry(partial(_posterior, with_std), outputs, _dtypes(matrix))


def _dtypes(matrix: TiledMatrix) -> list[np.dtype]:
    return [_result_type(field.data.dtype) for field in matrix.fields]


def _result_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if fits_float32(dtype) else np.float64)


def _reconstructed(tile: Any, scores: np.ndarray, table: np.ndarray) -> np.ndarray:
    return predict(scores, table, _result_type(tile.dtype))


def _posterior(with_std: bool, evidence: Evidence) -> packed.Solution:
    return evidence.solve(invert=with_std)


def _dense(tile: Any) -> np.ndarray:
    return tile.toarray() if sparse.issparse(tile) else tile


def _filled(tile: Any, posterior: packed.Solution, table: np.ndarray) -> np.ndarray:
    tile = _dense(tile)
    filled = _reconstructed(tile, posterior.vectors.T, table)
    keep_observed(filled, tile)
    return filled


def _variance_table(matched: Matched) -> np.ndarray:
    """For each feature: a constant, a shared spread, w and, if any are rare, S and S z̄."""
    model, doubt = matched.model, matched.model.uncertainty
    constant, shared = model.noise.copy(), np.zeros(len(model.noise))
    own = np.zeros((0, len(constant)))
    if doubt is not None:
        constant += doubt.variance
        shared = doubt.shared
        if len(doubt.features):
            own = np.zeros((packed.size(model.q) + model.q, len(constant)))
            lever = packed.times(doubt.covariance, doubt.centre)
            own[:, doubt.features] = np.concatenate([packed.doubled(doubt.covariance), -2 * lever])
            constant[doubt.features] += np.einsum("qr,qr->r", lever, doubt.centre)
    constant = matched.unsigned(constant) + 0 * matched.mean
    rest = matched.unsigned(np.concatenate([shared[None], model.loadings, own]))
    return np.column_stack([constant, rest.T])


def _deviation(tile: Any, posterior: packed.Solution, table: np.ndarray) -> np.ndarray:
    """`√(ψ + wᵀ Cov(z) w + the coefficients' own spread)` in the gaps, and 0 elsewhere."""
    mean, covariance, _ = posterior
    q = len(mean)
    missing = np.isnan(_dense(tile))
    result = np.empty(missing.shape, _result_type(tile.dtype))
    second = packed.outer(mean) + covariance
    per_sample = [np.broadcast_to(covariance, second.shape), np.ones((1, mean.shape[1]))]
    per_sample.append(packed.pack(np.eye(q))[None] @ second)
    if table.shape[1] > q + 2:
        per_sample += [second, mean]
    left = np.concatenate(per_sample).T
    width = max(1, min(len(table), 4096))
    for start in range(0, len(table), width):
        columns = slice(start, start + width)
        part = table[columns].T
        right = np.concatenate(
            [packed.doubled(packed.outer(part[2 : q + 2])), part[:2], part[q + 2 :]]
        )
        step = max(64, _SLAB // width)
        for top in range(0, len(left), step):
            rows = slice(top, top + step)
            variance = left[rows] @ right
            np.sqrt(np.abs(variance, out=variance), out=result[rows, columns], casting="same_kind")
            keep_only(result[rows, columns], missing[rows, columns])
    return result
