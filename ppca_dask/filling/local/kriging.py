"""The most probable values in a window's gaps, given everything that is observed in it.

A feature's innovation `e` is its value less its parents' prediction. Innovations are
independent between features and correlated in time, so the values minimise `Σ eᵀ P e / v` over
the features. The unknowns are the gaps' innovations. They are nearly independent, so conjugate
gradients need few steps however wide a gap is.

Arrays are float32, (features, samples).
"""

from dataclasses import dataclass

import numpy as np

from ppca_dask.filling.local.ladder import Ladder, Rung
from ppca_dask.filling.local.motion import Motion
from ppca_dask.filling.local.settings import TINY, normal

_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Kriging:
    rungs: list[Rung]
    precisions: list[np.ndarray]
    """For each rung: P, the inverse of the covariance in time."""
    alone: float
    """What P would be for a sample by itself."""
    gaps: np.ndarray
    """1 in a gap, and else 0."""
    motion: Motion | None = None

    def resume(self, values: np.ndarray, steps: int) -> None:
        """As `solve`, from an earlier fill."""
        for rung in self.rungs[::-1]:
            values[rung.features] -= self.gaps[rung.features] * (rung.down @ values)
        self.solve(values, steps)

    def solve(self, values: np.ndarray, steps: int) -> None:
        """Fill the gaps of the values, which hold 0, in place."""
        scale = self._inverse_curvature()
        work, bend = values.copy(), np.empty_like(values)
        residual = -self._gradient(work, bend)
        direction = scale * residual
        size = first = float(np.vdot(direction, residual))
        for _ in range(steps):
            if not size > _TOLERANCE * first:
                break
            np.copyto(work, direction)
            self._gradient(work, bend)
            step = size / float(np.vdot(direction, bend))
            values += np.multiply(direction, step, out=work)
            residual -= np.multiply(bend, step, out=bend)
            np.multiply(scale, residual, out=work)
            size, before = float(np.vdot(work, residual)), size
            direction *= size / before
            direction += work
        self._descend(values, work)

    def variance(self, in_time: bool) -> np.ndarray:
        """Roughly the error's, from passing what is known up the ladder and the doubt down it.

        Unless `in_time`, it is what would be left with no help from other samples.
        """
        gaps = self.gaps
        kept, known = np.empty_like(gaps), np.zeros_like(gaps)
        priors = [
            self._prior(rung, precision) if in_time else rung.precision * self.alone
            for rung, precision in zip(self.rungs, self.precisions, strict=True)
        ]
        for rung, prior in zip(self.rungs[::-1], priors[::-1], strict=True):
            at = rung.features
            kept[at] = gaps[at] * prior / (prior + rung.up.power(2) @ known)
            known[at] = prior * (1 - kept[at])
        deviation = known
        for rung, prior in zip(self.rungs, priors, strict=True):
            at = rung.features
            inherited = kept[at] * (rung.down @ deviation)
            deviation[at] = np.sqrt(kept[at] / prior + inherited**2)
        return np.square(deviation, out=deviation)

    def _prior(self, rung: Rung, precision: np.ndarray) -> np.ndarray:
        """An innovation's precision: from that with no other sample seen, to that with all."""
        alone, amid = self.alone, np.diag(precision)
        pull = abs(precision - np.diag(amid)) ** 2 + TINY
        seen = 1 - self.gaps[rung.features] @ (pull / pull.sum(axis=0))
        return rung.precision * alone * np.exp(seen * np.log(amid / alone))

    def _inverse_curvature(self) -> np.ndarray:
        scale, known = np.empty_like(self.gaps), np.zeros_like(self.gaps)
        for rung, precision in zip(self.rungs[::-1], self.precisions[::-1], strict=True):
            at, own = rung.features, rung.precision * np.diag(precision)
            scale[at] = self.gaps[at] / (own + rung.up.power(2) @ known)
            known[at] = own * (1 - self.gaps[at])
        return scale

    def _descend(self, values: np.ndarray, innovations: np.ndarray) -> None:
        """Turn the innovations that the gaps hold into values, and find every innovation."""
        for rung in self.rungs:
            at, predicted = rung.features, rung.down @ values
            values[at] += np.multiply(self.gaps[at], predicted, out=innovations[at])
            np.subtract(values[at], predicted, out=innovations[at])

    def _gradient(self, work: np.ndarray, out: np.ndarray) -> np.ndarray:
        """With respect to the gaps' innovations. `work` is overwritten."""
        self._descend(work, out)
        if self.motion:
            return self._gradient_in_motion(self.motion, work, out)
        for rung, precision in zip(self.rungs[::-1], self.precisions[::-1], strict=True):
            at = rung.features
            pull = out[at] @ precision
            pull *= rung.precision
            total = rung.up @ work
            total += pull
            np.multiply(total, self.gaps[at], out=out[at])
            np.subtract(out[at], pull, out=work[at])
        return out

    def _gradient_in_motion(self, motion: Motion, work: np.ndarray, out: np.ndarray) -> np.ndarray:
        """From the values. The innovations that count are those of what stands still."""
        still = motion.stilled(work)
        for rung, precision in zip(self.rungs, self.precisions, strict=True):
            np.multiply(rung.innovations(still) @ precision, rung.precision, out=out[rung.features])
        for rung in self.rungs:
            out[rung.features] -= rung.up @ out
        motion.transposed(out)
        for rung in self.rungs[::-1]:
            out[rung.features] += rung.up @ out
            out[rung.features] *= self.gaps[rung.features]
        return out


def precisions(ladder: Ladder, covariances: np.ndarray) -> list[np.ndarray]:
    """For each rung, from the covariance in time of each octave."""
    inverses = normal(np.linalg.inv(covariances))
    return [inverses[kind] for kind in ladder.octaves()[1]]
