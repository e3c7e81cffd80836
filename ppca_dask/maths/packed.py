"""Many small symmetric matrices at once, with the batch axis last so that NumPy vectorises.

A packed matrix holds its lower triangle, row by row: (q (q + 1) / 2, batch).
"""

from collections.abc import Iterator
from functools import cache
from math import isqrt
from typing import NamedTuple

import numpy as np
import scipy

WORK_BYTES = 2**24
"""What the temporaries of one of the `batches` come to."""

_LAPACK_FROM, _FEW = 28, 16  # matrices of this order, or so few, are quicker with LAPACK


def size(q: int) -> int:
    return q * (q + 1) // 2


@cache
def _triangle(q: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = np.tril_indices(q)
    position = np.empty((q, q), np.intp)
    position[rows, columns] = position[columns, rows] = np.arange(len(rows))
    return rows, columns, position


def _order(packed: np.ndarray) -> int:
    return isqrt(2 * len(packed))


def pack(matrices: np.ndarray) -> np.ndarray:
    rows, columns, _ = _triangle(len(matrices))
    return matrices[rows, columns]


def unpack(packed: np.ndarray) -> np.ndarray:
    return packed[_triangle(_order(packed))[2]]


def outer(vectors: np.ndarray) -> np.ndarray:
    """Packed `v vᵀ` for each column v."""
    packed = np.empty((size(len(vectors)), *vectors.shape[1:]), vectors.dtype)
    for row, entries in enumerate(vectors):
        np.multiply(vectors[: row + 1], entries, out=packed[size(row) : size(row + 1)])
    return packed


def doubled(packed: np.ndarray) -> np.ndarray:
    """Off-diagonal entries doubled, so that `doubled(A) · B` is `tr(A B)`."""
    rows, columns, _ = _triangle(_order(packed))
    return (packed.T * np.where(rows == columns, 1, 2).astype(packed.dtype)).T


def times(packed: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`A v` for each matrix and column; one matrix may serve every column."""
    if packed.shape[1] == 1:
        return unpack(packed[:, 0]) @ vectors
    product = np.empty(vectors.shape)
    for row, positions in enumerate(_triangle(len(vectors))[2]):
        np.einsum("kb,kb->b", packed[positions], vectors, out=product[row])
    return product


def batches(length: int, q: int) -> Iterator[slice]:
    """Runs of a batch that stay in cache while they are factorised."""
    step = max(128, WORK_BYTES // (64 * q * q))
    return (slice(start, start + step) for start in range(0, length, step))


class Solution(NamedTuple):
    vectors: np.ndarray
    inverse: np.ndarray
    """Packed; empty unless asked for."""
    log_det: np.ndarray


def solve(packed: np.ndarray, vectors: np.ndarray, invert: bool = False) -> Solution:
    """`A⁻¹ v` and `ln det A` for positive definite A; one matrix may serve every column."""
    q, length = len(vectors), packed.shape[1]
    if (q >= _LAPACK_FROM or length <= _FEW) and (found := _by_lapack(packed, vectors, invert)):
        return found
    solution, log_det = np.empty(vectors.shape), np.empty(length)
    inverse = np.empty((size(q) if invert else 0, length))
    for batch in batches(length, q):
        root, log_det[batch] = _inverse_root(packed[:, batch], q)
        # Through the factor, not the inverse, which loses the small directions.
        if length == 1:
            solution = (vectors.T @ root[..., 0].T @ root[..., 0]).T
        else:
            half = np.einsum("ijb,jb->ib", root, vectors[:, batch])
            np.einsum("ijb,ib->jb", root, half, out=solution[:, batch])
        for row in range(q if invert else 0):
            out = inverse[size(row) : size(row + 1), batch]
            np.einsum("kb,kjb->jb", root[row:, row], root[row:, : row + 1], out=out)
    return Solution(solution, inverse, log_det)


def _by_lapack(packed: np.ndarray, vectors: np.ndarray, invert: bool) -> Solution | None:
    """With the batch axis first. None if rounding has wiped out a pivot."""
    q, length = len(vectors), packed.shape[1]
    solution, log_det = np.empty(vectors.shape), np.empty(length)
    inverse = np.empty((length, size(q) if invert else 0))
    (rows, columns, position), step = _triangle(q), max(_FEW, WORK_BYTES // (64 * q * q))
    for batch in (slice(start, start + step) for start in range(0, length, step)):
        entries = np.ascontiguousarray(packed[:, batch].T, np.float64)
        try:
            root = np.linalg.cholesky(entries.take(position, axis=1))
        except np.linalg.LinAlgError:
            return None
        log_det[batch] = 2 * np.log(root.diagonal(0, 1, 2)).sum(axis=1)
        if length > 1 and not invert:
            for at, factor in enumerate(root, batch.start):
                solution[:, at] = scipy.linalg.lapack.dpotrs(factor.T, vectors[:, at])[0]
            continue
        _invert_lower(root)
        if length == 1:
            solution = root[0].T @ (root[0] @ vectors)
        else:
            solution[:, batch] = (root.mT @ (root @ vectors.T[batch, :, None]))[..., 0].T
        if invert:
            inverse[batch] = (root.mT @ root).reshape(len(root), -1).take(rows * q + columns, 1)
    return Solution(solution, inverse.T, log_det)


def _invert_lower(factors: np.ndarray) -> None:
    """In place, by halves: products release the GIL, which SciPy's `dtrtri` holds."""
    half = factors.shape[1] // 2
    if half < 3 or factors.size <= 2**10:
        factors[:] = np.linalg.inv(factors.mT).mT  # An upper triangle is never pivoted.
        return
    first, last = factors[:, :half, :half], factors[:, half:, half:]
    _invert_lower(first)
    _invert_lower(last)
    factors[:, half:, :half] = last @ -(factors[:, half:, :half] @ first)


def _inverse_root(packed: np.ndarray, q: int) -> tuple[np.ndarray, np.ndarray]:
    """`L⁻¹` for `A = L Lᵀ`, and `ln det A`."""
    work = unpack(packed).astype(np.float64, copy=False)
    root = np.zeros_like(work)
    log_det = np.zeros(packed.shape[1])
    for j in range(q):
        # A pivot that rounding has wiped out is held at rounding level.
        least = 1e-15 * work[j, j] + 1e-300
        column = work[j:, j]
        column -= np.einsum("ikb,kb->ib", work[j:, :j], work[j, :j])
        pivot = np.maximum(column[0], least)
        log_det += np.log(pivot)
        root[j, j] = pivot**-0.5
        column *= root[j, j]
        np.einsum("kb,kjb->jb", work[j, :j], root[:j, :j], out=root[j, :j])
        root[j, :j] *= -root[j, j]
    return root, log_det
