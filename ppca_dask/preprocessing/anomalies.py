"""Remove a seasonal or daily cycle."""

import re
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.rounding import FLOAT32, FLOAT64, sum_type
from ppca_dask.preprocessing.removal import Removal
from ppca_dask.preprocessing.step import Learnt, Step, renamed
from ppca_dask.preprocessing.sums import Sums, Wanted

if TYPE_CHECKING:
    from ppca_dask.labels.times import Times
    from ppca_dask.preprocessing.data import Data

GROUPS = ("month", "season", "dayofyear", "hour")
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
_DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
_DATE = re.compile(
    r"(\d{1,4})(?:-(1[0-2]|0?[1-9])(?:-(3[01]|[12]\d|0?[1-9])"
    r"(?:[T ](\d\d)(?::(\d\d)(?::(\d\d)\S*)?)?)?)?)?"
)


@dataclass(frozen=True)
class Anomalies(Step):
    """Remove each feature's mean for the month, season, day of the year or hour.

    Parameters
    ----------
    by : {"month", "season", "dayofyear", "hour"}
    base : (start, end), optional
        The period that the means are taken over, as in ``("1991", "2020")``. Both ends are
        included, a partial date stands for its whole period, and None leaves an end open.

    Examples
    --------
    >>> import xarray as xr
    >>> from ppca_dask import PPCA
    >>> time = xr.date_range("2001", periods=48, freq="MS")
    >>> x = np.random.default_rng(0).normal(size=(48, 5)) + 100 * time.month.values[:, None]
    >>> field = xr.DataArray(x, {"time": time}, ("time", "station"))
    >>> model = PPCA(1, preprocess=[Anomalies()]).fit(field)
    >>> model.explained_variance_.values.round()
    array([1.])
    """

    by: str = "month"
    base: Any = None

    additive = True

    def __post_init__(self) -> None:
        if self.by not in GROUPS:
            raise ValueError(f"Anomalies(by={self.by!r}) is not known. Use one of {GROUPS}.")
        if self.base is not None:
            ends = (self.base.start, self.base.stop) if isinstance(self.base, slice) else self.base
            paired = isinstance(ends, tuple | list) and len(ends) == 2
            if not (paired and all(end is None or _DATE.fullmatch(str(end)) for end in ends)):
                raise ValueError(
                    f"The base period {self.base!r} must be two dates, each with its year first, "
                    'as in ("1991", "2020") or ("1991-01-01", None).'
                )
            object.__setattr__(self, "base", tuple(None if e is None else str(e) for e in ends))

    def wants(self, data: "Data") -> Wanted:
        times = self._times(data)
        groups, in_base = self._groups(times), self._in_base(times)
        in_base &= data.weights is None or data.weights > 0
        design = sparse.csc_array(self._design(groups, np.unique(groups[in_base])) * in_base)
        design.eliminate_zeros()
        matrix = data.samples.matrix
        # A table for every day is as large as a year of the data, so it takes the data's own type.
        dtype = FLOAT32 if matrix.single_precision else FLOAT64
        dtype = sum_type(design.shape[0] * matrix.shape[1], dtype)
        count = np.min_scalar_type(int(design.sum(axis=1).max()))
        return Wanted(design, design, (dtype, count))

    def learn(self, data: "Data", sums: Sums | None) -> Learnt:
        assert sums
        times = self._times(data)
        facts = {"groups": np.unique(self._groups(times)).tolist(), "calendar": times.calendar}
        gappy = {"averaged": sums.wanted.counts, "counts": sums.counts} if sums.live is None else {}
        return Learnt({"climatology": sums.means()}, facts | {"zone": times.zone}, gappy)

    def change(self, data: "Data", learnt: Learnt) -> Removal:
        times, fitted = self._times(data), learnt.facts["calendar"]
        if self.by == "dayofyear" and ("360" in fitted) != ("360" in times.calendar):
            raise ValueError(
                f"The model has a mean for each day of {fitted}, but the data is in "
                f"{times.calendar}. Convert it with xarray's convert_calendar."
            )
        if times.zone != (zone := learnt.facts["zone"]):
            raise ValueError(
                f"The model's means are by the time in {zone}, but the data's time is in "
                f"{times.zone}. Convert it with tz_convert."
            )
        design = self._design(self._groups(times), np.array(learnt.facts["groups"]))
        return Removal(design, learnt.tables["climatology"], **learnt.notes)

    def describe(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return renamed(attrs, "anomaly of ", "")

    def _times(self, data: "Data") -> "Times":
        if not (times := data.times(self)).dated:
            raise ValueError(
                f"Anomalies needs dates, but the time axis {times.name!r} holds {times.calendar}. "
                "Give it dates with assign_coords."
            )
        return times

    def _groups(self, times: "Times") -> np.ndarray:
        if self.by == "season":
            return _SEASONS[times.part("month") % 12 // 3]
        return times.part(self.by)

    def _design(self, groups: np.ndarray, known: np.ndarray) -> sparse.csc_array:
        """Which of the known groups each row is in."""
        if len(lacking := np.setdiff1d(groups, known)):
            raise ValueError(
                f"The data has the {self.by} {', '.join(map(str, lacking[:12]))}, which the base "
                f"period {self.base or 'of the training data'} lacks, so it has no mean to remove. "
                "Fit on a base period that has them all, or leave those samples out."
            )
        n = len(groups)
        entries = np.ones(n), np.searchsorted(known, groups), np.arange(n + 1)
        return sparse.csc_array(entries, shape=(len(known), n))

    def _in_base(self, times: "Times") -> np.ndarray:
        stamps = _stamp([times.part(name) for name in _DATE_PARTS])
        start, end = self.base or (None, None)
        first = stamps.min() if start is None else _date_stamp(start, 0)
        last = stamps.max() if end is None else _date_stamp(end, 99)
        if start and end and first > last:
            raise ValueError(f"The base period {self.base} ends before it starts.")
        inside = (first <= stamps) & (stamps <= last)
        span = f"the data runs from {times.values.min()} to {times.values.max()}"
        if not inside.any():
            raise ValueError(f"The base period {self.base} lies outside the data: {span}.")
        year = _stamp([1, 0, 0, 0, 0, 0])
        if first // year < stamps.min() // year or last // year > stamps.max() // year:
            warnings.warn(
                f"Only part of the base period {self.base} is averaged: {span}.", stacklevel=2
            )
        return inside


def _stamp(parts: list[Any]) -> Any:
    """A date as the number YYYYMMDDhhmmss, which orders the dates of every calendar."""
    return sum(part * 100**power for power, part in enumerate(reversed(parts)))


def _date_stamp(date: str, unstated: int) -> int:
    found = _DATE.fullmatch(date)
    assert found
    return _stamp([unstated if part is None else int(part) for part in found.groups()])
