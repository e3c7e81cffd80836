"""The features that are filled: where they are, and what the gap model knows of them."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.filling.local.ladder import Ladder
from ppca_dask.labels.places import Places
from ppca_dask.maths.model import LatentModel

_LEAST_NOISE = 1e-5
_BATCH = 4096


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

    def __getitem__(self, which: np.ndarray) -> "Features":
        return Features(*(array[which] for array in vars(self).values()))

    def on_ladder(self) -> tuple["Features", Ladder]:
        ladder = Ladder.of(self.points, self.layers)
        return self[ladder.order], ladder

    def typical(self, variance: np.ndarray) -> np.ndarray:
        return _typical(variance, self.layers)

    def standardised(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Float32 (features, samples), from these columns of the values; −1 stands for none."""
        result = np.empty((len(columns), len(values)), np.float32)
        for start in range(0, len(result), _BATCH):
            at = slice(start, start + _BATCH)
            result[at] = ((values[:, columns[at]] - self.mean[at]) / self.unit[at]).T
        result[columns < 0] = np.nan
        return result


def _typical(sizes: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """For each feature, the geometric mean over its layer."""
    return np.exp(np.bincount(layers, np.log(sizes))[layers] / np.bincount(layers)[layers])
