"""The chance that red noise correlates as well with a given series as a feature does.

For noise of persistence ρ and a series with autocorrelations cₖ, a correlation's variance is
`(1 + 2 Σ ρᵏ cₖ) / (n − m)`, where m is what the noise's own mean takes away. The series is taken
as it is, at every lag, so it need not be red itself.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

LEVELS = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 257)[1:-1])  # dense near ±1
# Red noise that happens to follow the series also looks redder than it is, which costs it about
# this many degrees of freedom. The number is from simulation.
_REGAINED = 2
_ROUNDS = 4  # of the fixed point that takes the bias out of the persistence


def echoes(series: np.ndarray) -> np.ndarray:
    """`Σ ρᵏ cₖ` over lags from 1, for centred (n, q) series and each of some ρ: (q, levels)."""
    n, size = len(series), fft.next_fast_len(2 * len(series))
    sums = np.zeros((series.shape[1], len(LEVELS)))
    for row, values in zip(sums, series.T, strict=True):
        products = fft.irfft(abs(fft.rfft(values, size)) ** 2, size)[:n]
        for at, level in enumerate(LEVELS if products[0] > 0 else ()):
            lags = np.arange(1, min(n, 1 + int(20 / (1 - abs(level)))))
            row[at] = level**lags @ products[lags] / products[0]
    return sums


@dataclass(frozen=True)
class Spacing:
    """The steps from each of a feature's values to the next: 1, or else 2 and a geometric tail."""

    adjacent: np.ndarray
    tail: np.ndarray
    drift: np.ndarray
    """The variance that leaving samples out adds to the mean of a series of variance 1."""

    @classmethod
    def of(cls, count: np.ndarray, adjacent: np.ndarray, span: np.ndarray) -> "Spacing":
        jumps = count - 1 - adjacent
        skipped = np.maximum(span - (count - 1), 1)
        tail = np.where(jumps > 0, 1 - jumps / skipped, 0)
        return cls(adjacent / (count - 1), tail, 1 / count - 1 / (span + 1))

    def across(self, z: np.ndarray) -> np.ndarray:
        """The mean of `z ** step`: what a lag-one correlation becomes between observed values."""
        return self.adjacent * z + (1 - self.adjacent) * (1 - self.tail) * z**2 / (
            1 - self.tail * z
        )

    def within(self, r: np.ndarray) -> np.ndarray:
        """The inverse of `across`."""
        a, b = 1 - self.adjacent - self.tail, self.adjacent + r * self.tail
        root = b + np.sqrt(np.maximum(b**2 + 4 * a * r, 0))
        return np.where(root > 0, 2 * r / root, 0)


def p_values(
    correlation: np.ndarray,
    count: np.ndarray,
    roughness: np.ndarray,
    spacing: Spacing,
    table: np.ndarray,
) -> np.ndarray:
    """Two-sided, for (q, d) correlations with the series whose `echoes` are the table.

    `roughness` is each feature's sum of squared steps over its sum of squares.
    """
    persistence, free = _persistence(roughness, count)
    rho = spacing.within(persistence)
    echo = np.array([np.interp(rho, LEVELS, row) for row in table])
    joint = spacing.across(echo / (1 + echo))
    # The series is centred anew on the feature's own samples, which takes from every lag.
    inflation = (1 + joint) / (1 - joint) * (1 - spacing.drift * (count - 1 - free))
    freedom = np.maximum(free / inflation - 1 + _REGAINED * persistence**2, 1e-3)
    return special.betainc(freedom / 2, 0.5, 1 - correlation**2)


def _persistence(roughness: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ρ from one observed value to the next, and the expected sum of squares in variances."""
    rho, free = np.zeros_like(n), n - 1
    for _ in range(_ROUNDS):
        rho = np.clip(1 - roughness / 2 * free / (n - 1) + rho / n, LEVELS[0], 1 - 2 / n)
        free = n - (1 + rho) / (1 - rho) + 2 * rho * (1 - rho**n) / (n * (1 - rho) ** 2)
    return rho, free
