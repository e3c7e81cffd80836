"""From a hold-out to settings, with the blend and the calibration that its errors call for."""

from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.filling.calibration import Z95, Calibration
from ppca_dask.filling.holdout import HoldOut
from ppca_dask.filling.local.errors import clues_at
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.filler import Filler
from ppca_dask.filling.local.search import Search, best_blend
from ppca_dask.filling.local.settings import Settings
from ppca_dask.filling.local.sizing import for_passes
from ppca_dask.filling.local.timeline import UNRELATED, Timeline, cut
from ppca_dask.filling.local.trial import Trial
from ppca_dask.filling.local.window import Window
from ppca_dask.filling.validation import FEWEST_ENTRIES, error_ratios
from ppca_dask.labels.places import Places
from ppca_dask.maths.model import LatentModel

_SCORED = 2**17  # entries: more would change no figure's second digit
_FEW = 200
_ALONE, _FEWEST_ALONE = 2**17, 8  # entries and samples that are filled with no help from time


@dataclass(frozen=True)
class Surroundings:
    """Where the features are, and when the samples were taken."""

    places: Places
    timeline: Timeline
    lent: np.ndarray | None = None
    """For each feature, the variance that comes of its never having been seen."""


@dataclass(frozen=True)
class Tuned:
    settings: Settings
    rows: np.ndarray
    columns: np.ndarray
    fill: np.ndarray
    truth: np.ndarray
    ratios: np.ndarray
    """One number for each held-out entry, after the steps."""

    def errors(self, steps: Steps) -> np.ndarray:
        """In the input's units, by row and then by column."""
        order = np.lexsort((self.columns, self.rows))
        parts = []
        for at in np.split(order, np.flatnonzero(np.diff(self.rows[order])) + 1):
            fill, truth = (
                steps.undo(Tile(values[None, at], self.rows[at[:1]], self.columns[at]))[0][0]
                for values in (self.fill, self.truth)
            )
            parts.append(fill - truth)
        return np.concatenate(parts)


def tune(hold_out: HoldOut, model: LatentModel, around: Surroundings, length: int) -> Tuned | None:
    """With a model that was fitted without the hold-out. None if neighbours do not help."""
    features, timeline = Features.of(model, around.places), around.timeline
    if hold_out.hidden.sum(axis=0)[features.numbers].sum() < FEWEST_ENTRIES:
        return None
    features, ladder = features.on_ladder()
    trial = Trial.of(hold_out, features, timeline)
    if (settings := Search(trial, timeline.step, length).best()) is None:
        return None
    length = (settings.passes > 1 and for_passes(length)) or length
    filler = Filler.of(settings, features, ladder)
    (at, sample), (kriged, overall, *clues) = _scored(filler, trial, length)
    truth, real = trial.truth[at, sample], ~trial.emptied[sample]
    blend = best_blend((truth - kriged)[real], (overall - kriged)[real])
    fill = kriged + blend * (overall - kriged)
    evidence = np.stack([fill - truth, *clues])
    # Emptied samples show how the error grows, but the others set its level.
    calibration = Calibration.fit(*evidence)
    excess = np.quantile((abs(evidence[0]) / calibration(*clues))[real], 0.95) / Z95
    ratios = error_ratios(trial.rows[sample[real]], *evidence[:, real])
    # Slopes that rest on few entries do less well on other samples than on their own.
    excess *= np.clip(np.quantile(ratios, 0.95) / Z95, 1, 1 + min(_FEW / len(ratios), 1))
    calibration = replace(calibration, shift=calibration.shift + float(np.log(excess + 1e-30)))
    settings = replace(settings, dated=timeline.dated, counted=around.places.counted)
    alone = _alone(filler, trial, length, blend) if settings.step else None
    settings = replace(settings, blend=blend, calibration=calibration, alone=alone)
    rows, at = trial.rows[sample[real]], at[real]
    fill, truth = (features.mean[at] + features.unit[at] * x[real] for x in (fill, truth))
    return Tuned(settings, rows, features.numbers[at], fill, truth, ratios)


def _alone(filler: Filler, trial: Trial, length: int, blend: float) -> Calibration:
    """From some of the samples again, each filled as if there were no others."""
    samples = np.flatnonzero(trial.hidden.any(axis=0) & ~trial.emptied)
    samples = samples[:: 1 + len(samples) // max(_ALONE // len(trial.hidden), _FEWEST_ALONE)]
    trial = trial.part(slice(None), samples)
    trial = replace(trial, times=UNRELATED * filler.settings.step * np.arange(len(samples)))
    filler = replace(filler, settings=filler.settings.in_one_pass())
    (at, sample), (kriged, overall, *clues) = _scored(filler, trial, length)
    return Calibration.fit(kriged + blend * (overall - kriged) - trial.truth[at, sample], *clues)


def _scored(filler: Filler, trial: Trial, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Some hidden entries' features and samples; and their two fills and their clues."""
    share, rng = _SCORED / np.count_nonzero(trial.hidden), np.random.default_rng(0)
    places, numbers = [], []
    for samples in cut(len(trial.rows), length):
        wanted = trial.hidden[:, samples]
        if (wanted := wanted & (rng.random(wanted.shape, np.float32) < share)).any():
            window, (features, at) = Window.of(filler, trial.evidence(samples)), np.nonzero(wanted)
            places.append([features, at + samples.start])
            numbers.append([*(fill[wanted] for fill in window.fills()), *clues_at(window, wanted)])
            del window
    return np.hstack(places), np.hstack(numbers)
