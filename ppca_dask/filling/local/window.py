"""Fill a run of consecutive samples: kriging, its blend with the global fill, and the error."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.filling.local.evidence import Evidence
from ppca_dask.filling.local.filler import Filler
from ppca_dask.filling.local.kriging import Kriging, precisions
from ppca_dask.filling.local.ladder import batches
from ppca_dask.filling.local.motion import Motion
from ppca_dask.filling.local.relearning import relearnt

_STEPS, _EARLY_STEPS = 16, 12  # of conjugate gradients: in the last pass, and in one before it
_SMOOTHINGS = 2
_NEARBY = 6  # smoothings, over which roughness is judged
_BESIDE, _USUAL = 0.4, 0.1  # the weights there of the samples on either side, and of the usual
_SUDDEN = 32
_FEW = 20  # observed entries


@dataclass(frozen=True)
class Window:
    filler: Filler
    evidence: Evidence
    kriging: Kriging
    scores: np.ndarray
    """(q, samples): z, smoothed in time."""
    values: np.ndarray
    """What is kriged, in its own standard deviations, with its gaps filled."""

    @classmethod
    def of(cls, filler: Filler, evidence: Evidence) -> "Window":
        settings, features, ladder = filler.settings, filler.features, filler.ladder
        covariances = settings.in_time(evidence.times, ladder.octaves()[0])
        alone = float(1 / covariances[0, 0, 0])
        kriging = Kriging(filler.rungs, precisions(ladder, covariances), alone, evidence.gaps)
        scores = evidence.smoothed_scores(kriging.precisions[0] / kriging.alone)
        values = evidence.values.copy()
        if settings.lean:
            values -= (1 - evidence.gaps) * (features.loadings @ (settings.lean * scores))
        if settings.calm:
            values -= (1 - evidence.gaps) * filler.offset
        values /= filler.scale
        # Each pass learns from the fill before it, and starts there.
        steps = [_STEPS] + [_EARLY_STEPS] * (settings.passes - 1)
        kriging.solve(values, steps.pop())
        if settings.motion:
            motion = Motion.of(settings, features, values, evidence.gaps, evidence.times, ladder)
            kriging = replace(kriging, motion=motion)
            kriging.resume(values, steps.pop())
        scale = filler.scale
        while steps:
            kriging, scale = relearnt(kriging, filler, covariances, values, scale)
            kriging.resume(values, steps.pop())
        filler = replace(filler, rungs=kriging.rungs, scale=scale)
        return cls(filler, evidence, kriging, scores, values)

    def fills(self) -> tuple[np.ndarray, np.ndarray]:
        """The kriged values, and the global fill."""
        overall = self.filler.features.loadings @ self.scores
        kriged = self.values * self.filler.scale
        kriged += self.filler.offset
        if lean := self.filler.settings.lean:
            kriged += lean * overall
        return kriged, overall

    def mean(self) -> np.ndarray:
        kriged, overall = self.fills()
        overall -= kriged
        overall *= self.filler.settings.blend
        return np.add(kriged, overall, out=kriged)

    def deviation(self) -> np.ndarray:
        calibration, result = self.filler.settings.calibration, np.empty_like(self.evidence.gaps)
        assert calibration
        prior = self.filler.scale / self.kriging.alone**0.5
        for batch, clues in self._clues():
            kriging, _, overall, spread, *_ = clues
            found = calibration(*clues[: len(calibration.slopes)])  # A saved one may take fewer.
            # Where nothing at all is near, as is seldom so in a hold-out, the error is the spread.
            blind = np.minimum(kriging / prior[batch], 1) * overall / spread
            result[batch] = found + blind**_SUDDEN * np.maximum(spread - found, 0)
        return result

    def clues_at(self, wanted: np.ndarray) -> np.ndarray:
        parts = ((np.broadcast_arrays(*clues), wanted[batch]) for batch, clues in self._clues())
        return np.hstack([[clue[mine] for clue in clues] for clues, mine in parts])

    def _clues(self) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """For some features at a time: standard deviations that tell of the error's."""
        features, roughness = self.filler.features, self._roughness()
        # A hold-out has fewer neighbours in time than real gaps have. With both variances, it
        # shows what those are really worth.
        kriging, by_itself = self._variance(True), self._variance(False)
        for batch in batches(len(kriging)):
            loadings = features.loadings[batch].T.copy()
            own = features.noise[batch, None] + features.doubt[batch, None]
            parts = (root.T @ loadings for root in self.evidence.roots)
            overall = np.transpose([np.einsum("qd,qd->d", part, part) for part in parts])
            spread = np.einsum("qd,qd->d", loadings, loadings)[:, None]
            variances = kriging[batch], roughness[batch], own + overall, own + spread, own
            yield batch, [np.sqrt(variance) for variance in (*variances, by_itself[batch])]

    def _variance(self, in_time: bool) -> np.ndarray:
        variance = self.kriging.variance(in_time)
        for _ in range(_SMOOTHINGS):
            # A coarse feature has closer children than its neighbours have, but no less error.
            variance = self.filler.ladder.smoother @ variance
            variance *= self.evidence.gaps
        return np.multiply(variance, self.filler.scale**2, out=variance)

    def _roughness(self) -> np.ndarray:
        """The mean square of the observed innovations nearby; with none, that of the sample's."""
        seen, squares = 1 - self.evidence.gaps, np.empty_like(self.values)
        for rung in self.filler.rungs:
            weight = rung.precision * seen[rung.features]
            squares[rung.features] = rung.innovations(self.values) ** 2 * weight
        total, count = squares.sum(axis=0), seen.sum(axis=0)
        usual = (total + _FEW * (total.sum() + 1) / (count.sum() + 1)) / (count + _FEW)
        for _ in range(_NEARBY):
            squares = self.filler.ladder.smoother @ squares
            seen = self.filler.ladder.smoother @ seen
        covariance = self.filler.settings.in_time(self.evidence.times, np.ones(1))[0]
        beside = np.diag(covariance, 1).astype(np.float32) * _BESIDE / covariance[0, 0].item()
        for array in squares, seen:
            earlier = beside * array[:, :-1]
            array[:, :-1] += beside * array[:, 1:]
            array[:, 1:] += earlier
        squares += _USUAL * usual
        seen += _USUAL
        return np.divide(squares, seen, out=squares)
