"""Fill a run of consecutive samples: kriging, its blend with the global fill, and the error."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppca_dask.blocks.block import refuse_infinity
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.kriging import Kriging
from ppca_dask.filling.local.ladder import Ladder, Rung
from ppca_dask.filling.local.settings import Settings

_BATCH = 4096
_SMOOTHINGS = 2
_NEARBY = 6  # smoothings, over which roughness is judged
_BESIDE, _USUAL = 0.4, 0.1  # the weights there of the samples on either side, and of the usual
_SUDDEN = 32
_FEW = 20  # observed entries
_TINY = np.float32(1e-12)


@dataclass(frozen=True)
class Filler:
    """What every window shares. Features stand in the ladder's order."""

    settings: Settings
    features: Features
    ladder: Ladder
    rungs: list[Rung]
    scale: np.ndarray
    """(d, 1): the standard deviation of what is kriged, in the features' own unit."""

    @classmethod
    def of(cls, settings: Settings, features: Features, ladder: Ladder) -> "Filler":
        signal = np.einsum("dq,dq->d", features.loadings, features.loadings)
        own = features.noise + (1 - settings.lean) ** 2 * signal
        for _ in range(_SMOOTHINGS):  # A feature's own variance is a noisy estimate.
            own = ladder.smoother @ own
        variance = (1 - settings.even) * own + settings.even * features.typical(own)
        variance = variance.astype(np.float32)
        directions = features.loadings / np.sqrt(signal + _TINY)[:, None]
        rungs = ladder.regress(settings, directions, settings.nugget(features.noise / variance))
        return cls(settings, features, ladder, rungs, np.sqrt(variance)[:, None])


@dataclass(frozen=True)
class Evidence:
    """Samples as the gap model sees them. Arrays are float32, (features, samples)."""

    values: np.ndarray
    """Standardised, and 0 in a gap."""
    gaps: np.ndarray
    times: np.ndarray
    scores: np.ndarray
    """(samples, q): the mean of z, given each sample alone."""
    roots: np.ndarray
    """(samples, q, q): R, where the covariance of z is R Rᵀ."""

    @classmethod
    def of(cls, values: np.ndarray, times: np.ndarray, features: Features) -> "Evidence":
        """From standardised values with NaN in the gaps, which are overwritten."""
        gaps, q = np.isnan(values), features.loadings.shape[1]
        np.copyto(values, 0, where=gaps)
        refuse_infinity(np.vdot(values, values))
        precision, linear = np.tile(np.eye(q), (len(times), 1, 1)), np.zeros((len(times), q))
        for batch in _batches(len(values)):
            root = np.sqrt(features.noise[batch, None])
            scaled = features.loadings[batch] / root
            linear += values[batch].T @ (scaled / root)
            for matrix, seen in zip(precision, ~gaps[batch].T, strict=True):
                part = scaled.compress(seen, axis=0)
                matrix += part.T @ part
        strengths, axes = np.linalg.eigh(precision)
        # Rounding may have taken away some of the prior's precision.
        roots = axes / np.sqrt(strengths.clip(1))[:, None]
        scores = np.matvec(roots, np.vecmat(linear, roots))
        return cls(values, gaps.astype(np.float32), times, scores, roots.astype(np.float32))


@dataclass(frozen=True)
class Window:
    filler: Filler
    evidence: Evidence

    def fills(self) -> tuple[np.ndarray, np.ndarray]:
        """The kriged values, and the global fill."""
        overall = self.filler.features.loadings @ self._scores
        kriged = self._solution[0] * self.filler.scale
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
        prior = self.filler.scale / self._kriging.alone**0.5
        for batch, clues in self._clues():
            found, (kriging, _, overall, spread, _) = calibration(*clues), clues
            # Where nothing at all is near, as is seldom so in a hold-out, the error is the spread.
            blind = np.minimum(kriging / prior[batch], 1) * overall / spread
            result[batch] = found + blind**_SUDDEN * np.maximum(spread - found, 0)
        return result

    def clues_at(self, wanted: np.ndarray) -> np.ndarray:
        parts = ((np.broadcast_arrays(*clues), wanted[batch]) for batch, clues in self._clues())
        return np.hstack([[clue[mine] for clue in clues] for clues, mine in parts])

    def _clues(self) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """For some features at a time: standard deviations that tell of the error's."""
        features, roughness, kriging = self.filler.features, self._roughness(), self._variance()
        for batch in _batches(len(kriging)):
            loadings = features.loadings[batch].T.copy()
            own = features.noise[batch, None] + features.doubt[batch, None]
            parts = (root.T @ loadings for root in self.evidence.roots)
            overall = np.transpose([np.einsum("qd,qd->d", part, part) for part in parts])
            spread = np.einsum("qd,qd->d", loadings, loadings)[:, None]
            variances = kriging[batch], roughness[batch], own + overall, own + spread, own
            yield batch, [np.sqrt(variance) for variance in variances]

    def _variance(self) -> np.ndarray:
        variance = self._kriging.variance()
        for _ in range(_SMOOTHINGS):
            # A coarse feature has closer children than its neighbours have, but no less error.
            variance = self.filler.ladder.smoother @ variance
            variance *= self.evidence.gaps
        return np.multiply(variance, self.filler.scale**2, out=variance)

    def _roughness(self) -> np.ndarray:
        """The mean square of the observed innovations nearby; with none, that of the sample's."""
        seen, squares = 1 - self.evidence.gaps, np.square(self._solution[1])
        for rung in self.filler.rungs:
            squares[rung.features] *= rung.precision * seen[rung.features]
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

    @cached_property
    def _solution(self) -> tuple[np.ndarray, np.ndarray]:
        """What is kriged, in its own standard deviations, and its innovations."""
        filler, evidence = self.filler, self.evidence
        values = evidence.values.copy()
        if lean := filler.settings.lean:
            values -= (1 - evidence.gaps) * (filler.features.loadings @ (lean * self._scores))
        values /= filler.scale
        return values, self._kriging.solve(values)

    @cached_property
    def _kriging(self) -> Kriging:
        settings, times = self.filler.settings, self.evidence.times
        # Rungs of about the same width share one inverse.
        octaves, kind = np.unique(np.log2(self.filler.ladder.widths).round(), return_inverse=True)
        covariances = settings.in_time(times, 2**octaves)
        precisions = np.linalg.inv(covariances).astype(np.float32)
        # Subnormal numbers would slow every product.
        precisions[abs(precisions) < _TINY] = 0
        alone = float(1 / covariances[0, 0, 0])
        return Kriging(self.filler.rungs, [precisions[k] for k in kind], alone, self.evidence.gaps)

    @cached_property
    def _scores(self) -> np.ndarray:
        """(q, samples). A sample that says little of a component borrows from the others."""
        kriging, evidence = self._kriging, self.evidence
        prior = kriging.precisions[0] / kriging.alone
        certainty = 1 / np.square(evidence.roots, dtype=float).sum(axis=2).T
        systems = prior + (certainty - 1).clip(0)[:, :, None] * np.eye(len(prior))
        found = np.linalg.solve(systems, (certainty * evidence.scores.T)[..., None])
        return found[..., 0].astype(np.float32)


def _batches(count: int) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, count, _BATCH))
