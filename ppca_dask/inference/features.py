"""A model's parameters, put in the order of the data at hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppca_dask.engine.matrix import TiledMatrix
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.rowmap import Formula, map_rows
from ppca_dask.inference.evidence import Evidence, Weighing
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel


@dataclass(frozen=True)
class Match:
    """For each of the data's features: the model's feature, or −1 if it has none."""

    index: np.ndarray
    pivot: np.ndarray | None = None
    """Where it is not 0, the feature holds `pivot − x` and the model has x."""

    def take(self, per_feature: np.ndarray, absent: float = 0.0) -> np.ndarray:
        return np.where(self.index >= 0, per_feature[..., self.index], absent)


@dataclass(frozen=True)
class Arranged:
    """The model seen from the data. Moving the few parameters spares moving the data."""

    model: LatentModel
    match: Match | None

    def unsigned(self, per_feature: np.ndarray) -> np.ndarray:
        return per_feature if self.match is None else self.match.take(per_feature)

    def signed(self, per_feature: np.ndarray) -> np.ndarray:
        values = self.unsigned(per_feature)
        if self.match is None or self.match.pivot is None:
            return values
        return np.where(self.match.pivot, -values, values)

    @property
    def mean(self) -> np.ndarray:
        """NaN for a feature that the model has never seen."""
        if self.match is None:
            return self.model.mean
        mean = self.match.take(self.model.mean, np.nan)
        if self.match.pivot is None:
            return mean
        return np.where(self.match.pivot, self.match.pivot - mean, mean)


@dataclass(frozen=True)
class Matched(Arranged):
    """With the data itself."""

    matrix: TiledMatrix
    resources: Resources

    def compute(self, weigh: Weighing, finish: Callable[[Evidence], Any], **result: Any) -> Any:
        """Finish each sample's evidence. `result` says what comes of it, as in a `Formula`."""
        sums_bytes = 8 * (packed.size(self.model.q) + 2 * self.model.q)
        held = weigh.table.nbytes * (3 + result.get("outputs", 0))
        formula = Formula(weigh, finish, sums_bytes, held, **result)
        return map_rows(self.matrix, self.resources, formula)
