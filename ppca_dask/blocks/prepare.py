"""Turn raw values into a Block: shift them, find what is missing, and measure the columns."""

from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.masks import FewGaps, ManyGaps, Mask
from ppca_dask.blocks.slabs import by_columns, keep_only, shift_and_sum

_SAMPLED_ROWS = 16
_FEW_GAPS = 0.03  # below this fraction, a sparse correction beats a dense mask product
_WILD = 10  # times the sum of squares that the sampled rows suggest
_SMALLEST_VALUE, _LARGEST_SQUARES = 1e-12, 1e30


def prepare(
    raw: Any,
    rows: np.ndarray,
    columns: np.ndarray,
    dtype: np.dtype,
    origin: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Block:
    """Prepare rows × columns of raw values, in which NaN means missing.

    A writeable `raw` is overwritten. Dense values are shifted by `origin`, by default a
    point near their mean; most sparse columns cannot be, and so are kept in float64.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(raw):
            return _prepare_sparse(raw, columns)
        return _prepare_dense(raw, columns, dtype, origin)


def _prepare_dense(
    raw: np.ndarray, columns: np.ndarray, dtype: np.dtype, origin: np.ndarray | None
) -> Block:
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
    _refuse_infinity(origin)
    origin = origin.astype(dtype)
    owned = raw.flags.writeable and raw.dtype == dtype and raw.flags.forc
    values = raw if owned else np.empty_like(raw, dtype=dtype)

    mask: Mask = FewGaps(None if len(columns) else np.zeros(len(raw), bool))
    count = np.full(len(columns), float(len(raw)))
    if suspect:
        np.subtract(raw, origin, out=values)
    else:
        sums, total = shift_and_sum(values, raw, origin)
    if suspect or np.isnan(sums).any():
        mask, count = _zero_gaps(values)
        sums, total = shift_and_sum(values)
    if dtype == np.float32 and not _within_range(values, sums / count, total):
        values = values.astype(np.float64)
        sums, total = shift_and_sum(values)
    _refuse_infinity(total)

    offset = sums / count
    origin = origin.astype(np.float64)
    if recentre and not mask.complete:
        # A zero in a gap must stand for the column's mean, not for a sampled guess at it.
        step = offset.astype(values.dtype)
        values -= step
        _zero_again(values, mask)
        origin, offset = origin + step, offset - step
    return Block(values, mask, columns, origin, count, offset)


def _prepare_sparse(raw: Any, columns: np.ndarray) -> Block:
    values = (sparse.csc_array if raw.format == "csc" else sparse.csr_array)(raw)
    values = values.astype(np.float64, copy=True)
    values.sum_duplicates()
    n_rows, width = values.shape
    mask, count = FewGaps(), np.full(width, float(n_rows))
    missing = np.isnan(values.data)
    if missing.any():
        gaps = values.copy()
        gaps.data = missing.astype(np.float32)
        gaps.eliminate_zeros()
        values.data[missing] = 0
        count = count - gaps.sum(axis=0, dtype=np.float64)
        kept = count > 0
        values, gaps, columns, count = values[:, kept], gaps[:, kept], columns[kept], count[kept]
        live = gaps.sum(axis=1, dtype=np.float64) < len(columns)
        gaps = sparse.csr_array(gaps * live[:, None])
        gaps.eliminate_zeros()
        mask = FewGaps(None if live.all() else live, gaps if gaps.nnz else None)
    _refuse_infinity(values.data @ values.data)
    origin = _shift_full_columns(values, count)
    return Block(values, mask, columns, origin, count, values.sum(axis=0) / count)


def _shift_full_columns(values: Any, count: np.ndarray) -> np.ndarray:
    """A column with no zeros may sit on a large offset, and shifting it costs no sparsity."""
    values.eliminate_zeros()
    width = values.shape[1]
    lengths = np.diff(values.indptr)
    full = (
        lengths if values.format == "csc" else np.bincount(values.indices, None, width)
    ) == count
    if not full.any():
        return np.zeros(width)
    origin = values.sum(axis=0) / count * full
    values.data -= origin.repeat(lengths) if values.format == "csc" else origin[values.indices]
    return origin


def _keep(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The kept columns, in the matrix's own memory order."""
    if by_columns(matrix):
        return matrix.T[kept].T
    return matrix.take(np.flatnonzero(kept), axis=1)


def _trimmed_mean(sample: np.ndarray) -> np.ndarray:
    """Without each column's extremes, so that one wild row does not shift all the others."""
    total = sample.sum(axis=0, dtype=np.float64)
    if len(sample) < 4:
        return total / len(sample)
    return (total - sample.max(axis=0) - sample.min(axis=0)) / (len(sample) - 2)


def _centre_of(raw: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The mean of the sampled rows or, for a column unseen there, any of its values."""
    seen = ~np.isnan(sample)
    count = seen.sum(axis=0)
    centre = np.where(seen, sample, 0).sum(axis=0, dtype=np.float64) / np.maximum(count, 1)
    if not count.all():
        centre[count == 0] = np.fmax.reduce(_keep(raw, count == 0), axis=0)
    return centre


def _zero_gaps(values: np.ndarray) -> tuple[Mask, np.ndarray]:
    """Set NaN to zero. Return the mask, and the number observed in each column."""
    n_rows, width = values.shape
    missing = np.isnan(values)
    dead = missing.all(axis=1)
    live = ~dead if dead.any() else None
    n_live = n_rows - int(dead.sum())
    n_gaps = np.count_nonzero(missing) - (n_rows - n_live) * width
    mask: Mask
    if n_gaps > _FEW_GAPS * values.size:
        mask = ManyGaps(live, np.logical_not(missing, out=missing))
        count = mask.t_times(np.ones((1, n_rows), np.float32))[0].astype(np.float64)
    elif n_gaps:
        missing[dead] = False
        gaps = _ones_at(missing.T).T if by_columns(missing) else _ones_at(missing)
        mask, count = FewGaps(live, gaps), n_live - gaps.sum(axis=0, dtype=np.float64)
    else:
        mask, count = FewGaps(live), np.full(width, float(n_live))
    _zero_again(values, mask)
    return mask, count


def _ones_at(flags: np.ndarray) -> sparse.csr_array:
    n_rows, width = flags.shape
    where = np.flatnonzero(flags)
    starts = np.searchsorted(where, np.arange(n_rows + 1) * width)
    index = np.int32 if flags.size < 2**31 else np.int64
    ones = np.ones(len(where), np.float32)
    return sparse.csr_array(
        (ones, (where % width).astype(index), starts.astype(index)), shape=flags.shape
    )


def _zero_again(values: np.ndarray, mask: Mask) -> None:
    if isinstance(mask, ManyGaps):
        keep_only(values, mask.observed)
        return
    if mask.gaps is not None:
        values[mask.gaps.tocoo().coords] = 0
    if mask.live is not None:
        values[~mask.live] = 0


def _within_range(values: np.ndarray, offset: np.ndarray, total: float) -> bool:
    """Whether float32 can hold the products. A tiny column shows in a sample, or in its mean."""
    sample = _sample(values)
    size = np.maximum(np.abs(sample).max(axis=0, initial=0), np.abs(offset))
    # A few wild rows would round away everything that is added after them.
    usual = float(np.median(np.einsum("ij,ij->i", sample, sample))) if sample.size else 0
    wild = 0 < _WILD * usual * len(values) < total
    tiny = np.any((size > 0) & (size < _SMALLEST_VALUE))
    return total < _LARGEST_SQUARES and not (wild or tiny)


def _sample(matrix: np.ndarray) -> np.ndarray:
    return matrix[:: max(1, len(matrix) // _SAMPLED_ROWS)]


def _refuse_infinity(witness: np.ndarray | float) -> None:
    if not np.isfinite(witness).all():
        raise ValueError(
            "The data contains infinity, or values too large to square. "
            "Replace them with NaN to have them treated as missing."
        )
