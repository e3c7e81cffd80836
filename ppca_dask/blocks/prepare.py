"""Turn raw values into a Block: shift them, find what is missing, and measure the columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.masks import FewGaps, ManyGaps, Mask

_SLAB = 2**18  # entries that stay in cache between being shifted and being summed
_SAMPLED_ROWS = 16
_FEW_GAPS = 0.03  # below this fraction, a sparse correction beats a dense mask product
_SAFE_SQUARES = (1e-24, 1e24)  # mean squares whose float32 products stay in range


def prepare(
    raw: Any, columns: np.ndarray, dtype: np.dtype, origin: np.ndarray | None = None
) -> Block:
    """Prepare rows × columns of raw values, in which NaN means missing.

    A writeable `raw` is overwritten. Dense values are shifted by `origin`, by default a
    point near their mean; sparse values are not shifted, and so are kept in float64.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(raw):
            return _prepare_sparse(raw, columns)
        return _prepare_dense(raw, columns, dtype, origin)


def _prepare_dense(
    raw: np.ndarray, columns: np.ndarray, dtype: np.dtype, origin: np.ndarray | None
) -> Block:
    sample = raw[:: max(1, len(raw) // _SAMPLED_ROWS)]
    recentre = origin is None
    suspect = not np.isfinite(sample).all()
    if suspect:
        kept = ~np.isnan(np.fmax.reduce(raw, axis=0))
        if not kept.all():
            raw, sample, columns = _keep(raw, kept), _keep(sample, kept), columns[kept]
            origin = None if origin is None else origin[kept]
            suspect = not np.isfinite(sample).all()
    if origin is None:
        origin = _centre_of(raw, sample) if suspect else sample.mean(axis=0, dtype=np.float64)
    _refuse_infinity(origin)
    origin = origin.astype(dtype)
    owned = raw.flags.writeable and raw.dtype == dtype and raw.flags.forc
    values = raw if owned else np.empty_like(raw, dtype=dtype)

    mask: Mask = FewGaps(None if len(columns) else np.zeros(len(raw), bool))
    count = np.full(len(columns), float(len(raw)))
    if suspect:
        np.subtract(raw, origin, out=values)
    else:
        sums, squares = _measure(values, raw, origin)
    if suspect or np.isnan(sums).any():
        mask, count = _zero_gaps(values)
        sums, squares = _measure(values)
    if dtype == np.float32 and not _within_range(sums, squares, count):
        values = values.astype(np.float64)
        sums, squares = _measure(values)
    _refuse_infinity(squares)

    offset = sums / count
    squares = np.maximum(squares - sums * offset, 0)
    origin = origin.astype(np.float64)
    if recentre and not mask.complete:
        # A zero in a gap must stand for the column's mean, not for a sampled guess at it.
        step = offset.astype(values.dtype)
        values -= step
        _zero_again(values, mask)
        origin, offset = origin + step, offset - step
    return Block(values, mask, columns, origin, count, offset, squares)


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
    sums, squares = values.sum(axis=0), values.power(2).sum(axis=0)
    _refuse_infinity(squares)
    offset = sums / count
    centred = squares - sums * offset
    # What is left of a constant column is rounding, which `scale` must not blow up.
    centred[centred <= 1e-13 * squares] = 0
    return Block(values, mask, columns, np.zeros(len(columns)), count, offset, centred)


def _keep(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The kept columns, in the matrix's own memory order."""
    if _by_columns(matrix):
        return matrix.T[kept].T
    return matrix.take(np.flatnonzero(kept), axis=1)


def _by_columns(matrix: np.ndarray) -> bool:
    return abs(matrix.strides[0]) < abs(matrix.strides[1])


def _centre_of(raw: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The mean of the sampled rows or, for a column unseen there, any of its values."""
    seen = ~np.isnan(sample)
    count = seen.sum(axis=0)
    centre = np.where(seen, sample, 0).sum(axis=0, dtype=np.float64) / np.maximum(count, 1)
    if not count.all():
        centre[count == 0] = np.fmax.reduce(_keep(raw, count == 0), axis=0)
    return centre


def _slabs(matrix: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Cache-sized pieces, each short enough for a float32 sum down it to stay accurate."""
    n_rows, width = matrix.shape
    if _by_columns(matrix):
        height = min(n_rows, 8192)
    else:
        height = min(n_rows, 1024, max(64, _SLAB // max(width, 1)))
    step = max(1, _SLAB // max(height, 1))
    for top in range(0, n_rows, max(height, 1)):
        for left in range(0, width, step):
            yield slice(top, top + height), slice(left, left + step)


def _measure(
    values: np.ndarray, raw: np.ndarray | None = None, origin: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Column sums and sums of squares, after writing `raw − origin` to `values` if given."""
    sums, squares = np.zeros((2, values.shape[1]))
    ones = np.ones(min(len(values), 8192), values.dtype)
    for rows, columns in _slabs(values):
        slab = values[rows, columns]
        if raw is not None and origin is not None:
            np.subtract(raw[rows, columns], origin[columns], out=slab)
        sums[columns] += ones[: len(slab)] @ slab
        squares[columns] += np.einsum("ij,ij->j", slab, slab)
    return sums, squares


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
        gaps = _ones_at(missing.T).T if _by_columns(missing) else _ones_at(missing)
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
        # Multiplying the bits clears NaN too, and has no branch to mispredict.
        bits = values.view(f"i{values.itemsize}")
        np.multiply(bits, mask.observed, out=bits)
        return
    if mask.gaps is not None:
        values[mask.gaps.tocoo().coords] = 0
    if mask.live is not None:
        values[~mask.live] = 0


def _within_range(sums: np.ndarray, squares: np.ndarray, count: np.ndarray) -> bool:
    low, high = _SAFE_SQUARES
    constant = (squares == 0) & (sums == 0)
    return bool(np.all(constant | ((squares > low * count) & (squares < high * count))))


def _refuse_infinity(per_column: np.ndarray) -> None:
    if not np.isfinite(per_column).all():
        raise ValueError(
            "The data contains infinity, or values too large to square. "
            "Replace them with NaN to have them treated as missing."
        )
