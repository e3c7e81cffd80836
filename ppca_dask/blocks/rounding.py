"""Whether float32 will do. Every such choice rests on one estimate, `_error`."""

import numpy as np

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_EPSILON = 1e-7
_SMALLEST_VALUE, _LARGEST_SQUARES = 1e-12, 1e30  # beyond these, products leave float32's range
_LARGE_SUM = 2**22

LEAST_NOISE = _EPSILON / 1e-3
"""The least share of a feature's variance that float32 tells from rounding."""


def _error(wanted: np.ndarray | float, beside: np.ndarray | float) -> np.ndarray:
    """The relative error of a variance that is summed in float32 beside a larger one."""
    with np.errstate(over="ignore"):
        return _EPSILON * beside / np.maximum(wanted, 1e-300)


def in_range(sizes: np.ndarray, total: float) -> bool:
    """For products of values, given the columns' sizes and the sum of all squares."""
    return total < _LARGEST_SQUARES and not np.any((sizes > 0) & (sizes < _SMALLEST_VALUE))


def holds_values(sizes: np.ndarray, usual: float, total: float) -> bool:
    """For a block, given its columns' sizes, and its sum of squares: as most rows have it, and all.

    A few wild rows would round away everything that is added after them.
    """
    return in_range(sizes, total) and bool(_error(usual or total, total) <= 1e-6)


def resolves_variance(variance: float, beside: float) -> bool:
    """For one that is found as a difference, or by a direct solver."""
    return bool(_error(variance, beside) <= 1e-5)


def resolves_noise(noise: np.ndarray | float, variance: np.ndarray | float) -> bool:
    """For a posterior, in which rounding that outweighs a feature's noise passes for signal."""
    return bool(np.all(_error(noise, variance) <= 1e-3))


def resolves_likelihood(noise: np.ndarray, variance: float) -> bool:
    """For EM, which must also know its objective to 1e-4 nats an entry."""
    return resolves_noise(noise, variance) and bool(_error(noise, variance).mean() <= 1e-4)


def resolves_spectrum(values: np.ndarray, noise: float, variance: float, entrywise: bool) -> bool:
    """For the last eigenvalue and σ², given the features' mean variance.

    A covariance that is formed `entrywise` spreads its rounding; a product's follows λ₁.
    """
    if entrywise:
        return resolves_variance(values[-1], variance) and resolves_noise(noise, variance)
    return bool(_error(values[-1], values[0]) <= 5e-4 and _error(noise, variance) <= 1e-4)


def sum_type(size: int, dtype: np.dtype) -> np.dtype:
    """Sums over blocks are kept in float64, unless they are so large that memory matters more."""
    return FLOAT64 if size < _LARGE_SUM else dtype
