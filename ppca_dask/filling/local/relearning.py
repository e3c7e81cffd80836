"""The covariances that a window's fill shows, each shrunk to the one that it was filled with.

They know what a few patterns and settings cannot: coasts, the lie of this season's fronts, and
how day differs from night.
"""

from dataclasses import replace

import numpy as np

from ppca_dask.filling.local.filler import Filler
from ppca_dask.filling.local.kriging import Kriging, precisions
from ppca_dask.filling.local.ladder import Ladder
from ppca_dask.filling.local.settings import TINY, normal

_FARTHER = 2  # correlations that rest on a whole window are believed farther than the loadings'
_SAMPLES = 16  # that the earlier covariance in space counts for
_FEATURES = 3  # that the earlier covariance in time counts for, for each sample of the window


def relearnt(
    kriging: Kriging, filler: Filler, covariances: np.ndarray, values: np.ndarray, scale: np.ndarray
) -> tuple[Kriging, np.ndarray]:
    """With a new scale, to which the values are changed in place. `covariances` are in time."""
    ladder = filler.ladder
    unknown = (kriging.variance(in_time=False) * kriging.alone).clip(0, 1).sum(axis=1)[:, None]
    still = kriging.motion.stilled(values.copy()) if kriging.motion else values
    in_time = precisions(ladder, _in_time(kriging, ladder, covariances, still))
    directions, factor = _in_space(filler, still, covariances[0], scale / filler.scale, unknown)
    del still
    settings = replace(filler.settings, reach=_FARTHER * filler.settings.reach)
    rungs = ladder.regress(settings, directions, filler.nugget)
    values *= scale / (filler.scale * factor)
    return replace(kriging, rungs=rungs, precisions=in_time), filler.scale * factor


def _in_space(
    filler: Filler, values: np.ndarray, in_time: np.ndarray, unit: np.ndarray, unknown: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each feature: a new direction, and (d, 1) a factor for its standard deviation.

    The samples are first made independent, so that what is slow, and easy to fill, counts little.
    A fill is flat where nothing is near, so the earlier covariance stands in for the number of
    samples that are `unknown` in each feature.
    """
    changes = values @ normal(np.linalg.cholesky(np.linalg.inv(in_time)))
    changes *= unit
    level = np.vdot(changes, changes) / (changes.size - unknown.sum()).clip(1)
    weight = np.sqrt(level * (_SAMPLES + unknown) + TINY)
    joined = np.hstack([weight * filler.features.directions(filler.settings.distrust), changes])
    lengths = np.sqrt(np.vecdot(joined, joined))[:, None].clip(weight)
    joined /= lengths
    return joined, lengths / np.sqrt(np.mean(lengths**2))


def _in_time(
    kriging: Kriging, ladder: Ladder, covariances: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """For each octave: that of its features' innovations, at the earlier level."""
    octaves, n = covariances.shape[:2]
    scatter, gaps = np.zeros((octaves, n, n)), np.zeros((octaves, n))
    surprise, count = np.zeros((2, octaves, 1, 1))
    kinds = ladder.octaves()[1]
    for rung, precision, kind in zip(kriging.rungs, kriging.precisions, kinds, strict=True):
        found, gap = rung.innovations(values) * rung.precision**0.5, kriging.gaps[rung.features]
        # Each observed one's error if it were predicted from the other samples, standardised.
        surprise[kind] += np.sum((found @ precision) ** 2 / np.diag(precision) * (1 - gap))
        found = found.astype(float)
        scatter[kind] += found.T @ found
        gaps[kind] += gap.sum(axis=0)
        count[kind] += len(found)
    level = (surprise + 1e-3) / (n * count - gaps.sum(axis=1)[:, None, None] + 1e-3)
    # A fill is smoother than the truth, by about the variance that the other samples leave.
    doubt = (gaps / np.linalg.diagonal(np.linalg.inv(covariances)))[:, None] * np.eye(n)
    return (_FEATURES * n * covariances + scatter / level + doubt) / (_FEATURES * n + count)
