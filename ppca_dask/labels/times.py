"""When each sample was taken, in any calendar."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.dimensions import named_as_time, time_dimensions
from ppca_dask.labels.frames import is_frame

_MEMBERS = re.compile("(.*_)?member(_id)?|number|reali[sz]ation|ens(emble)?", re.IGNORECASE)
REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


@dataclass(frozen=True)
class Times:
    """The values of a time coordinate, and which of them each row of the matrix has."""

    name: Hashable
    values: Any
    """A DatetimeIndex or a CFTimeIndex if they are dates, and else an Index."""
    of_row: np.ndarray
    units: str = ""

    @classmethod
    def of(cls, array: xr.DataArray, sizes: Mapping[Hashable, int]) -> "Times | None":
        """From the coordinate over these sample dimensions that is most like time."""
        axes, scores = time_dimensions(array, list(sizes)), {}
        # One date is every sample's only if they are members of an ensemble.
        at_once = all(size == 1 or _MEMBERS.fullmatch(str(dim)) for dim, size in sizes.items())
        for name, coord in array.coords.items():
            if set(coord.dims) <= set(sizes) and (coord.ndim or at_once):
                dated = _are_dates(_index(coord[(slice(1),) * coord.ndim]))
                if dated or (coord.dtype.kind in "iufm" and (name in axes or named_as_time(name))):
                    scores[name] = coord.ndim > 0, dated, name in axes, name == "time"
        best = [name for name, score in scores.items() if score == max(scores.values())]
        if len(best) > 1:
            raise ValueError(f"Each of {best} could be the samples' time. Drop all but one.")
        if not best:
            return None
        coord = array.coords[best[0]]
        numbers = xr.Variable(coord.dims, np.arange(coord.size).reshape(coord.shape))
        of_row = numbers.set_dims(dict(sizes)).values.ravel()
        return cls(best[0], _index(coord), of_row, str(coord.attrs.get("units", "")))

    @classmethod
    def of_index(cls, index: pd.Index) -> "Times | None":
        """From a DataFrame's index."""
        levels = [_plain(index.get_level_values(at)) for at in range(index.nlevels)]
        dated = [level for level in levels if _are_dates(level)]
        index = values = dated[0] if len(dated) == 1 else index
        timed = values.dtype.kind in "iufm" and named_as_time(index.name)
        return (
            cls(index.name or "index", values, np.arange(len(index)))
            if timed or _are_dates(values)
            else None
        )

    @property
    def dated(self) -> bool:
        return _are_dates(self.values)

    @property
    def calendar(self) -> str:
        """What the numbers of `elapsed` are counted in."""
        if not self.dated:
            return "durations" if self.values.dtype.kind == "m" else self.units or "plain numbers"
        name = getattr(self.values, "calendar", "standard")
        return f"the {'standard' if name in REAL_CALENDARS else name} calendar"

    @property
    def zone(self) -> str:
        return str(getattr(self.values, "tz", None) or "UTC")

    def part(self, name: str) -> np.ndarray:
        """Each row's "year", "month", "dayofyear" and so on."""
        name = name.replace("dayofyear", "day_of_year")
        return np.asarray(getattr(self.values, name), np.int64)[self.of_row]

    def elapsed(self) -> np.ndarray:
        """For each row: days, from 1970 if they are dates; or the numbers themselves."""
        values = self.values.values
        if isinstance(self.values, xr.CFTimeIndex):
            values = cftime.date2num(values, "days since 1970-01-01", self.values.calendar)
        elif values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]").view(np.int64) / 86_400e6
        return np.asarray(values, np.float64)[self.of_row]


def frame_index(x: Any, axis: Any) -> pd.Index | None:
    """The labels along an axis of a pandas or Dask DataFrame. Dask's are computed."""
    if not (is_frame(x) and hasattr(x, "axes")):
        return None
    return x.axes[axis] if isinstance(x.axes[axis], pd.Index) else x.axes[axis].compute()


def _index(coord: xr.DataArray) -> pd.Index:
    return _plain(coord.to_index() if coord.ndim == 1 else pd.Index(coord.values.ravel()))


def _plain(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if index.inferred_type in ("date", "datetime"):
        return pd.DatetimeIndex(index)
    if len(index) and isinstance(index[0], cftime.datetime):
        return xr.CFTimeIndex(np.asarray(index))
    return index


def _are_dates(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex)
