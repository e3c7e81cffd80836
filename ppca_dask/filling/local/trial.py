"""A hold-out, in the form in which windows are filled."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.filling.holdout import HoldOut
from ppca_dask.filling.local.evidence import Evidence
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.timeline import Timeline, cut

_EMPTY_EVERY = 32, 6  # samples: if no real gap is in an empty sample, and if all are


@dataclass(frozen=True)
class Trial:
    """Samples stand in order of series, then of time. Arrays are (features, samples)."""

    features: Features
    truth: np.ndarray
    """Standardised."""
    hidden: np.ndarray
    emptied: np.ndarray
    """(samples,): hidden whole besides, since any data may have such a sample."""
    rows: np.ndarray
    times: np.ndarray
    outages: float
    """The share of the real gaps that are in empty samples."""

    @classmethod
    def of(cls, hold_out: HoldOut, features: Features, timeline: Timeline) -> "Trial":
        order = timeline.ordered(hold_out.rows)
        truth = features.standardised(hold_out.values, features.numbers)[:, order]
        held, rows = hold_out.hidden.T[np.ix_(features.numbers, order)], hold_out.rows[order]
        gaps = np.isnan(truth)
        empty = gaps.all(axis=0)
        outages = empty.sum() * len(gaps) / max(gaps.sum(), 1)
        every = round(np.interp(outages, (0, 1), _EMPTY_EVERY))
        emptied = _to_empty(held.any(axis=0) + 2.0 * empty, every) & ~empty & bool(timeline.step)
        held |= emptied & ~gaps
        times = timeline.times(rows, timeline.step)
        return cls(features, truth, held, emptied, rows, times, outages)

    def part(self, features: np.ndarray | slice, samples: np.ndarray | slice) -> "Trial":
        truth, hidden = self.truth[features, samples], self.hidden[features, samples]
        emptied, rows, times = self.emptied[samples], self.rows[samples], self.times[samples]
        return Trial(self.features[features], truth, hidden, emptied, rows, times, self.outages)

    def evidence(self, samples: slice) -> Evidence:
        values = np.where(self.hidden[:, samples], np.float32("nan"), self.truth[:, samples])
        return Evidence.of(np.ascontiguousarray(values), self.times[samples], self.features)


def _to_empty(crowd: np.ndarray, every: int) -> np.ndarray:
    """A few samples, spread out, and away from the ends and from the `crowd`."""
    n = len(crowd)
    crowd[[0, -1]] += 2
    emptied = np.zeros(n, bool)
    for part in cut(n, every) if n >= every / 2 else ():
        off_centre = abs(np.arange(part.start, part.stop) - (part.start + part.stop) / 2) / n
        emptied[part.start + np.argmin(crowd[part] + off_centre)] = True
    return emptied
