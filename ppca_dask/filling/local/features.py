"""The features that are filled: where they are, and what the gap model knows of them."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.filling.local.ladder import Ladder, batches
from ppca_dask.filling.local.settings import TINY
from ppca_dask.labels.places import Places
from ppca_dask.maths.model import LatentModel

_LEAST_NOISE = 1e-5


@dataclass(frozen=True)
class Features:
    """Values are standardised: less their `mean`, over a `unit` that a whole layer shares."""

    numbers: np.ndarray
    """In the model."""
    points: np.ndarray
    layers: np.ndarray
    mean: np.ndarray
    unit: np.ndarray
    loadings: np.ndarray
    """(d, q)"""
    noise: np.ndarray
    doubt: np.ndarray
    """The variance of the mean's own error."""

    @classmethod
    def of(cls, model: LatentModel, places: Places) -> "Features":
        """Those that vary."""
        numbers = np.flatnonzero(np.isfinite(model.mean) & (model.deviation > 0))
        layers = np.unique(places.layers[numbers], return_inverse=True)[1]
        unit = _typical(model.deviation[numbers], layers)
        loadings = np.empty((len(numbers), model.q), np.float32)
        for column, row in zip(loadings.T, model.loadings, strict=True):
            column[:] = row[numbers] / unit
        noise = model.noise[numbers] / unit**2
        doubt = 0 * unit
        if model.uncertainty:
            doubt = np.nan_to_num(model.uncertainty.variance[numbers]) / unit**2
        noise, doubt = noise.clip(_LEAST_NOISE).astype(np.float32), doubt.astype(np.float32)
        where = numbers, places.points[numbers], layers
        return cls(*where, model.mean[numbers], unit, loadings, noise, doubt)

    def __getitem__(self, which: np.ndarray | slice) -> "Features":
        return Features(*(array[which] for array in vars(self).values()))

    def on_ladder(self) -> tuple["Features", Ladder]:
        ladder = Ladder.of(self.points, self.layers)
        return self[ladder.order], ladder

    def directions(self, distrust: float) -> np.ndarray:
        """The loadings, at unit length, with this share of it in a direction common to all."""
        signal = np.einsum("dq,dq->d", self.loadings, self.loadings)
        own = self.loadings / np.sqrt(signal + TINY)[:, None]
        own *= (1 - distrust) ** 0.5
        return np.pad(own, ((0, 0), (0, 1)), constant_values=distrust**0.5) if distrust else own

    def typical(self, variance: np.ndarray) -> np.ndarray:
        return _typical(variance, self.layers)

    def standardised(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Float32 (features, samples), from these columns of the values; −1 stands for none."""
        result = np.empty((len(columns), len(values)), np.float32)
        for at in batches(len(result)):
            result[at] = ((values[:, columns[at]] - self.mean[at]) / self.unit[at]).T
        result[columns < 0] = np.nan
        return result


def _typical(sizes: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """For each feature, the geometric mean over its layer."""
    return np.exp(layer_mean(np.log(sizes), layers))


def layer_mean(values: np.ndarray, layers: np.ndarray) -> np.ndarray:
    return np.bincount(layers, values)[layers] / np.bincount(layers)[layers]
