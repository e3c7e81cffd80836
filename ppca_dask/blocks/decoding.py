"""Sums and products over packed calls, which are decoded a piece at a time, in cache.

Thin matrices hold one vector per row. `meanings` gives a number for each of the four codes, or
is an array that gives each variant the dosage which its missing calls stand for.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ppca_dask.storage.calls import DOSAGES, Calls, byte_table

COUNTED, SQUARED, OBSERVED = (2, 0, 1, 0), (4, 0, 1, 0), (1, 0, 1, 1)

Meanings = tuple[float, ...] | np.ndarray

_WIDEST, _TALLEST = 256, 1280
# OpenBLAS multiplies matrices of up to a million terms where they lie, and copies larger ones.
_ROW_BATCH, _COLUMN_BATCH, _IN_PLACE = 32, 8, 10**6
_LOW_BITS = np.uint64(0x5555555555555555)


def times(calls: Calls, meanings: Meanings, vectors: np.ndarray) -> np.ndarray:
    """(k, variants) to (k, samples), in the vectors' type."""
    product = np.zeros((4 * calls.bits.shape[1], len(vectors)), vectors.dtype)
    across = _aligned(vectors.T.shape, vectors.dtype)
    across[:] = vectors.T
    for rows, columns, piece in pieces(calls, meanings, vectors.dtype):
        product[rows] += _product(piece.T, across[columns], _ROW_BATCH)
    return product[: calls.n_rows].T


def t_times(calls: Calls, meanings: Meanings, vectors: np.ndarray) -> np.ndarray:
    """(k, samples) to (k, variants)."""
    product = np.zeros((len(calls.bits), len(vectors)), vectors.dtype)
    across = _aligned((4 * calls.bits.shape[1], len(vectors)), vectors.dtype)
    across[: calls.n_rows], across[calls.n_rows :] = vectors.T, 0
    for rows, columns, piece in pieces(calls, meanings, vectors.dtype):
        product[columns] += _product(piece, across[rows], _COLUMN_BATCH)
    return product.T


def _product(piece: np.ndarray, thin: np.ndarray, height: int) -> np.ndarray:
    if len(piece) % height or height * thin.size > _IN_PLACE:
        return piece @ thin
    return (piece.reshape(-1, height, len(thin)) @ thin).reshape(len(piece), -1)


def pieces(
    calls: Calls, meanings: Meanings, dtype: np.dtype
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Rows, columns, and their (variants, samples) with any padding, in the memory of the last."""
    fills = meanings.astype(dtype)[:, None] if isinstance(meanings, np.ndarray) else None
    table = byte_table(meanings if isinstance(meanings, tuple) else DOSAGES, dtype)
    room, spare = _aligned((2, _WIDEST * _TALLEST), dtype)
    padded = 4 * calls.bits.shape[1]
    step = _WIDEST * max(1, _TALLEST // padded)
    for left, top in itertools.product(range(0, len(calls.bits), step), range(0, padded, _TALLEST)):
        bits = calls.bits[left : left + step, top // 4 : (top + _TALLEST) // 4]
        # The default mode would go through a copy.
        piece = table.take(bits, 0, room[: 4 * bits.size].reshape(*bits.shape, 4), "wrap")
        piece, columns = piece.reshape(len(bits), -1), slice(left, left + step)
        if fills is not None:
            # Both pass over NaN, so together they replace just that, and with no branch.
            lower = np.fmin(piece, fills[columns], out=spare[: piece.size].reshape(piece.shape))
            np.fmax(lower, piece, out=piece)
        yield slice(top, top + _TALLEST), columns, piece


def _aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Empty, and starting on a cache line, so that BLAS's loads do not straddle two."""
    size = shape[0] * shape[1] * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def code_counts(calls: Calls) -> tuple[np.ndarray, np.ndarray]:
    """How often each variant has each code, (4, variants); and which samples have any call."""
    counts = np.empty((4, len(calls.bits)), np.int64)
    absent = np.full(calls.bits.shape[1] // 8, _LOW_BITS)
    for part in calls.slabs():
        words = calls.bits[part].view("<u8")
        missing = _missing(words)
        absent &= np.bitwise_and.reduce(missing)
        for row, flags in enumerate((missing, words & _LOW_BITS, words), 1):
            counts[row, part] = np.bitwise_count(flags).sum(axis=1, dtype=np.uint32)
    missing, low, set_bits = counts[1:]
    both = low - missing
    high = set_bits - low - both
    missing = missing - (4 * calls.bits.shape[1] - calls.n_rows)
    live = np.unpackbits(absent.view(np.uint8), bitorder="little")[: 2 * calls.n_rows : 2] == 0
    return np.stack([calls.n_rows - missing - high - both, missing, high, both]), live


def gaps_of(calls: Calls, live: np.ndarray, counts: np.ndarray) -> sparse.csc_array:
    """Ones at the missing calls of the live samples, of which each variant has so many."""
    length = calls.bits.shape[1]
    wanted = np.zeros(8 * length, bool)
    wanted[: 2 * len(live) : 2] = live
    wanted = np.packbits(wanted, bitorder="little").view("<u8")
    starts = np.append(0, counts.cumsum()).astype(np.int32 if counts.sum() < 2**31 else np.int64)
    rows, done = np.empty(starts[-1], starts.dtype), 0
    for part in calls.slabs():
        flags = _missing(calls.bits[part].view("<u8"), wanted).view(np.uint8).ravel()
        where = np.flatnonzero(flags != 0)
        within = np.flatnonzero(byte_table((0, 1, 0, 0), np.dtype(bool)).take(flags[where], 0))
        found = (where.astype(np.uint32) % length * 4)[within >> 2] + (within & 3)
        rows[done : done + len(found)] = found
        done += len(found)
    return sparse.csc_array((np.ones(done, np.float32), rows, starts), calls.shape)


def _missing(words: np.ndarray, among: np.ndarray | np.uint64 = _LOW_BITS) -> np.ndarray:
    """The low bit of each missing call."""
    flags = words >> 1
    np.invert(flags, out=flags)
    flags &= words
    flags &= among
    return flags
