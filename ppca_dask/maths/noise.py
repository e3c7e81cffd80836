"""The noise model: all that differs between PPCA and factor analysis.

Feature j has the variance `common × own[j]`. EM works in units of mean variance 1.
"""

from dataclasses import dataclass

import numpy as np

from ppca_dask.maths.model import NOISE_FLOOR
from ppca_dask.maths.scaling import Scaling

UNIQUENESS_FLOOR = 1e-6
"""The least noise in factor analysis, as a fraction of the feature's variance."""

_PRIOR_ENTRIES = 2.0  # the prior on a feature's own noise weighs as much as this many entries


@dataclass(frozen=True)
class Isotropic:
    """`Ψ = σ² I`: PPCA, which has a closed form on complete data."""

    common_floor: float = NOISE_FLOOR
    isotropic = True
    own_floor = 1.0

    def scaling(self, asked: Scaling) -> Scaling:
        """The units to fit in."""
        return asked

    def own(
        self, residual: np.ndarray, count: np.ndarray, fade: np.ndarray, typical: float
    ) -> np.ndarray:
        """The best own variances, given each feature's expected squared residual."""
        return np.ones(len(residual))

    def common(self, residual: float, count: float) -> float:
        """The best common variance, given the total expected squared residual."""
        return max(residual / count, self.common_floor)

    def log_prior(self, log_ratio: float) -> float:
        """Given `Σ f ln(own / typical)`, where the typical noise is their harmonic mean."""
        return 0.0


@dataclass(frozen=True)
class Diagonal:
    """One variance per feature: factor analysis, which does not depend on the units."""

    isotropic = False
    own_floor = UNIQUENESS_FLOOR
    common_floor = 1.0

    def scaling(self, asked: Scaling) -> Scaling:
        return Scaling((asked.weights > 0).astype(np.float64), "std")

    def own(
        self, residual: np.ndarray, count: np.ndarray, fade: np.ndarray, typical: float
    ) -> np.ndarray:
        pull = _PRIOR_ENTRIES * fade
        return np.maximum((residual + pull * typical) / (count + pull), self.own_floor)

    def common(self, residual: float, count: float) -> float:
        return 1.0

    def log_prior(self, log_ratio: float) -> float:
        """An inverse-gamma pull towards the typical noise, so that no rare feature is exact."""
        return -_PRIOR_ENTRIES / 2 * log_ratio


Noise = Isotropic | Diagonal
