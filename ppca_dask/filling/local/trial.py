"""A hold-out, in the form in which windows are filled."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.filling.holdout import HoldOut
from ppca_dask.filling.local.evidence import Evidence
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.timeline import Timeline, cut

_EMPTY_EVERY = 32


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

    @classmethod
    def of(cls, hold_out: HoldOut, features: Features, timeline: Timeline) -> "Trial":
        order = timeline.ordered(hold_out.rows)
        truth = features.standardised(hold_out.values, features.numbers)[:, order]
        held, rows = hold_out.hidden.T[np.ix_(features.numbers, order)], hold_out.rows[order]
        emptied = _to_empty(truth, held) & bool(timeline.step)
        held |= emptied & ~np.isnan(truth)
        return cls(features, truth, held, emptied, rows, timeline.times(rows, timeline.step))

    def part(self, features: np.ndarray | slice, samples: np.ndarray | slice) -> "Trial":
        entries = (array[features, samples] for array in (self.truth, self.hidden))
        labels = (array[samples] for array in (self.emptied, self.rows, self.times))
        return Trial(self.features[features], *entries, *labels)

    def evidence(self, samples: slice) -> Evidence:
        values = np.where(self.hidden[:, samples], np.float32("nan"), self.truth[:, samples])
        return Evidence.of(np.ascontiguousarray(values), self.times[samples], self.features)


def _to_empty(truth: np.ndarray, held: np.ndarray) -> np.ndarray:
    """A few samples, spread out, and away from the ends and from held-out entries."""
    n = truth.shape[1]
    crowd = held.any(axis=0) + 2.0 * np.isnan(truth).all(axis=0)
    crowd[[0, -1]] += 2
    emptied = np.zeros(n, bool)
    for part in cut(n, _EMPTY_EVERY) if n >= _EMPTY_EVERY / 2 else ():
        off_centre = abs(np.arange(part.start, part.stop) - (part.start + part.stop) / 2) / n
        emptied[part.start + np.argmin(crowd[part] + off_centre)] = True
    return emptied
