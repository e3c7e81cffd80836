"""How far a window's fill may be from the truth: clues to that, and what they add up to."""

from collections.abc import Iterator

import numpy as np

from ppca_dask.filling.local.ladder import batches
from ppca_dask.filling.local.settings import normal
from ppca_dask.filling.local.window import Window

_CLOSE, _NEARBY = 2, 6  # smoothings
_BESIDE, _USUAL = 0.4, 0.1  # in roughness: the weights of the samples on either side, and the usual
_LEAST_SEEN = 0.05
_APART = 3  # the logarithm of a clue that is true, beside one that is false
_SUDDEN = 32
_FEW = 20  # observed entries


def deviation(window: Window) -> np.ndarray:
    """(features, samples), in the gaps."""
    settings, result = window.filler.settings, np.empty_like(window.values)
    assert settings.calibration
    prior, loneliness = window.filler.scale / window.kriging.alone**0.5, _loneliness(window)
    lonely = np.flatnonzero(loneliness)
    for batch, clues in _clues(window):
        kriging, _, overall, spread, _, by_itself, *_ = clues
        # A saved calibration may take fewer clues.
        found = settings.calibration(*clues[: len(settings.calibration.slopes)])
        if settings.alone:
            mine = np.broadcast_arrays(by_itself, *clues[1:])
            alone = settings.alone(*(clue[:, lonely] for clue in mine))
            found[:, lonely] += loneliness[lonely] * (alone - found[:, lonely])
        # Where nothing at all is near, as is seldom so in a hold-out, the error is the spread.
        blind = np.minimum(kriging / prior[batch], 1) * overall / spread
        result[batch] = found + blind**_SUDDEN * np.maximum(spread - found, 0)
    return result


def clues_at(window: Window, wanted: np.ndarray) -> np.ndarray:
    parts = ((np.broadcast_arrays(*clues), wanted[batch]) for batch, clues in _clues(window))
    return np.hstack([[clue[mine] for clue in clues] for clues, mine in parts])


def _loneliness(window: Window) -> np.ndarray:
    """For each sample with anything in it: from 0, with another a step to either side, to 1."""
    times, empty = window.evidence.times, window.evidence.gaps.all(axis=0)
    lag = (times[:, None] - times[~empty]) / (window.filler.settings.step or 1)
    nearest = [np.min(side, axis=1, where=side > 0, initial=np.inf) for side in (lag, -lag)]
    return normal(~empty * (1 - np.mean(np.round(nearest).clip(1) ** -2, axis=0)))


def _clues(window: Window) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """For some features at a time: standard deviations, and the like, that tell of the error's."""
    features, evidence = window.filler.features, window.evidence
    # A hold-out has fewer neighbours in time than real gaps have. With both variances, it
    # shows what those are really worth.
    kriging, by_itself = _variance(window, True), _variance(window, False)
    roughness, seen = _observed_nearby(window)
    of_samples = np.exp(_APART * normal(np.array([evidence.gaps.all(axis=0), _loneliness(window)])))
    for batch in batches(len(kriging)):
        loadings = features.loadings[batch].T.copy()
        own = features.noise[batch, None] + features.doubt[batch, None]
        parts = (root.T @ loadings for root in evidence.roots)
        overall = np.transpose([np.einsum("qd,qd->d", part, part) for part in parts])
        spread = np.einsum("qd,qd->d", loadings, loadings)[:, None]
        variances = kriging[batch], roughness[batch], own + overall, own + spread, own
        others = by_itself[batch], seen[batch] + np.float32(_LEAST_SEEN)
        yield batch, [*map(np.sqrt, (*variances, *others)), *of_samples]


def _variance(window: Window, in_time: bool) -> np.ndarray:
    variance = window.kriging.variance(in_time)
    for _ in range(_CLOSE):
        # A coarse feature has closer children than its neighbours have, but no less error.
        variance = window.filler.ladder.smoother @ variance
        variance *= window.evidence.gaps
    return np.multiply(variance, window.filler.scale**2, out=variance)


def _observed_nearby(window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The roughness, and the share of the entries that are observed close by.

    Roughness is the mean square of the observed innovations; with none, that of the sample's.
    """
    ladder, times = window.filler.ladder, window.evidence.times
    seen, squares = 1 - window.evidence.gaps, np.empty_like(window.values)
    for rung in window.filler.rungs:
        weight = rung.precision * seen[rung.features]
        squares[rung.features] = rung.innovations(window.values) ** 2 * weight
    total, count = squares.sum(axis=0), seen.sum(axis=0)
    usual = (total + _FEW * (total.sum() + 1) / (count.sum() + 1)) / (count + _FEW)
    covariance = window.filler.settings.in_time(times, np.ones(1))[0]
    place = np.argsort(np.argsort(times, kind="stable"))
    beside = (abs(place[:, None] - place) == 1) * _BESIDE * covariance / covariance[0, 0]
    in_time = normal(np.eye(len(times)) + beside)
    squares = ladder.smoothed(squares, _NEARBY) @ in_time
    squares += _USUAL * usual
    seen = ladder.smoothed(seen, _CLOSE)
    squares /= ladder.smoothed(seen, _NEARBY - _CLOSE) @ in_time + _USUAL
    return squares, seen.astype(np.float16)
