"""From a hold-out to settings, with the blend and the calibration that its errors call for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.filling.calibration import Z95, Calibration
from ppca_dask.filling.holdout import HoldOut
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.filler import Filler
from ppca_dask.filling.local.ladder import Ladder
from ppca_dask.filling.local.search import Search, best_blend
from ppca_dask.filling.local.settings import Settings
from ppca_dask.filling.local.sizing import for_passes
from ppca_dask.filling.local.timeline import Timeline, cut
from ppca_dask.filling.local.trial import Trial
from ppca_dask.filling.local.window import Window
from ppca_dask.filling.validation import error_ratios
from ppca_dask.labels.places import Places
from ppca_dask.maths.model import LatentModel

_SCORED = 2**17  # entries: more would change no figure's second digit
_FEWEST = 100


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
    if hold_out.hidden.sum(axis=0)[features.numbers].sum() < _FEWEST:
        return None
    features, ladder = features.on_ladder()
    trial = Trial.of(hold_out, features, timeline)
    if (settings := Search(trial, timeline.step, length).best()) is None:
        return None
    length = (settings.passes > 1 and for_passes(length)) or length
    places, numbers = zip(*_scored(settings, trial, ladder, length), strict=True)
    (at, sample), (kriged, overall, *clues) = np.hstack(places), np.hstack(numbers)
    truth, real = trial.truth[at, sample], ~trial.emptied[sample]
    blend = best_blend((truth - kriged)[real], (overall - kriged)[real])
    fill = kriged + blend * (overall - kriged)
    evidence = np.stack([fill - truth, *clues])
    # Emptied samples show how the error grows, but the others set its level.
    calibration = Calibration.fit(*evidence)
    excess = np.quantile((abs(evidence[0]) / calibration(*clues))[real], 0.95) / Z95
    calibration = replace(calibration, shift=calibration.shift + float(np.log(excess + 1e-30)))
    settings = replace(settings, dated=timeline.dated, counted=around.places.counted)
    settings = replace(settings, blend=blend, calibration=calibration)
    rows, at = trial.rows[sample[real]], at[real]
    fill, truth = (features.mean[at] + features.unit[at] * x[real] for x in (fill, truth))
    ratios = error_ratios(rows, *evidence[:, real])
    return Tuned(settings, rows, features.numbers[at], fill, truth, ratios)


def _scored(
    settings: Settings, trial: Trial, ladder: Ladder, length: int
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
    """For each window: some hidden entries' features and samples, their fills and their clues."""
    filler, rng = Filler.of(settings, trial.features, ladder), np.random.default_rng(0)
    share = _SCORED / np.count_nonzero(trial.hidden)
    for samples in cut(len(trial.rows), length):
        wanted = trial.hidden[:, samples]
        if (wanted := wanted & (rng.random(wanted.shape, np.float32) < share)).any():
            window, (features, at) = Window.of(filler, trial.evidence(samples)), np.nonzero(wanted)
            fills = [array[wanted] for array in window.fills()]
            yield [features, at + samples.start], [*fills, *window.clues_at(wanted)]
