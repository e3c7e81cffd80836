"""The samples as series in time, and the overlapping windows in which they are filled."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil, prod

import numpy as np

from ppca_dask.engine.halos import Span, box_rows
from ppca_dask.labels.times import Times
from ppca_dask.storage.reader import Box

LONGEST = 96
"""The samples in a window, halo included."""
_HALO = 12  # a window is this many times as long as the halo on each side
UNRELATED = 1e6  # steps
_RECURRING = 0.4  # of the times: two series give a half


@dataclass(frozen=True)
class Run(Span):
    """Consecutive windows that are read together."""

    windows: list[Span]


@dataclass(frozen=True)
class Timeline:
    shape: tuple[int, ...]
    """Of the samples' axes."""
    axis: int
    """The one along which time passes. The others, such as an ensemble's, tell series apart."""
    elapsed: np.ndarray
    """NaN where a sample's time is not known."""
    order: np.ndarray
    """The places along the axis, as they follow each other in time."""
    step: float = 0
    """The usual time between samples; 0 if they have none."""
    dated: bool = False

    @classmethod
    def of(cls, times: Times | None, shape: tuple[int, ...]) -> "Timeline":
        if times is not None:
            elapsed = times.elapsed()
            elapsed[times.values.isna()[times.of_row] | np.isinf(elapsed)] = np.nan
            grid = elapsed.reshape(shape)
            steps = [np.diff(np.sort(grid, axis), axis=axis) for axis in range(len(shape))]
            usual = [float(np.median(s[s > 0])) if (s > 0).any() else np.inf for s in steps]
            if np.isfinite(min(usual)):
                axis = int(np.argmin(usual))
                first = np.fmin.reduce(np.moveaxis(grid, axis, 0).reshape(shape[axis], -1), axis=1)
                # Times that mostly recur are those of several series, laid end to end.
                stacked = np.mean(steps[axis] == 0) > _RECURRING
                order = np.arange(len(first)) if stacked else np.argsort(first, kind="stable")
                return cls(shape, axis, elapsed, order, usual[axis], times.dated)
        return cls(
            shape, int(np.argmax(shape)), np.full(prod(shape), np.nan), np.arange(max(shape))
        )

    def series(self, rows: np.ndarray) -> np.ndarray:
        """The first row of each row's series."""
        stride = prod(self.shape[self.axis + 1 :])
        return rows - rows // stride % self.shape[self.axis] * stride

    def ordered(self, rows: np.ndarray) -> np.ndarray:
        """The order that puts these rows by series, and then by time."""
        places = np.unravel_index(rows, self.shape)[self.axis]
        return np.lexsort((np.argsort(self.order)[places], self.series(rows)))

    def times(self, rows: np.ndarray, step: float) -> np.ndarray:
        """With the series, and samples of no known time, so far apart that they share nothing."""
        elapsed = self.elapsed[rows]
        series = np.where(np.isnan(elapsed), -1 - rows, self.series(rows))
        return np.nan_to_num(elapsed) + UNRELATED * step * np.unique(series, return_inverse=True)[1]

    def rows(self, boxes: list[Box]) -> np.ndarray:
        return np.sort(np.concatenate([box_rows(box, self.shape) for box in boxes]))

    def runs(self, length: int, most: int) -> list[Run]:
        """Windows of at most `length` samples, as many to a run as keep it within `most`."""
        n, axes = self.shape[self.axis], []
        halo = min(max(length // _HALO, 2), (length - 1) // 2) if self.step and n > length else 0
        room = max(1, length // n)
        for axis, size in reversed(list(enumerate(self.shape))):
            axes.append([slice(0, n)] if axis == self.axis else cut(size, room))
            room = room if axis == self.axis else max(1, room // size)
        kept = _steps(n, length - 2 * halo)
        count = max(1, (most - 2 * halo) // kept[0].stop)

        def span(box: Box, start: int, stop: int) -> tuple[list[Box], list[Box]]:
            wide = slice(max(min(start - halo, n - length), 0), min(max(stop + halo, length), n))
            return self._boxes(box, wide), self._boxes(box, slice(start, stop))

        return [
            Run(
                *span(box, group[0].start, group[-1].stop),
                [Span(*span(box, part.start, part.stop)) for part in group],
            )
            for box in product(*axes[::-1])
            for group in (kept[at : at + count] for at in range(0, len(kept), count))
        ]

    def _boxes(self, box: Box, period: slice) -> list[Box]:
        """Where a period's samples stand: in one box, if the data is in order."""
        places = np.sort(self.order[period])
        stretches = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
        before, after = box[: self.axis], box[self.axis + 1 :]
        return [(*before, slice(int(at[0]), int(at[-1]) + 1), *after) for at in stretches]


def cut(size: int, most: int) -> list[slice]:
    """Into parts of equal length, but for the last."""
    return _steps(size, ceil(size / ceil(size / most)))


def _steps(size: int, length: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*range(0, size, length), size])]
