"""Why a new sample's scores fall short of the training samples', and by how much.

Each training sample pulls the components towards its own noise. For a component of variance λ,
a sample that had no say gets `1 / (1 + Σ λᵢ / (λ − λᵢ) / n)` of the score, where the sum is over
the eigenvalues that were not fitted. Those follow the law of Marchenko and Pastur closely enough
for their mean and variance to give the sum.
"""

import numpy as np


def shrinkage(
    eigenvalues: np.ndarray, total: float, n: float, d: int, linkage: float
) -> np.ndarray:
    """The factors, where linkage multiplies the variance of the other eigenvalues.

    A component within the noise takes the factor of the noise's edge, which gives new samples
    the spread that the training samples have on it.
    """
    q = len(eigenvalues)
    others, rest = n - 1 - q, total - eigenvalues.sum()
    if min(others, d - q, rest) <= 0:
        return np.ones(q)
    ratio = linkage * others / (d - q)  # Their variance, in units of their mean.
    size = np.maximum(eigenvalues * others / rest, (1 + np.sqrt(ratio)) ** 2)
    gap = size - 1 - ratio
    mean_term = 2 / (gap + np.sqrt(np.maximum(gap**2 - 4 * ratio, 0)))
    return 1 / (1 + others / n * mean_term)


def linkage_of(ratio: float, n: float, d: int, q: int) -> float:
    """The other eigenvalues' variance over their squared mean, relative to unlinked features'."""
    return max(1.0, float(ratio * (d - q) / (n - 1 - q)))
