"""Sweeps over a dense block, in pieces that stay in cache and keep float32 sums accurate."""

from collections.abc import Iterator

import numpy as np

_SLAB = 2**18
_LONGEST_SUM = 8192
# NumPy's loops are slow on shorter rows. Folding to exactly 4 kB made the shift 3 times slower.
_SHORT_ROW = 500


def by_columns(matrix: np.ndarray) -> bool:
    return abs(matrix.strides[0]) < abs(matrix.strides[1])


def shift_and_sum(
    values: np.ndarray, raw: np.ndarray | None = None, origin: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Column sums and the total of all squares, after writing `raw − origin` to `values`."""
    sums, total = np.zeros(values.shape[1]), 0.0
    ones = np.ones(min(len(values), _LONGEST_SUM), values.dtype)
    foldable = values.flags.c_contiguous and (raw is None or raw.flags.c_contiguous)
    for rows, columns, fold in slabs(values, foldable):
        slab = _folded(values[rows, columns], fold)
        if raw is not None and origin is not None:
            shift = origin[columns] if fold == 1 else np.tile(origin, fold)
            np.subtract(_folded(raw[rows, columns], fold), shift, out=slab)
        sums[columns] += _unfolded(ones[: len(slab)] @ slab, fold)
        lines = slab.T if by_columns(slab) else slab
        total += float(np.vecdot(lines, lines).sum())
    return sums, total


def column_squares(values: np.ndarray) -> np.ndarray:
    squares = np.zeros(values.shape[1])
    for rows, columns, fold in slabs(values, values.flags.c_contiguous):
        slab = _folded(values[rows, columns], fold)
        squares[columns] += _unfolded(np.einsum("ij,ij->j", slab, slab), fold)
    return squares


def keep_observed(guesses: np.ndarray, values: np.ndarray) -> None:
    """Overwrite the guesses with the values that are not NaN, bit for bit and with no branch."""
    for rows, columns, _ in slabs(guesses, False):
        mine, theirs = (
            guesses[rows, columns],
            values[rows, columns].astype(guesses.dtype, copy=False),
        )
        bits, known = (slab.view(f"i{slab.itemsize}") for slab in (mine, theirs))
        bits ^= known
        keep_only(mine, np.isnan(theirs))
        bits ^= known


def keep_only(values: np.ndarray, kept: np.ndarray) -> None:
    """Zero the other entries. Multiplying the bits clears NaN too, and never mispredicts."""
    bits = values.view(f"i{values.itemsize}")
    np.multiply(bits, kept, out=bits)


def slabs(matrix: np.ndarray, foldable: bool) -> Iterator[tuple[slice, slice, int]]:
    """Rows, columns, and how many short rows to treat as one long one."""
    n_rows, width = matrix.shape
    if not matrix.size:
        return
    fold = _SHORT_ROW // width if foldable else 0
    if fold > 1:
        height, even = _SLAB // _SHORT_ROW * fold, n_rows - n_rows % fold
        for top in range(0, even, height):
            yield slice(top, min(top + height, even)), slice(None), fold
        if even < n_rows:
            yield slice(even, None), slice(None), 1
        return
    height = _LONGEST_SUM if by_columns(matrix) else min(1024, max(32, _SLAB // width))
    step = max(1, _SLAB // min(height, n_rows))
    for top in range(0, n_rows, height):
        for left in range(0, width, step):
            yield slice(top, top + height), slice(left, left + step), 1


def _folded(slab: np.ndarray, fold: int) -> np.ndarray:
    return slab if fold == 1 else slab.reshape(-1, fold * slab.shape[1])


def _unfolded(sums: np.ndarray, fold: int) -> np.ndarray:
    return sums if fold == 1 else sums.reshape(fold, -1).sum(axis=0, dtype=np.float64)
