"""Fill a run of consecutive samples: kriging, and its blend with the global fill."""

from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.filling.local.evidence import Evidence
from ppca_dask.filling.local.filler import Filler
from ppca_dask.filling.local.kriging import Kriging, precisions
from ppca_dask.filling.local.motion import Motion
from ppca_dask.filling.local.relearning import relearnt

_STEPS, _EARLY_STEPS = 16, 12  # of conjugate gradients: in the last pass, and in one before it
_FEWEST = 2  # samples, from which a later pass can learn anything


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
        if len(evidence.times) < _FEWEST:
            settings = settings.in_one_pass()
        covariances = settings.in_time(evidence.times, ladder.octaves()[0])
        alone = float(1 / covariances[0, 0, 0])
        kriging = Kriging(filler.rungs, precisions(ladder, covariances), alone, evidence.gaps)
        scores = evidence.smoothed_scores(kriging.precisions[0] / kriging.alone)
        values = evidence.values.copy()
        if settings.lean:
            values -= (1 - evidence.gaps) * (features.loadings @ (settings.lean * scores))
        if settings.calm or settings.flat:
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
