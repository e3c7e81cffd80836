"""The M-step: each feature's regression on z, by maximum likelihood or under a prior.

With `Ã` and `c` the sums of `E[z zᵀ]` and `y E[z]` over a feature's observed entries, taken
about their mean z̄, its loadings have the spread and the estimate

    S = (Ã/ψ + V⁻¹)⁻¹,    w = S (c/ψ + V⁻¹ m)

under the prior `N(m, V)`. Its mean is `−w · z̄`: that has a flat prior, so that the fit does
not depend on a shift of any feature.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ppca_dask.maths import packed
from ppca_dask.maths.posterior import Gaussian, LatentTotals


@dataclass(frozen=True)
class Spread:
    """The uncertainty in some features' coefficients; the last axis is the feature."""

    loadings: np.ndarray
    """S: packed or, if there are `axes`, its variance along each."""
    log_det: np.ndarray
    centre: np.ndarray
    """z̄, where a prediction is surest."""
    variance: np.ndarray
    """Of a prediction at z̄: `ψ / count`."""
    axes: np.ndarray | None = None

    @cached_property
    def lever(self) -> np.ndarray:
        """`S z̄`, for a packed S."""
        return packed.times(self.loadings, self.centre)

    def total(self, weights: np.ndarray) -> np.ndarray:
        """`Σ weight S`."""
        summed = self.loadings @ weights
        return packed.unpack(summed) if self.axes is None else (self.axes * summed) @ self.axes.T

    def trace(self, matrix: np.ndarray) -> np.ndarray:
        """`tr(S matrix)` for each feature."""
        if self.axes is None:
            return packed.doubled(packed.pack(matrix)) @ self.loadings
        return (self.axes.T @ matrix @ self.axes).diagonal() @ self.loadings


@dataclass(frozen=True)
class Regression:
    """The best `coefficients` (w, μ) of some features, and their expected squared residual."""

    coefficients: np.ndarray
    residual: np.ndarray
    spread: Spread | None


def regress(
    sums: np.ndarray,
    count: np.ndarray,
    squares: np.ndarray,
    noise: np.ndarray,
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
        precision = scatter / noise + packed.pack(prior.precision)[:, None]
        pulled = cross / noise + (prior.precision @ prior.mean)[:, None]
        loadings, covariance, log_det = packed.solve(precision, pulled, invert=True)
        spread = Spread(covariance, -log_det, centre, noise / count)
        unexplained = squares + noise * _freedom(spread, prior)
    explained = np.einsum("qb,qb->b", loadings, 2 * cross - packed.times(scatter, loadings))
    mean = -np.einsum("qb,qb->b", loadings, centre)
    return Regression(np.vstack([loadings, mean]), np.maximum(unexplained - explained, 0), spread)


def regress_shared(
    sums: np.ndarray,
    count: np.ndarray,
    before: np.ndarray,
    noise: np.ndarray,
    prior: Gaussian,
    totals: LatentTotals,
) -> Regression:
    """One step from the coefficients `before`, taking each feature's Ã as a share of everyone's.

    `sums` are those of `r E[z]`, r and r² over its residuals r, and `totals` are over all the
    samples. The step cannot overshoot, since Ã is within twice `height` times z's covariance.
    """
    old, q, n = before[:-1], len(before) - 1, totals.count
    latent = Gaussian.from_sums(n, totals.first, totals.second)
    height = np.maximum(count, np.minimum(n, count * (q + 1)) / 2)
    blur = np.dot(totals.doubt / n, old) * count
    slope = sums[:q] - np.outer(latent.mean, sums[q]) - blur
    pull, axes = scipy.linalg.eigh(prior.precision, latent.covariance)
    pull = np.maximum(pull, 0)[:, None]
    force = slope / noise - prior.precision @ (old - prior.mean[:, None])
    along = axes.T @ force / (height / noise + pull)
    step, shift = axes @ along, sums[q] / height

    variances = 1 / (count / noise + pull)
    log_det = np.log(variances).sum(axis=0) - latent.log_det
    spread = Spread(variances, log_det, np.zeros_like(old), noise / count, axes)
    residual = sums[-1] + np.einsum("qb,qb->b", old, blur)
    gain = 2 * (np.einsum("qb,qb->b", step, slope) + shift * sums[q])
    gain -= height * (np.einsum("qb,qb->b", along, along) + shift**2)
    # The gain is only estimated, so it must not take all of the residual.
    residual = np.maximum(residual - gain, residual / 10) + noise * _freedom(spread, prior)
    return Regression(before + np.vstack([step, shift - latent.mean @ step]), residual, spread)


def _freedom(spread: Spread, prior: Gaussian) -> np.ndarray:
    """`tr(S Ã) / ψ = q − tr(S V⁻¹)`, and one more for the mean."""
    return len(prior.mean) + 1 - spread.trace(prior.precision)
