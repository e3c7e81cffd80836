"""Choose the kind of block for some raw values, and say beforehand what it will take."""

from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import COLUMN_BYTES, Block, as_slice
from ppca_dask.blocks.compressed import Shifted
from ppca_dask.blocks.dense import prepare_dense
from ppca_dask.blocks.genotypes import prepare_genotypes
from ppca_dask.blocks.sparse import prepare_sparse
from ppca_dask.storage.calls import Calls

_SPARSE_ENTRY_BYTES = 12  # a float64 and its index
_CALL_BYTES = 0.25
_WITH_MASK = {False: 1.25, True: 2}  # by whether the values are packed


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
    point near their mean. Any `weights` of the rows are positive.
    """
    if not len(rows):
        raw, columns, origin = np.empty((0, 0), dtype), columns[:0], None
    span = as_slice(rows)
    numbers = range(span.start, span.stop) if isinstance(span, slice) else rows
    if isinstance(raw, Calls):
        return prepare_genotypes(raw, numbers, columns, dtype, weights)
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(raw) or isinstance(raw, Shifted):
            return prepare_sparse(raw, numbers, columns, weights, dtype)
        return prepare_dense(raw, numbers, columns, dtype, origin, weights)


def entry_bytes(dtype: np.dtype, density: float | None, packed: bool = False) -> float:
    """What a block's values take for each entry of the matrix."""
    if density:
        return _SPARSE_ENTRY_BYTES * density
    return _CALL_BYTES if packed else dtype.itemsize


def footprint(
    rows: int, columns: int, dtype: np.dtype, density: float | None, packed: bool
) -> float:
    """What a block of this shape takes, if it has gaps."""
    values = rows * columns * entry_bytes(dtype, density, packed)
    return _WITH_MASK[packed] * values + COLUMN_BYTES * columns
