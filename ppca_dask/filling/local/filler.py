"""What every window shares: the covariance in space, for one choice of settings."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.filling.local.features import Features, layer_mean
from ppca_dask.filling.local.ladder import Ladder, Rung
from ppca_dask.filling.local.settings import Settings

_SMOOTHINGS = 2


@dataclass(frozen=True)
class Filler:
    """Features stand in the ladder's order."""

    settings: Settings
    features: Features
    ladder: Ladder
    rungs: list[Rung]
    scale: np.ndarray
    """(d, 1): the standard deviation of what is kriged, in the features' own unit."""
    nugget: np.ndarray
    offset: np.ndarray
    """(d, 1): from each feature's mean to the one that is kriged about."""

    @classmethod
    def of(cls, settings: Settings, features: Features, ladder: Ladder) -> "Filler":
        signal = np.einsum("dq,dq->d", features.loadings, features.loadings)
        # A feature's own variance is a noisy estimate.
        own = ladder.smoothed(features.noise + (1 - settings.lean) ** 2 * signal, _SMOOTHINGS)
        variance = (1 - settings.even) * own + settings.even * features.typical(own)
        variance = variance.astype(np.float32)
        nugget = settings.nugget(features.noise / variance)
        rungs = ladder.regress(settings, features.directions(settings.distrust), nugget)
        mean = (features.mean - layer_mean(features.mean, features.layers)) / features.unit
        calmed = (1 - settings.flat) * ladder.smoothed(mean, int(settings.calm))
        offset = (1 - settings.lean) * (calmed - mean)
        scale, offset = np.sqrt(variance)[:, None], offset[:, None].astype(np.float32)
        return cls(settings, features, ladder, rungs, scale, nugget, offset)
