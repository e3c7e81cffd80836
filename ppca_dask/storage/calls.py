"""Genotype calls at two bits each, coded and laid out as in PLINK's .bed files."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

MISSING = 0b01
DOSAGES = (2.0, np.nan, 1.0, 0.0)
"""What each code stands for."""

_LOW_BITS = 0x55  # of a byte's four codes; and so also four missing calls
_SLAB_BYTES = 2**18
_TOGETHER = 320  # variants; a power of two would crowd the cache's sets


@dataclass(frozen=True)
class Calls:
    """A matrix of dosages, samples × variants, that can be indexed along each axis in turn."""

    bits: np.ndarray
    """(variants, bytes), the first sample lowest, filled up to whole words with missing calls."""
    n_rows: int

    dtype = np.dtype(np.float32)
    ndim = 2

    @classmethod
    def missing(cls, n_rows: int, width: int) -> "Calls":
        return cls(np.full((width, -(-n_rows // 32) * 8), _LOW_BITS, np.uint8), n_rows)

    @classmethod
    def of_codes(cls, codes: np.ndarray) -> "Calls":
        """From one byte for each call, (variants, samples)."""
        calls = cls.missing(*codes.shape[::-1])
        for part in calls.slabs():
            bits = calls.bits[part]
            wide = np.full((len(bits), 4 * bits.shape[1]), MISSING, np.uint8)
            wide[:, : calls.n_rows] = codes[part]
            # The product gathers each word's four codes in its top byte.
            words = wide.view("<u4")
            words *= 0x01041040
            np.right_shift(words, 24, out=bits, casting="unsafe")
        return calls

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.bits)

    @property
    def size(self) -> int:
        return self.n_rows * len(self.bits)

    def __len__(self) -> int:
        return self.n_rows

    def slabs(self) -> Iterator[slice]:
        """Runs of variants whose bits stay in cache."""
        step = max(1, _SLAB_BYTES // max(self.bits.shape[1], 1))
        return (slice(left, left + step) for left in range(0, len(self.bits), step))

    def decoded(self, meanings: tuple[Any, ...], dtype: Any) -> np.ndarray:
        """With each code replaced by its meaning. It lies in memory variant by variant."""
        out = np.empty((len(self.bits), self.n_rows), dtype)
        table = byte_table(meanings, np.dtype(dtype))
        for part in self.slabs():
            values = table.take(self.bits[part], axis=0)
            out[part] = values.reshape(len(values), 4 * values.shape[1])[:, : self.n_rows]
        return out.T

    def toarray(self) -> np.ndarray:
        return self.decoded(DOSAGES, self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.decoded(DOSAGES, dtype or self.dtype)

    def __getitem__(self, key: Any) -> "Calls":
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        calls = Calls(self.bits[columns], self.n_rows)
        if not isinstance(rows, slice):
            return calls._taken(np.arange(self.n_rows)[rows])
        run = rows.indices(self.n_rows)
        return calls if run == (0, self.n_rows, 1) else calls._taken(np.arange(*run))

    def _taken(self, rows: np.ndarray) -> "Calls":
        """These rows, of which any that is −1 has only missing calls."""
        out, size = Calls.missing(len(rows), len(self.bits)), -(-len(rows) // 4)
        if not size:
            return out
        if rows[0] % 4 == 0 and (np.diff(rows) == 1).all():
            out.fill(slice(None), self.bits[:, rows[0] // 4 :])
            return out
        rows = np.pad(rows, (0, -len(rows) % 4), constant_values=-1).reshape(size, 4).T
        places, shifts = rows // 4, (rows % 4 * 2).astype(np.uint8)[..., None]
        for left in range(0, len(self.bits), _TOGETHER):
            # With the variants innermost, one index moves many calls.
            lines = self.bits[left : left + _TOGETHER].T
            lines = lines.copy() if rows.size > len(lines) else lines
            packed = np.zeros((size, lines.shape[1]), np.uint8)
            for nth in range(4):
                codes = lines[places[nth]]
                codes >>= shifts[nth]
                codes &= 0b11
                codes[rows[nth] < 0] = MISSING
                codes *= 4**nth
                packed |= codes
            out.bits[left : left + _TOGETHER, :size] = packed.T
        return out

    def fill(self, columns: slice, packed: np.ndarray) -> None:
        """Copy in these variants' bytes, whatever they hold beyond the last row."""
        size, kept = -(-self.n_rows // 4), 0xFF >> 2 * (-self.n_rows % 4)
        self.bits[columns, :size] = packed[:, :size]
        last = self.bits[columns, size - 1 : size]
        last[...] = last & kept | _LOW_BITS & ~kept

    def put(self, rows: np.ndarray, columns: slice | np.ndarray, calls: "Calls") -> None:
        """Write calls where there are only missing ones so far."""
        first = int(rows.min()) // 32
        sources = np.full(rows.max() + 1 - 32 * first, -1)
        sources[rows - 32 * first] = np.arange(len(rows))
        bits = calls._taken(sources).bits
        bits ^= _LOW_BITS
        self.bits[columns, 8 * first : 8 * first + bits.shape[1]] ^= bits

    def without(self, rows: np.ndarray, columns: np.ndarray) -> "Calls":
        """A copy in which the calls at these pairs of places are missing."""
        bits, shifts = self.bits.copy(), (rows % 4 * 2).astype(np.uint8)
        np.bitwise_and.at(bits, (columns, rows // 4), ~(0b11 << shifts))
        np.bitwise_or.at(bits, (columns, rows // 4), MISSING << shifts)
        return Calls(bits, self.n_rows)

    def swap(self, columns: np.ndarray) -> None:
        """Count the other allele of these variants."""
        bits = self.bits[columns]
        self.bits[columns] = bits ^ (~(bits ^ bits >> 1) & _LOW_BITS) * 3


def codes_of(counts: np.ndarray) -> np.ndarray:
    """From counts of 0, 1 and 2 in one byte each. Any other stands for a missing call."""
    counts = counts.view(np.uint8)
    return (0b11 - counts - (counts == 2)) * (counts <= 2) + (counts > 2)


@cache
def byte_table(meanings: tuple[Any, ...], dtype: np.dtype) -> np.ndarray:
    """The meanings of each byte's four codes."""
    return np.array(meanings, dtype)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 0b11]
