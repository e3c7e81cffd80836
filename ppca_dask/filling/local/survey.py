"""Settings for a model that was fitted with no hold-out: by hiding some of the data to fill."""

from dataclasses import replace

import numpy as np

from ppca_dask.filling.holdout import GOLDEN, HoldOut
from ppca_dask.filling.local.evidence import Evidence
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.settings import Settings
from ppca_dask.filling.local.tuning import Surroundings, tune
from ppca_dask.maths.model import LatentModel

_ENOUGH, _FEWEST = 1 / 8, 500  # entries to hide: as a share, and in number
_TURNS, _PARTS = 16, 3


def surveyed(
    rows: np.ndarray,
    values: np.ndarray,
    model: LatentModel,
    around: Surroundings,
    length: int,
    own: bool,
) -> Settings | None:
    """From some samples, in the model's order of features. They may be its `own` training data."""
    hidden = _to_hide(values, model.mean)
    model = _forgetting(model, around, values, hidden) if own else model
    tuned = tune(HoldOut(rows, values, hidden), model, around, length)
    return tuned.settings if tuned else None


def _to_hide(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """In a third of each sample: others' gaps, moved along, or else some scattered entries."""
    (n, d), seen = values.shape, ~np.isnan(values + mean)
    # What so few samples never saw is likelier under a cloud than on land.
    gaps = ~seen & seen.any(axis=1, keepdims=True) & (np.isfinite(mean) | (n <= _PARTS))
    moved = np.zeros_like(gaps)
    for turn in range(1, _TURNS):
        if moved.mean() < _ENOUGH:
            moved |= np.roll(gaps, (turn * n // 2, int(turn * GOLDEN * d)), axis=(0, 1))
    if np.count_nonzero(moved) < _FEWEST and moved.mean() < _ENOUGH:
        moved |= np.random.default_rng(0).random(gaps.shape, np.float32) < _ENOUGH
    parts = min(n, _PARTS)
    return moved & seen & (np.arange(n)[:, None] % parts == np.arange(d) * parts // d)


def _forgetting(
    model: LatentModel, around: Surroundings, values: np.ndarray, hidden: np.ndarray
) -> LatentModel:
    """Without what the hidden entries gave to the means and loadings.

    A model of few samples all but remembers each, and would seem to fill them perfectly.
    """
    features = Features.of(model, around.places)
    standardised = features.standardised(values, features.numbers)
    scores = Evidence.of(standardised, np.zeros(len(values)), features).scores
    count = model.n_samples * np.mean(~np.isnan(values), axis=0)
    left, lost = count - hidden.sum(axis=0), np.where(hidden, values - model.mean, 0)
    shift = lost.sum(axis=0) / left.clip(0.5)
    loadings = model.loadings - scores.T @ (lost + hidden * shift) / count.clip(1)
    shift[hidden.any(axis=0) & (left < 0.5)] = np.nan  # Never seen, then.
    return replace(model, mean=model.mean - shift, loadings=loadings)
