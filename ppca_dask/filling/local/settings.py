"""The few numbers that held-out entries choose, and the covariance that they describe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.filling.calibration import Calibration

TINY = np.float32(1e-12)
_LEAST_NOISE = 1e-3  # of the variance: keeps float32 safe, and features that coincide apart
_SLOWING = 0.3  # a pattern twice as wide lasts 2 ** this times as long
_LASTING = 1000  # steps: for what outlasts a window, such as the error of a feature's mean
_CYCLES = 3  # how long a cycle keeps its shape


@dataclass(frozen=True)
class Settings:
    """Lengths are in the features' usual spacing, and times in `step`s.

    A saved model may lack a setting, so each default is the value that changes nothing for it.
    """

    length: float = 8
    smooth: float = 1
    """From 0, for an exponential correlation in space, to 1, for Matérn's of order 3/2."""
    share: float = 0.5
    """Of the covariance that follows the gap model's own correlation, for `reach` lengths."""
    reach: float = 4
    distrust: float = 0
    """How far the gap model's correlations are moved to 1. Those of few samples are chance."""
    noise: float = 0.02
    """The share of the gap model's noise that neighbours know nothing of."""
    even: float = 0.3
    """How far each feature's variance is moved to the typical one."""
    calm: float = 0
    """How often the features' means are smoothed. Those of few samples bear their clouds' edges."""
    flat: float = 0
    """How far those means are moved to the mean of them all."""
    lean: float = 0
    """How much of the global fill is taken away before kriging."""
    duration: float = 1
    steady: float = 0.6
    """As `smooth`, in time."""
    flicker: float = 0
    """The share of the variance that does not last from one sample to the next."""
    lasting: float = 1
    """The variance of what outlasts a window, over that of what passes."""
    period: float = 0
    relearn: float = 0
    """How often the gaps are filled again, with covariances learnt from the fill before."""
    motion: float = 0
    """The share of a pattern that moves on with the flow from one sample to the next."""
    step: float = 0
    """The usual time between samples; 0 if they have no times."""
    dated: bool = False
    """Whether that is in days, and so means the same for other data."""
    counted: bool = False
    """Whether they were chosen for positions that are counted, for want of labels."""
    blend: float = 0
    """The weight on the global fill."""
    calibration: Calibration | None = None
    """From a window's clues to its standard deviation."""
    alone: Calibration | None = None
    """The same, for a sample that has no neighbours in time."""

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Settings":
        """From what `dataclasses.asdict` gave."""
        nested: dict[str, Any] = {
            name: Calibration(**value) for name, value in saved.items() if isinstance(value, dict)
        }
        return cls(**saved | nested)

    @property
    def passes(self) -> int:
        return 1 + bool(self.motion) + int(self.relearn)

    def in_one_pass(self) -> "Settings":
        return replace(self, relearn=0, motion=0)

    def in_space(self, apart: np.ndarray, alike: np.ndarray) -> np.ndarray:
        """The correlation of features so far `apart`, whose loadings have the cosine `alike`."""
        h = apart / self.length
        plain = matern(h, self.smooth) * (1 + alike) / 2
        return (1 - self.share) * plain + self.share * alike * np.exp(h / -self.reach)

    def nugget(self, noise_share: np.ndarray) -> np.ndarray:
        return self.noise * noise_share + _LEAST_NOISE

    def in_time(self, times: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """For patterns of each width: the covariance between samples taken at these times."""
        same = np.eye(len(times))
        if not self.step:
            return np.broadcast_to(same, (len(widths), *same.shape))
        lag = abs(times[:, None] - times) / self.step
        h = lag / (self.duration * widths[:, None, None] ** _SLOWING)
        passing = (1 - self.flicker) * matern(h, self.steady) + self.flicker * same
        lasting = self.lasting * np.exp(-lag / _LASTING)
        if self.period:
            cycles = lag / self.period
            lasting += np.exp(-2 * np.sin(np.pi * cycles) ** 2 - cycles / _CYCLES)
        return passing + lasting + _LEAST_NOISE * same


def matern(h: np.ndarray, smooth: float) -> np.ndarray:
    """Stretched, so that the correlation at h = 1 is about the same however smooth it is."""
    h = h * (1 + 1.2 * smooth)
    return (1 + smooth * h) * np.exp(-h)


def normal(matrix: np.ndarray) -> np.ndarray:
    """In float32, without the subnormal numbers that would slow every product."""
    return np.where(abs(matrix) < TINY, 0, matrix).astype(np.float32)
