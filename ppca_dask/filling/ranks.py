"""The number of components that best predicts held-out entries."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

import numpy as np

from ppca_dask.filling.holdout import HoldOut
from ppca_dask.filling.validation import predict
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.subspace import reciprocal

_STRIDE = 1.4  # from one rank that is tried to the next
_STANDARD_ERRORS = 2
_ROUNDING = 1e-10  # of the variance: errors this small are alike
_SCORED = 2**14

Errors = Callable[[LatentModel], tuple[np.ndarray, np.ndarray]]
"""A model's error at each held-out entry, and that entry's feature."""


def best_model(
    fit: Callable[[int], LatentModel],
    size: int,
    errors: Errors,
    isotropic: bool,
    units: np.ndarray | None = None,
) -> tuple[LatentModel, LatentModel]:
    """The smallest truncation that is not clearly worse than any other, and the whole model.

    `fit(size)` gives a model without the hold-out, of as many of `size` components as it
    can. Errors are multiplied by `units`: by default, as the model scales its features.
    """
    whole = fit(size)
    if units is None:
        units = whole.factor if isotropic else reciprocal(whole.deviation) * whole.fitted
    floor = _ROUNDING * np.mean((whole.deviation * units) ** 2)
    losses: dict[int, np.ndarray] = {}
    wanted, best = [1], 1
    while wanted:
        if wanted[-1] > whole.q == size:
            whole = fit(size := 2 * size)
        for q in {min(q, whole.q) for q in wanted} - set(losses):
            found, columns = errors(_truncated(whole, q, isotropic))
            losses[q] = np.nan_to_num(found * units[columns]) ** 2
        best = _first_as_good(losses, floor)
        wanted = _worth_trying(sorted(losses), best, whole.q, whole.q == size)
    return _truncated(whole, best, isotropic), whole


def of_hidden(hold_out: HoldOut, memory: float) -> Errors:
    """The errors at the hidden entries."""

    def errors(model: LatentModel) -> tuple[np.ndarray, np.ndarray]:
        found, columns = [], []
        for truth, mean, _ in predict(hold_out, model, memory / 4):
            at = np.nonzero(~np.isnan(truth.values))
            found.append(mean[at] - truth.values[at])
            columns.append(truth.columns[at[1]])
        return np.concatenate(found), np.concatenate(columns)

    return errors


def of_each_left_out(values: np.ndarray) -> Errors:
    """The errors when each entry of nearly complete samples is predicted from all the others.

    That is its residual over one less its leverage, so it takes one solve for all of them.
    """
    gaps = np.isnan(values)
    seen = np.flatnonzero(~gaps.all(axis=0))
    scored = seen[:: ceil(len(values) * len(seen) / _SCORED)]
    known, gappy = ~gaps[:, scored], np.flatnonzero(gaps[:, seen].any(axis=1))
    columns = np.broadcast_to(scored, known.shape)[known]

    def errors(model: LatentModel) -> tuple[np.ndarray, np.ndarray]:
        loadings, centred = model.loadings, values - np.nan_to_num(model.mean)
        weighed = loadings * (reciprocal(model.noise) * model.fitted)
        doubt = np.linalg.inv(np.eye(model.q) + weighed @ loadings.T)
        np.copyto(centred, 0, where=gaps)
        for _ in range(4 if len(gappy) else 0):  # A few gaps are soon filled by iterating.
            rows = centred[gappy]
            centred[gappy] = np.where(gaps[gappy], rows @ weighed.T @ doubt @ loadings, rows)
        residuals = centred[:, scored] - centred @ weighed.T @ doubt @ loadings[:, scored]
        leverage = np.einsum("qd,qd->d", doubt @ weighed[:, scored], loadings[:, scored])
        return (residuals / np.maximum(1 - leverage, _ROUNDING))[known], columns

    return errors


def _first_as_good(losses: dict[int, np.ndarray], floor: float) -> int:
    least = min(losses.values(), key=np.sum)
    excesses = ((q, losses[q] - least) for q in sorted(losses))
    return next(
        q
        for q, excess in excesses
        if excess.mean() <= floor + _STANDARD_ERRORS * excess.std() / np.sqrt(len(excess))
    )


def _worth_trying(tried: list[int], best: int, size: int, may_grow: bool) -> list[int]:
    """Stride on while the best is near the end, then halve the spaces on either side of it."""
    last, at = tried[-1], tried.index(best)
    if last < size and last < _STRIDE * best + 3:
        return [min(ceil(_STRIDE * last), size)]
    between = {(best + other) // 2 for other in tried[max(at - 1, 0) : at + 2]} - set(tried)
    # A larger model is the dearest thing to try, and so the last.
    return sorted(between) or [ceil(_STRIDE * last)] * (may_grow and best > size - 2)


def _truncated(model: LatentModel, q: int, isotropic: bool) -> LatentModel:
    """With q components, and the others' variance in the noise. It serves only to predict."""
    loadings, fitted = model.loadings, model.fitted
    if isotropic:
        common = model.analysed_noise.max()
        dropped = np.maximum(model.eigenvalues[q:] - common, 0).sum() / (fitted.sum() - q or 1)
        noise = model.noise * (1 + dropped / common)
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
