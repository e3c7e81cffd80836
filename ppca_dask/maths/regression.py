"""The M-step: each feature's regression on z, under a prior that fades in with the gaps.

With `Ã` and `c` the sums of `E[z zᵀ]` and `y E[z]` over a feature's observed entries, taken
about their mean z̄, its loadings have the estimate and the spread

    w = (Ã/ψ + f V⁻¹)⁻¹ (c/ψ + f V⁻¹ m),    S = (Ã/ψ + V⁻¹)⁻¹,

under the prior `N(m, V)` of weight f. Its mean is `−w · z̄`: that has a flat prior, so that
the fit does not depend on a shift of any feature. With f = 0 this is maximum likelihood.
"""

from dataclasses import dataclass

import numpy as np

from ppca_dask.maths import packed
from ppca_dask.maths.posterior import Gaussian

FULL_WEIGHT_AT = 0.25  # the fraction of gaps at which the prior has its full weight


@dataclass(frozen=True)
class Spread:
    """The uncertainty in some features' coefficients; the last axis is the feature."""

    loadings: np.ndarray
    """S, packed."""
    log_det: np.ndarray
    centre: np.ndarray
    """z̄, where a prediction is surest."""
    variance: np.ndarray
    """Of a prediction at z̄: `ψ / count`."""


@dataclass(frozen=True)
class Regression:
    """The best `coefficients` (w, μ) of some features, and their expected squared residual."""

    coefficients: np.ndarray
    residual: np.ndarray
    spread: Spread | None


def fade(count: np.ndarray, n_samples: float, q: int) -> np.ndarray:
    """The prior's weight f for each feature that is seen `count` times.

    It follows the feature's own gaps, as a share of the samples that it has to spare, or
    everyone's, so that well-seen features teach the prior. Where every feature is nearly
    complete, none can be overfitted, and it dies away as the cube: the fit is then maximum
    likelihood's to about four digits.
    """
    gaps = np.where(count < n_samples * (1 - 1e-12), n_samples - count, 0)  # Weights add roughly.
    share = gaps / max(n_samples - q - 1, 1) / FULL_WEIGHT_AT
    own = np.minimum(1, share)
    need = min(1, 16 * np.sum(own**3) / (own.sum() or 1))
    return np.maximum(own**3, need * np.maximum(own, min(1, share.mean())))


def regress(
    sums: np.ndarray,
    count: np.ndarray,
    squares: np.ndarray,
    noise: np.ndarray,
    weight: np.ndarray,
    prior: Gaussian | None,
    q: int,
) -> Regression:
    """From `column_sums` of centred data, whose sums of squares are `squares`."""
    second, first, cross = sums[: -2 * q], sums[-2 * q : -q], sums[-q:]
    centre = first / count
    scatter = second - packed.outer(centre) * count
    spread, unexplained = None, squares
    if prior is None:
        loadings = packed.solve(scatter, cross).vectors
    else:
        inverse = packed.pack(prior.precision)[:, None]
        evidence = scatter / noise
        pulled = cross / noise + (prior.precision @ prior.mean)[:, None] * weight
        loadings, covariance, log_det = packed.solve(evidence + inverse, pulled, invert=True)
        if weight.min() < 1:
            loadings = packed.solve(evidence + inverse * weight, pulled).vectors
        spread = Spread(covariance, -log_det, centre, noise / count)
        # tr(S Ã) = ψ (q − tr(S V⁻¹)), and the mean's own spread adds one more ψ.
        freedom = q + 1 - packed.doubled(inverse)[:, 0] @ covariance
        unexplained = squares + weight * noise * freedom
    explained = np.einsum("qb,qb->b", loadings, 2 * cross - packed.times(scatter, loadings))
    mean = -np.einsum("qb,qb->b", loadings, centre)
    return Regression(np.vstack([loadings, mean]), np.maximum(unexplained - explained, 0), spread)
