"""A block held as an array, shifted to near its own mean."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ppca_dask.blocks.block import Block, refuse_infinity
from ppca_dask.blocks.masks import FewGaps, ManyGaps, zero_gaps
from ppca_dask.blocks.rounding import holds_values
from ppca_dask.blocks.slabs import by_columns, column_squares, keep_only, shift_and_sum

_SAMPLED_ROWS = 16


@dataclass(frozen=True)
class DenseBlock(Block):
    values: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return (self.values @ vectors.astype(self.dtype, copy=False).T).T

    def t_times(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.astype(self.dtype, copy=False) @ self.values

    def squares_times(self, vector: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij,j->i", self.values, self.values, vector)

    def _column_squares(self) -> np.ndarray:
        return column_squares(self.values)

    def _column_products(self) -> np.ndarray:
        # NumPy sees that both sides are one array, and uses syrk.
        return self.values.T @ self.values

    def _row_products(self, factor: np.ndarray | None) -> np.ndarray:
        scaled = self.values if factor is None else self.values * factor
        return scaled @ scaled.T

    def rows_of_a(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.values[rows]

    def _zeroed(self, hidden: Any, mask: Any) -> Self:
        values = self.values.copy(order="K")
        mask.clear(values)
        return replace(self, mask=mask, values=values)

    def _value_bytes(self) -> int:
        return self.values.nbytes


def prepare_dense(
    raw: np.ndarray,
    rows: range | np.ndarray,
    columns: np.ndarray,
    dtype: np.dtype,
    origin: np.ndarray | None,
    weights: np.ndarray | None,
) -> DenseBlock:
    sample = _sample(raw)
    recentre = origin is None
    suspect = not np.isfinite(sample).all()
    if suspect:
        kept = ~np.isnan(np.fmax.reduce(raw, axis=0))
        if not kept.all():
            raw, sample, columns = _keep(raw, kept), _keep(sample, kept), columns[kept]
            origin = None if origin is None else origin[kept]
            suspect = not np.isfinite(sample).all()
    if origin is None:
        origin = _centre_of(raw, sample) if suspect else _trimmed_mean(sample)
    refuse_infinity(origin)
    origin = origin.astype(dtype)
    owned = raw.flags.writeable and raw.dtype == dtype and raw.flags.forc
    values = raw if owned else np.empty_like(raw, dtype=dtype)

    mask: FewGaps | ManyGaps = FewGaps(None if len(columns) else np.zeros(len(raw), bool))
    count = np.full(len(columns), float(len(raw) if weights is None else weights.sum()))
    if suspect:
        np.subtract(raw, origin, out=values)
    else:
        sums, total = shift_and_sum(values, raw, origin)
    if suspect or np.isnan(sums).any():
        mask, count = zero_gaps(values, weights)
        sums, total = shift_and_sum(values)
    if dtype == np.float32 and not _float32_will_do(
        values, sums / max(len(raw), 1), total, weights
    ):
        values = values.astype(np.float64)
        sums, total = shift_and_sum(values)
    refuse_infinity(total)

    offset = (sums if weights is None else np.einsum("i,ij->j", weights, values)) / count
    origin = origin.astype(np.float64)
    if recentre and not (mask.complete and weights is None):
        # A zero in a gap must stand for the column's mean, not for a sampled guess at it.
        # Uneven weights, too, can leave that guess far off.
        step = offset.astype(values.dtype)
        values -= step
        mask.clear(values)
        origin, offset = origin + step, offset - step
    if weights is not None:
        values *= np.sqrt(weights)[:, None]
        offset = np.einsum("i,ij->j", np.sqrt(weights), values) / count
    return DenseBlock(rows, columns, mask, weights, origin, count, offset, values)


def _float32_will_do(
    values: np.ndarray, offset: np.ndarray, total: float, weights: np.ndarray | None
) -> bool:
    """A tiny column shows in a sample, or in its mean."""
    sample = _sample(values)
    sizes = np.maximum(np.abs(sample).max(axis=0, initial=0), np.abs(offset))
    squares = np.einsum("ij,ij->i", sample, sample)
    if weights is not None and values.size:
        sizes, squares = sizes * np.sqrt(weights.mean()), squares * _sample(weights)
        total = float(np.vecdot(values, values) @ weights)
    return holds_values(sizes, float(np.median(squares)) * len(values) if sample.size else 0, total)


def _sample(matrix: np.ndarray) -> np.ndarray:
    """Some rows: fewer from a short matrix, of which they would be a large part."""
    return matrix[:: max(1, len(matrix) // _SAMPLED_ROWS, min(4, len(matrix) // 8))]


def _keep(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The kept columns, in the matrix's own memory order."""
    if by_columns(matrix):
        return matrix.T[kept].T
    return matrix.take(np.flatnonzero(kept), axis=1, mode="wrap")  # The quickest mode.


def _trimmed_mean(sample: np.ndarray) -> np.ndarray:
    """Without each column's extremes, so that one wild row does not shift all the others."""
    total = sample.sum(axis=0, dtype=np.float64)
    if len(sample) < 4:
        return total / len(sample)
    return (total - sample.max(axis=0) - sample.min(axis=0)) / (len(sample) - 2)


def _centre_of(raw: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The mean of the sampled rows or, for a column unseen there, any of its values."""
    seen, values = ~np.isnan(sample), sample.astype(np.float32 if sample.itemsize <= 4 else float)
    keep_only(values, seen)
    count = seen.sum(axis=0, dtype=np.uint8)
    centre = values.sum(axis=0, dtype=np.float64) / np.maximum(count, 1)
    if not count.all():
        centre[count == 0] = np.fmax.reduce(_keep(raw, count == 0), axis=0)
    return centre
