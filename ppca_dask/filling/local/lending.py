"""Give a feature that is wanted, but has never been seen, what its neighbours have."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from ppca_dask.filling.local.ladder import separated
from ppca_dask.labels.places import Places
from ppca_dask.maths.model import LatentModel

_LENDERS = 8


@dataclass(frozen=True)
class Lending:
    unseen: np.ndarray
    lenders: np.ndarray
    """(unseen, _LENDERS)"""
    weights: np.ndarray

    @classmethod
    def of(cls, model: LatentModel, places: Places, wanted: np.ndarray) -> "Lending | None":
        seen = np.flatnonzero(np.isfinite(model.mean))
        within_reach = np.isin(places.layers, places.layers[seen])
        if not len(unseen := np.flatnonzero(wanted & np.isnan(model.mean) & within_reach)):
            return None
        apart, far = separated(places.points, places.layers)
        tree = scipy.spatial.KDTree(apart[seen])
        distances, found = tree.query(apart[unseen], _LENDERS, distance_upper_bound=far)
        found = np.where(np.isinf(distances), found[:, :1], found)
        return cls(unseen, seen[found], 1 / (distances + 1e-3) ** 2)

    def table(self, table: np.ndarray) -> np.ndarray:
        """A copy of (..., d) numbers, with the lenders' mean at each unseen feature."""
        result = table.copy()
        for row in result.reshape(-1, table.shape[-1]):
            row[self.unseen] = self._mean(row[self.lenders])
        return result

    def model(self, model: LatentModel) -> LatentModel:
        names = "mean", "loadings", "noise", "deviation"
        lent: dict[str, Any] = {name: self.table(getattr(model, name)) for name in names}
        return replace(model, **lent)

    def variance(self, model: LatentModel) -> np.ndarray:
        """For each feature: how far its lenders disagree about its mean."""
        means, result = model.mean[self.lenders], np.zeros(len(model.mean))
        result[self.unseen] = self._mean((means - self._mean(means)[:, None]) ** 2)
        return result

    def _mean(self, values: np.ndarray) -> np.ndarray:
        mean = np.ma.average(np.ma.masked_invalid(values), axis=1, weights=self.weights)
        return np.ma.filled(mean, np.nan)
