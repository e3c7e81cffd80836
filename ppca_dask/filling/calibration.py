"""Correct a model's predictive variance by the errors that it makes on held-out entries.

A model takes its noise to be independent. Real residuals are not, and so it is too sure.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Z95 = 1.959963984540054
_TRUST = 25  # slopes of zero count for as much as this many held-out entries
_ENOUGH = 2**14  # entries, to place a 95% quantile within 0.2%
_MOST_SURER = 1.5
_TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Calibration:
    """`ln(true deviation / predicted) = shift + Σ slope · ln(covariate)`.

    The first covariate is the predicted deviation itself. None is followed beyond its range.
    """

    shift: float
    slopes: Sequence[float]
    low: Sequence[float]
    high: Sequence[float]
    """The range of each covariate's logarithm."""

    @classmethod
    def fit(cls, errors: np.ndarray, deviation: np.ndarray, *others: np.ndarray) -> "Calibration":
        """The slopes by least squares, then the shift at which 95% intervals cover 95%."""
        some = slice(None, None, 1 + len(errors) // _ENOUGH)
        errors, deviation = errors[some], deviation[some]
        logs = _log(np.array([deviation, *(covariate[some] for covariate in others)])).T
        low, high = np.quantile(logs, [0.001, 0.999], axis=0)
        logs = logs.clip(low, high)
        centre, ratios = logs.mean(axis=0), np.abs(errors) / deviation
        logs -= centre
        inverse = np.linalg.inv(logs.T @ logs + _TRUST * np.eye(len(centre)))
        slopes, left = np.zeros(len(centre)), ratios
        for _ in range(2):
            # An error that happens to be nearly zero says little, so its logarithm has a floor.
            target = _log(np.hypot(left, 0.1 * np.median(left))) + logs @ slopes
            slopes = inverse @ logs.T @ (target - target.mean())
            left = ratios * np.exp(-logs @ slopes)
        excess = _log(np.quantile(left, 0.95, method="weibull") / Z95)
        # Its standard error is 1 / √entries. Within two of them, the model may well be right.
        evidence = excess**2 * len(errors)
        shift = excess * evidence / (evidence + 4) - centre @ slopes
        return cls(float(shift), slopes.tolist(), low.tolist(), high.tolist())

    def for_surer(self, ratio: float) -> "Calibration":
        """For a model whose deviations are `ratio` times smaller than those that were checked.

        More entries make a model better, but also let it fit more of their noise. Nothing is
        left to tell which, so half of the gain is believed.
        """
        step = float(np.log(np.clip(ratio, 1, _MOST_SURER))) / 2
        low, high = ([first - step, *rest] for first, *rest in (self.low, self.high))
        return Calibration(self.shift + (1 + self.slopes[0]) * step, self.slopes, low, high)

    def __call__(self, deviation: np.ndarray, *others: np.ndarray) -> np.ndarray:
        """The calibrated deviation. The other covariates broadcast against it."""
        terms = zip((deviation, *others), self.slopes, self.low, self.high, strict=True)
        logs = (slope * _log(values).clip(low, high) for values, slope, low, high in terms)
        return deviation * np.exp(sum(logs, self.shift))


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, _TINY))
