"""The samples as series in time, and the overlapping windows in which they are filled."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil, prod

import numpy as np

from ppca_dask.engine.halos import Span
from ppca_dask.labels.times import Times
from ppca_dask.storage.reader import Box

LONGEST = 96
"""The samples in a window, halo included."""
_HALO = 12  # a window is this many times as long as the halo on each side
_UNRELATED = 1e6  # steps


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
    step: float
    """The usual time between samples; 0 if they have none."""
    dated: bool = False

    @classmethod
    def of(cls, times: Times | None, shape: tuple[int, ...]) -> "Timeline":
        if times is not None and not times.values.isna().any():
            elapsed = times.elapsed().reshape(shape)
            steps = [abs(np.diff(elapsed, axis=axis)) for axis in range(len(shape))]
            usual = [float(np.median(step[step > 0])) if step.any() else np.inf for step in steps]
            if np.isfinite(elapsed).all() and np.isfinite(min(usual)):
                axis = int(np.argmin(usual))
                return cls(shape, axis, elapsed.ravel(), usual[axis], times.dated)
        return cls(shape, int(np.argmax(shape)), np.zeros(prod(shape)), 0)

    def series(self, rows: np.ndarray) -> np.ndarray:
        """The first row of each row's series."""
        stride = prod(self.shape[self.axis + 1 :])
        return rows - rows // stride % self.shape[self.axis] * stride

    def times(self, rows: np.ndarray, step: float) -> np.ndarray:
        """With the series, or else all the samples, so far apart that they share nothing."""
        series = np.unique(self.series(rows) if self.step else rows, return_inverse=True)[1]
        return self.elapsed[rows] + _UNRELATED * step * series

    def rows(self, box: Box) -> np.ndarray:
        return np.ravel_multi_index(tuple(np.mgrid[box]), self.shape).ravel()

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

        def span(box: Box, start: int, stop: int) -> tuple[Box, Box]:
            wide = slice(max(min(start - halo, n - length), 0), min(max(stop + halo, length), n))
            before, after = box[: self.axis], box[self.axis + 1 :]
            return (*before, wide, *after), (*before, slice(start, stop), *after)

        return [
            Run(
                *span(box, group[0].start, group[-1].stop),
                [Span(*span(box, part.start, part.stop)) for part in group],
            )
            for box in product(*axes[::-1])
            for group in (kept[at : at + count] for at in range(0, len(kept), count))
        ]


def cut(size: int, most: int) -> list[slice]:
    """Into parts of equal length, but for the last."""
    return _steps(size, ceil(size / ceil(size / most)))


def _steps(size: int, length: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*range(0, size, length), size])]
