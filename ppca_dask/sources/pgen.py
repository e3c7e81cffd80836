"""The calls or dosages of a PLINK 2 .pgen file, which pgenlib decodes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ppca_dask.sources.bed import ByVariants
from ppca_dask.storage.calls import Calls, codes_of
from ppca_dask.storage.chunk_grid import box_shape
from ppca_dask.storage.locations import Location
from ppca_dask.storage.reader import Box

_REF = 0  # Counting it, and not the first alternate, makes all the alternates count alike.
_ONLY_CALLS, _VARIABLE_WIDTH = 0x02, 0x10
_BLOCK = 2**16  # variants in a block of the header
_DOSAGE_BITS = 0x60  # of a record's type


class PgenReader(ByVariants):
    """Counts the alleles other than REF."""

    def __init__(
        self, file: Location, shape: tuple[int, int], tables: str, alternates: np.ndarray
    ) -> None:
        self.file, self.shape = file, shape
        if not file.is_local:
            raise ValueError(f"{file.name} is a .pgen, which must be a local file. Download it.")
        # Every task carries its reader, so only the unusual variants are listed.
        self._several = np.flatnonzero(alternates > 1)
        self._alleles = alternates[self._several] + 1
        held = tuple(np.fromfile(file.path, "<u4", 2, offset=3)[::-1].tolist())
        if len(held) == 2 and held != shape:
            raise ValueError(
                f"{file.name} holds {held[0]:,} samples and {held[1]:,} variants, but {tables} "
                f"list {shape[0]:,} and {shape[1]:,}. The three files are not of one set."
            )
        self.packed = False
        self.read((slice(0, shape[0]), slice(shape[1] - 1, shape[1])))  # Fails if it is cut short.
        self.packed = not _has_dosages(file.path, shape[1])

    def read(self, box: Box) -> np.ndarray:
        if self.packed:
            return super().read(box)
        out = np.empty(box_shape(box)[::-1], self.dtype)
        with self._opened(box[0]) as pgen:
            pgen.read_dosages_range(box[1].start, box[1].stop, out, _REF)
        out[out < 0] = np.nan
        return np.subtract(2, out, out=out).T

    def read_calls(self, box: Box) -> Calls:
        calls = Calls.missing(*box_shape(box))
        with self._opened(box[0]) as pgen:
            for part in calls.slabs():
                taken = range(box[1].start, box[1].stop)[part]
                counts = np.empty((len(taken), calls.n_rows), np.int8)
                pgen.read_range(taken.start, taken.stop, counts, _REF)
                calls.bits[part] = Calls.of_codes(codes_of(2 - counts)).bits
        return calls

    @contextmanager
    def _opened(self, rows: slice) -> Iterator[Any]:
        try:
            import pgenlib
        except ImportError:
            raise ImportError(
                f"Reading {self.file.name} needs pgenlib: run `pip install 'ppca-dask[plink]'`."
            ) from None
        offsets = None
        if len(self._several):
            alleles = np.full(self.shape[1], 2)
            alleles[self._several] = self._alleles
            offsets = np.append(0, alleles.cumsum()).astype(np.uintp)
        subset = np.arange(rows.start, rows.stop, dtype=np.uint32)
        try:
            path = os.fsencode(self.file.path)
            with pgenlib.PgenReader(path, sample_subset=subset, allele_idx_offsets=offsets) as pgen:
                yield pgen
        except RuntimeError as error:
            raise ValueError(
                f"Cannot read {self.file.name}: {str(error).strip()} It may be cut short or "
                "damaged: copy it again, or check it with `plink2 --validate`."
            ) from None


def _has_dosages(path: str, count: int) -> bool:
    """From the types of the records, which pgenlib does not tell."""
    with open(path, "rb") as file:
        head = file.read(12)
        mode, layout = head[2], head[11]
        if mode != _VARIABLE_WIDTH:
            return mode != _ONLY_CALLS
        if not 4 <= layout & 0xF < 8:  # Shorter types have no room for those bits.
            return False
        file.seek(8 * -(-count // _BLOCK), os.SEEK_CUR)
        for first in range(0, count, _BLOCK):
            size = min(_BLOCK, count - first)
            if (np.frombuffer(file.read(size), np.uint8) & _DOSAGE_BITS).any():
                return True
            # Then come the records' lengths, any counts of alleles, and any flags.
            per_variant = 1 + (layout & 3) + (layout >> 4 & 3)
            file.seek(size * per_variant + -(-size // 8) * (layout >> 6 == 3), os.SEEK_CUR)
    return False
