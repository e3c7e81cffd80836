"""The noise model: all that differs between PPCA and factor analysis.

Feature j has the variance `common × own[j]`. EM works in units of mean variance 1.
"""

from dataclasses import dataclass

import numpy as np

from ppca_dask.maths.model import NOISE_FLOOR
from ppca_dask.maths.scaling import Scaling

UNIQUENESS_FLOOR = 1e-6
"""The least noise in factor analysis, as a fraction of the feature's variance."""

_NEWTON_STEPS = 8


@dataclass(frozen=True)
class Isotropic:
    """`Ψ = σ² I`: PPCA, which has a closed form on complete data."""

    common_floor: float = NOISE_FLOOR
    isotropic = True
    own_floor = 1.0

    def at_least(self, floor: float) -> "Isotropic":
        return Isotropic(max(floor, self.common_floor))

    def scaling(self, asked: Scaling) -> Scaling:
        """The units to fit in."""
        return asked

    def own(self, residual: np.ndarray, count: np.ndarray, typical: float | None) -> np.ndarray:
        """The best own variances, given each feature's expected squared residual."""
        return np.ones(len(residual))

    def common(self, residual: float, count: float) -> float:
        """The best common variance, given the total expected squared residual."""
        return max(residual / count, self.common_floor)


@dataclass(frozen=True)
class Diagonal:
    """One variance per feature: factor analysis, which does not depend on the units."""

    own_floor: float = UNIQUENESS_FLOOR
    isotropic = False
    common_floor = 1.0

    def at_least(self, floor: float) -> "Diagonal":
        return Diagonal(max(floor, self.own_floor))

    def scaling(self, asked: Scaling) -> Scaling:
        return Scaling((asked.weights > 0).astype(np.float64), "std")

    def own(self, residual: np.ndarray, count: np.ndarray, typical: float | None) -> np.ndarray:
        """Under a prior, `ln(own / typical)` is standard normal, so no rare feature is exact."""
        if typical is None:
            return np.maximum(residual / count, self.own_floor)
        ratio = np.log(np.maximum(residual / count, NOISE_FLOOR**2) / typical)
        # Newton's method on a convex slope, which from below the root never passes it.
        log = np.where(ratio < 0, ratio, np.maximum(ratio - np.log1p(2 * abs(ratio) / count), 0))
        for _ in range(_NEWTON_STEPS):
            push = count / 2 * np.exp(ratio - log)
            log += (push - count / 2 - log) / (push + 1)
        return np.maximum(typical * np.exp(log), self.own_floor)

    def common(self, residual: float, count: float) -> float:
        return 1.0


Noise = Isotropic | Diagonal
