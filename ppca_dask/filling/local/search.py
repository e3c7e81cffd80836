"""Choose the settings that best predict held-out entries."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ppca_dask.filling.local.filler import Filler
from ppca_dask.filling.local.ladder import separated, spread_out
from ppca_dask.filling.local.settings import Settings
from ppca_dask.filling.local.sizing import for_passes
from ppca_dask.filling.local.timeline import cut
from ppca_dask.filling.local.trial import Trial
from ppca_dask.filling.local.window import Window

_IN_SPACE = {
    "calm": (0, 8, 64),
    "distrust": (0, 0.7, 1),
    "length": tuple(2.0 ** np.arange(13)),
    "reach": (0.25, 1, 2, 4, 8, 16, 64),
    "even": (0, 0.3, 0.7, 1),
    "share": (0.05, 0.25, 0.5, 0.75, 0.95),
    "noise": (0.02, 0.2, 0.5, 1),
    "smooth": (0, 0.6, 1),
    "lean": (0, 0.3, 0.6, 0.9, 1),
}
_IN_TIME = {
    "period": (0, 12, 24, 8, 4),  # months in a year, and the usual samples in a day
    "duration": tuple(2.0 ** np.arange(-3, 7)),
    "steady": (0, 0.6, 1),
    "flicker": (0, 0.1, 0.3, 0.6, 0.9),
}
_PASSES = {"relearn": (0, 1, 2), "motion": (0, 0.3, 0.55, 0.8)}
_ENTRIES = 2**17  # that the search fills, each time
_MOST_FEATURES = 4096
_WINDOWS = 3
_LASTING = 12  # samples: in fewer, what lasts is hard to tell from what passes
_MEAGRE = 3  # values of a feature: the mean of fewer is hardly more than one of them
_ROUNDS = 2
_SIGMAS = 0.5
_WORTH_A_STEP = 0.002  # in the log of the squared error, as are the next
_WORTH_A_PASS = 0.03  # and twice that for a pass in motion, which takes twice as long
_WORTH_KEEPING = 0.01
_WORTH_IN_EMPTY = 0.4
_LUCK = 30  # over the number of entries: what the search can gain by chance
_EMPTY_WEIGHT = 0.15


class Search:
    """One setting at a time, on a part of the trial small enough to fill dozens of times."""

    def __init__(self, trial: Trial, step: float, window: int) -> None:
        d, n = trial.hidden.shape
        length = min(n, window * int(np.clip(_ENTRIES // (d * window), 1, _WINDOWS)))
        held = np.sqrt((trial.hidden & ~trial.emptied).sum(axis=0))
        start = int(np.convolve(held, np.ones(length), "valid").argmax())
        samples = slice(start, start + length)
        count = min(_ENTRIES // length, _MOST_FEATURES)
        trial = trial.part(_thinned(trial, samples, count), samples)
        ladder = trial.features.on_ladder()[1]
        self.trial = trial = trial.part(ladder.order, slice(None))
        self.step, self.placed = step, bool(ladder.parents.size)
        self.roomy = bool(for_passes(window))
        self.meagre = np.isfinite(trial.truth).sum() < _MEAGRE * len(trial.truth)
        self.lasting = max(min(length, window) / _LASTING, 1)
        parts = cut(length, window)
        self.windows = [(trial.evidence(part), trial.hidden[:, part]) for part in parts]
        self.truth = self._picked(trial.truth[:, part] for part in parts)
        self.sample = np.concatenate([np.nonzero(trial.hidden[:, p])[1] + p.start for p in parts])
        self.scored = len(np.unique(self.sample))
        self.empty = trial.emptied[self.sample]
        self.weights = np.array([1 - trial.outages, max(trial.outages, _EMPTY_WEIGHT)])
        self.filler = lru_cache(2)(lambda settings: Filler.of(settings, trial.features, ladder))
        self.losses = lru_cache(None)(self._losses)

    def best(self) -> Settings | None:
        if self.empty.all():
            return None
        plain = Settings(step=self.step, lasting=self.lasting)
        # Close to the global fill, for data in which neighbours have little to add.
        wary = replace(plain, lean=0.9, noise=1, length=4, reach=1, steady=0, flicker=0.6)
        # Close to plain kriging, for samples too few to give a model.
        bare = replace(plain, distrust=1, even=1, calm=64)
        if self.meagre:
            bare = replace(bare, flat=1, relearn=float(self.roomy))
        best = min(plain, wary, bare, key=self.loss)
        amid, empty = self._gains(best)
        if amid < _WORTH_KEEPING / 4 and empty < _WORTH_IN_EMPTY / 2:
            return None
        choices = _IN_SPACE if self.placed else {"lean": _IN_SPACE["lean"]}
        if self.step:
            periods = tuple(p for p in _IN_TIME["period"] if p < len(self.trial.rows))
            choices = choices | _IN_TIME | {"period": periods}
        for _ in range(_ROUNDS):
            for name, values in choices.items():
                best = self._improved(best, name, values)
        if self.roomy:
            best = self._improved(best, "relearn", _PASSES["relearn"])
        if self.roomy and self.step and self.placed:
            best = self._improved(best, "motion", _PASSES["motion"])
        amid, empty = self._gains(best)
        least = _WORTH_KEEPING + _LUCK / np.sum(~self.empty)
        helps = amid > least or (empty > _WORTH_IN_EMPTY and amid > -_WORTH_KEEPING)
        return best if helps else None

    def loss(self, settings: Settings) -> float:
        return float(np.dot(self._logs(self.losses(settings)), self.weights))

    def _better(self, tried: Settings, best: Settings) -> bool:
        """By more than chance. Errors go together within a sample, so samples are what count."""
        new, old = (self._shares(self.losses(settings)) for settings in (tried, best))
        # A few samples understate their own scatter.
        chance = np.linalg.norm(new - old) + self.scored**-2
        work = tried.passes - best.passes + bool(tried.motion) - bool(best.motion)
        least = max(_WORTH_A_STEP, _WORTH_A_PASS * work, _SIGMAS * chance)
        return self.loss(best) - self.loss(tried) > least

    def _improved(self, best: Settings, name: str, values: tuple[float, ...]) -> Settings:
        """Walk along the values, either way, for as long as that pays. Periods have no order."""
        at = values.index(getattr(best, name))
        for way in (values[at + 1 :], values[:at][::-1]):
            for value in way:
                tried = replace(best, **{name: float(value)})  # type: ignore[arg-type]
                if self._better(tried, best):
                    best = tried
                elif name != "period":
                    break
            if name != "period" and getattr(best, name) != values[at]:
                break
        return best

    def _gains(self, settings: Settings) -> np.ndarray:
        """Over the global fill, in the two logs."""
        loadings = self.trial.features.loadings
        error = self.truth - self._picked(loadings @ e.scores.T for e, _ in self.windows)
        return self._logs(self._by_sample(error)) - self._logs(self.losses(settings))

    def _losses(self, settings: Settings) -> np.ndarray:
        # What happens in time, or in later passes, changes nothing that windows share.
        defaults = {name: getattr(Settings, name) for name in _IN_TIME | _PASSES}
        filler = replace(self.filler(replace(settings, **defaults)), settings=settings)
        fills = [Window.of(filler, evidence).fills() for evidence, _ in self.windows]
        kriged, overall = map(self._picked, zip(*fills, strict=True))
        error, other = self.truth - kriged, overall - kriged
        return self._by_sample(error - best_blend(error[~self.empty], other[~self.empty]) * other)

    def _by_sample(self, error: np.ndarray) -> np.ndarray:
        return np.bincount(self.sample, np.square(error, dtype=float), len(self.trial.rows)) + 1e-30

    def _shares(self, losses: np.ndarray) -> np.ndarray:
        """Each sample's, in the loss."""
        return losses * (self.weights / np.exp(self._logs(losses)))[self.trial.emptied.astype(int)]

    def _logs(self, losses: np.ndarray) -> np.ndarray:
        """In samples that have something observed, and in those that are emptied."""
        return np.log(np.bincount(self.trial.emptied, losses, 2) + 1e-30)

    def _picked(self, arrays: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([a[held] for a, (_, held) in zip(arrays, self.windows, strict=True)])


def _thinned(trial: Trial, samples: slice, count: int) -> np.ndarray:
    """Half spread over everything, to judge wide gaps, and half in one patch, to judge detail."""
    features = trial.features
    if len(features.mean) <= count * 1.25:
        return np.arange(len(features.mean))
    held = (trial.hidden & ~trial.emptied)[:, samples].sum(axis=1)
    if not features.points.size:
        return np.argsort(-held, kind="stable")[:count]
    path, turns = spread_out(separated(features.points, features.layers)[0])
    # The patch has the median share of held-out entries, among those that have any.
    patches = np.array_split(path, 2 * len(path) // count)
    patches = sorted((p for p in patches if held[p].any()), key=lambda p: held[p].sum())
    return np.union1d(path[turns[: count // 2]], patches[len(patches) // 2])


def best_blend(error: np.ndarray, other: np.ndarray) -> float:
    error, other = error.astype(float), other.astype(float)
    return float(np.clip(error @ other / (other @ other + 1e-30), 0, 1))
