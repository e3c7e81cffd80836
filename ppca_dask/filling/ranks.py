"""The number of components that best predicts held-out entries."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppca_dask.filling.holdout import HoldOut
from ppca_dask.filling.validation import predict
from ppca_dask.maths.model import LatentModel

_GROWTH = 2
_PATIENCE = 3  # ranks in a row that are no better, after which larger ones are not tried
_STANDARD_ERRORS = 2
_ROUNDING = 1e-10  # of the variance: errors this small are alike


def best_model(
    fit: Callable[[int, LatentModel | None], LatentModel],
    size: int,
    hold_out: HoldOut,
    units: np.ndarray | None,
    memory: float,
) -> tuple[LatentModel, LatentModel]:
    """The best truncation of ever larger models, and the largest of them.

    `fit(size, start)` gives a model without the hold-out, of as many of `size` components as it
    can. Errors are multiplied by `units`, which is None for PPCA itself: then by its factors.
    The best is the smallest that is not clearly worse than any other.
    """
    models: list[LatentModel] = []
    losses: list[np.ndarray] = []
    whole = fit(size, None)
    scale = whole.factor if units is None else units
    floor = _ROUNDING * np.mean((whole.deviation * scale) ** 2)
    best, isotropic = 0, units is None
    while len(losses) <= best + _PATIENCE + best // 8:
        if len(losses) == whole.q:
            larger = fit(size := _GROWTH * size, whole) if whole.q == size else whole
            if larger.q <= whole.q:
                break
            whole = larger
        models.append(whole)
        losses.append(_losses(hold_out, _truncated(whole, len(models), isotropic), scale, memory))
        best = _first_as_good(losses, floor)
    return _truncated(models[best], best + 1, isotropic), whole


def _losses(hold_out: HoldOut, model: LatentModel, scale: np.ndarray, memory: float) -> np.ndarray:
    """Each held-out entry's squared error. Many are kept, so they have an eighth of the memory."""
    parts = []
    for truth, mean, _ in predict(hold_out, model, memory / 8):
        errors = (mean - truth.values) * truth.pick(scale)
        parts.append(np.nan_to_num(errors[~np.isnan(truth.values)]) ** 2)
    return np.concatenate(parts)


def _first_as_good(losses: list[np.ndarray], floor: float) -> int:
    least = min(losses, key=np.sum)
    excesses = (loss - least for loss in losses)
    return next(
        index
        for index, excess in enumerate(excesses)
        if excess.mean() <= floor + _STANDARD_ERRORS * excess.std() / np.sqrt(len(excess))
    )


def _truncated(model: LatentModel, q: int, isotropic: bool) -> LatentModel:
    """With q components, and the others' variance in the noise. It serves only to predict."""
    loadings, fitted = model.loadings, model.fitted
    if isotropic:
        dropped = np.sum((loadings[q:] * model.factor) ** 2) / fitted.sum()
        noise = model.noise * (1 + dropped / model.analysed_noise.max())
        return replace(model, loadings=loadings[:q], noise=noise, uncertainty=None)
    # The strongest factors depend on the noise, and the noise on them. Starting from each feature's
    # whole variance keeps a factor that explains just one feature from passing for strong.
    noise = model.noise + np.einsum("qd,qd->d", loadings, loadings)
    for _ in range(3):
        weighed = np.divide(
            loadings, noise, out=np.zeros_like(loadings), where=fitted & (noise > 0)
        )
        turned = np.linalg.eigh(weighed @ loadings.T)[1].T[::-1] @ loadings
        noise = model.noise + np.einsum("qd,qd->d", turned[q:], turned[q:])
    return replace(model, loadings=turned[:q], noise=noise, uncertainty=None)
