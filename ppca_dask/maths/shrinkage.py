"""Why a new sample's scores fall short of the training samples', and by how much.

Each training sample pulls the components towards its own noise. For a component of variance λ,
a sample that had no say gets `1 / (1 + Σ λᵢ / (λ − λᵢ) / n)` of the score, where the sum is over
the eigenvalues that were not fitted. Those follow the law of Marchenko and Pastur closely enough
for their mean and variance to give the sum.
"""

import numpy as np


def shrinkage(
    eigenvalues: np.ndarray, total: float, n: float, d: int, spread: float = 0.0
) -> np.ndarray:
    """The factors. `spread` is the other eigenvalues' variance over their squared mean.

    Independent features give the least spread, and linked ones more. A component within the noise
    takes the factor of the noise's edge, which scatters new samples as widely as the training ones.
    """
    q = len(eigenvalues)
    others, rest = n - 1 - q, total - eigenvalues.sum()
    if min(others, d - q, rest) <= 0:
        return np.ones(q)
    spread = max(spread, others / (d - q))
    gap = np.maximum(eigenvalues * others / rest - 1 - spread, 2 * np.sqrt(spread))
    mean_term = 2 / (gap + np.sqrt(np.maximum(gap**2 - 4 * spread, 0)))
    return 1 / (1 + others / n * mean_term)
