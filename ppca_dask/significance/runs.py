"""What a run of consecutive samples contributes to a regression: summarise, join, finish.

A run's sums are one (rows, features...) array, so that they can be a chunk of a Dask array.
"""

from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from ppca_dask.blocks.block import as_slice
from ppca_dask.engine.threads import blas_threads, in_order
from ppca_dask.significance.red_noise import Spacing, echoes, p_values
from ppca_dask.storage.reader import unmasked

# The first rows of the sums. Each feature's y is measured from its first value, so nothing cancels.
_COUNT, _Y, _YY, _STEPS, _ADJACENT, _FIRST, _LAST, _START, _END, _HEAD = range(10)
_SLAB, _TALLEST = 2**17, 2**8


def height(q: int) -> int:
    """After the head come q rows each of `Σ x`, `Σ x²` and `Σ x y`."""
    return _HEAD + 3 * q


def design_of(x: np.ndarray) -> np.ndarray:
    """Each sample's place among those that have scores, or NaN, and its standardised scores."""
    missing = ~np.isfinite(x)
    if (missing != missing[:, :1]).any():
        raise ValueError("Some samples lack only some of their scores. Compute the scores first.")
    design, present = np.full((len(x), 1 + x.shape[1]), np.nan), ~missing[:, 0]
    if present.sum() < 3:
        raise ValueError(f"A regression needs 3 samples, but {present.sum()} have scores.")
    design[present, 0] = np.arange(present.sum())
    design[present, 1:] = (x[present] - x[present].mean(axis=0, dtype=float)) / _deviations(x)
    return design


def _deviations(x: np.ndarray) -> np.ndarray:
    deviations = np.std(x[np.isfinite(x[:, 0])], axis=0, dtype=np.float64)
    return np.where(deviations > 0, deviations, 1)


def echoes_of(design: np.ndarray) -> np.ndarray:
    return echoes(design[~np.isnan(design[:, 0]), 1:])


def summarise(values: Any, design: np.ndarray, threads: int = 1) -> np.ndarray:
    """The sums for (n, features...) values, and their rows of the design."""
    y = values.toarray() if hasattr(values, "toarray") else unmasked(values)
    y = y.reshape(len(y), prod(y.shape[1:]))
    rows = np.flatnonzero(~np.isnan(design[:, 0]))
    sums = np.zeros((height(design.shape[1] - 1), y.shape[1]))
    runs = [as_slice(run) for run in np.split(rows, range(_TALLEST, len(rows), _TALLEST))]
    width = _SLAB // np.clip(len(rows), 1, _TALLEST)

    def add(columns: slice) -> None:
        sums[:, columns] = reduce(join, (_slab(y[run, columns], design[run]) for run in runs))

    starts = range(0, y.shape[1] if len(rows) else 0, width)
    with blas_threads(1):
        list(in_order((partial(add, slice(at, at + width)) for at in starts), threads, threads))
    return sums.reshape(len(sums), *values.shape[1:])


def _slab(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    y, x, (n, d) = values.astype(np.float64), design[:, 1:].T, values.shape
    sums, seen, columns = np.zeros((height(len(x)), d)), np.isfinite(y), np.arange(d)
    if not seen.all() and np.isinf(y).any():
        raise ValueError("The field contains infinity. Replace it with NaN to have it left out.")
    powers, moments = np.vstack([x, x**2]), slice(_HEAD, _HEAD + 2 * len(x))
    if unbroken := (seen == seen[0]).all():
        start, end = np.zeros(d, int), np.full(d, n - 1)
        sums[_COUNT], sums[_ADJACENT] = n * seen[0], n - 1
        sums[moments] = powers.sum(axis=1)[:, None]
    else:
        start, end = seen.argmax(axis=0), n - 1 - seen[::-1].argmax(axis=0)
        sums[_COUNT], sums[_ADJACENT] = seen.sum(axis=0), np.sum(seen[1:] & seen[:-1], axis=0)
        sums[moments] = powers @ seen
    sums[_FIRST], sums[_LAST] = y[start, columns], y[end, columns]
    sums[_START], sums[_END] = design[start, 0], design[end, 0]
    held = y = np.subtract(y, sums[_FIRST], out=y)
    if not unbroken:
        y = np.where(seen, y, 0)
        latest = np.maximum.accumulate(seen * np.arange(n, dtype=np.int16)[:, None], axis=0)
        held = np.take_along_axis(y, latest, axis=0)
    steps = np.diff(held, axis=0)
    sums[[_Y, _YY, _STEPS]] = y.sum(axis=0), *(np.einsum("ij,ij->j", v, v) for v in (y, steps))
    sums[moments.stop :] = x @ y
    sums[:, sums[_COUNT] == 0] = 0
    return sums


def join(early: np.ndarray, late: np.ndarray) -> np.ndarray:
    """The sums of one run followed by another."""
    q, both = (len(early) - _HEAD) // 3, (early[_COUNT] > 0) & (late[_COUNT] > 0)
    shift, sums = both * (late[_FIRST] - early[_FIRST]), early + late
    sums[_Y] += shift * late[_COUNT]
    sums[_YY] += shift * (2 * late[_Y] + shift * late[_COUNT])
    sums[-q:] += shift * late[_HEAD : _HEAD + q]
    sums[_STEPS] += both * (late[_FIRST] - early[_LAST]) ** 2
    sums[_ADJACENT] += both & (late[_START] == early[_END] + 1)
    for rows, run in (([_FIRST, _START], early), ([_LAST, _END], late)):
        sums[rows] = np.where(both, run[rows], sums[rows])
    return sums


def finish(sums: np.ndarray, scores: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Slope, correlation and p-value, (3, q, features...). `table` has the scores' echoes."""
    shape, sums = sums.shape[1:], sums.reshape(len(sums), -1)
    x, xx, xy = np.split(sums[_HEAD:], 3)
    n = np.where(sums[_COUNT] > 2, sums[_COUNT], np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        spread, yy, xy = xx - x**2 / n, sums[_YY] - sums[_Y] ** 2 / n, xy - x * sums[_Y] / n
        spread = np.where(spread > 1e-12 * xx, spread, np.nan)
        correlation = np.clip(xy / np.sqrt(spread * yy), -1, 1)
        spacing = Spacing.of(n, sums[_ADJACENT], sums[_END] - sums[_START])
        p = p_values(correlation, n, sums[_STEPS] / yy, spacing, table)
    slope = xy / spread / _deviations(scores)[:, None]
    return np.stack([slope, correlation, p]).reshape(3, len(slope), *shape)
