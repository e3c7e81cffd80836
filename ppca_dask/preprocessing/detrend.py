"""Remove a linear trend."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from ppca_dask.preprocessing.removal import Removal
from ppca_dask.preprocessing.step import Learnt, Step, renamed
from ppca_dask.preprocessing.sums import Sums, Wanted

if TYPE_CHECKING:
    from ppca_dask.preprocessing.data import Data


@dataclass(frozen=True)
class Detrend(Step):
    """Remove each feature's least-squares line in real time. It is extended to later dates."""

    additive = True

    def wants(self, data: "Data") -> Wanted:
        elapsed = data.times(self).elapsed()
        centred = elapsed - elapsed.mean()
        return Wanted(_powers(centred, 2), _powers(centred, 3))

    def learn(self, data: "Data", sums: Sums | None) -> Learnt:
        assert sums
        (total, moment), (count, first, second) = sums.values, sums.counts
        with np.errstate(invalid="ignore", divide="ignore"):
            mean, middle = np.clip(total / count, sums.low, sums.high), first / count
            spread = second - first * middle
            # A feature that is constant, or is seen at one time only, has no slope.
            sloping = (spread > 1e-12 * second) & (sums.low < sums.high)
            slope = np.where(sloping, (moment - first * mean) / spread, 0)
        times = data.times(self)
        facts = {"origin": float(times.elapsed().mean()), "calendar": times.calendar}
        return Learnt({"line": np.stack([mean - slope * middle, slope])}, facts)

    def change(self, data: "Data", learnt: Learnt) -> Removal:
        times = data.times(self)
        if times.calendar != learnt.facts["calendar"]:
            raise ValueError(
                f"The model's trend is in {learnt.facts['calendar']}, but the data's time is in "
                f"{times.calendar}. Convert it: xarray's convert_calendar does so for dates."
            )
        design = _powers(times.elapsed() - learnt.facts["origin"], 2)
        return Removal(design, learnt.tables["line"])

    def describe(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return renamed(attrs, "", ", detrended")


def _powers(t: np.ndarray, count: int) -> sparse.csc_array:
    """The rows 1, t, t², …"""
    return sparse.csc_array(t ** np.arange(count)[:, None])
