"""Count alternate alleles in stored genotype calls, or add up their stored dosages."""

from functools import cache
from math import prod

import numpy as np

from ppca_dask.storage.chunk_grid import whole
from ppca_dask.storage.reader import Box, Chunks, Reader

_MISSING = -1
# A missing float is a NaN with 1 in these bits. Padding has 2, or is any other NaN.
_NAN_PAYLOAD = 0x3FFFFF
# Each slice stays in the processor's cache through all the steps.
_SLICE_CALLS = 2**17


class DosageReader(Reader):
    """Dosages (samples, variants) from allele indices (variants, samples, ploidy)."""

    def __init__(self, calls: Reader) -> None:
        self._calls = calls
        variants, samples, self.ploidy = calls.shape
        self.shape = (samples, variants)
        self.dtype = np.dtype(np.float32)

    @property
    def chunks(self) -> Chunks:  # type: ignore[override]
        return self._calls.chunks[1::-1]

    def read(self, box: Box) -> np.ndarray:
        samples, variants = box
        stored = self._calls.read((variants, samples, slice(0, self.ploidy)))
        # Variants-major like the store: products take a transposed view at no cost.
        out = np.empty(stored.shape[:2], self.dtype)
        calls, dosages = stored.reshape(-1, self.ploidy), out.reshape(-1)
        count = _count_diploid if self.ploidy == 2 and calls.dtype == np.int8 else _count
        for start in range(0, out.size, _SLICE_CALLS):
            part = slice(start, start + _SLICE_CALLS)
            count(calls[part], dosages[part])
        return out.T


class ImputedReader(Reader):
    """Dosages (samples, variants) from those of (variants, samples), or of each alternate."""

    def __init__(self, stored: Reader) -> None:
        self._stored = stored
        self.shape = stored.shape[1::-1]
        self.dtype = np.dtype(np.float32)

    @property
    def chunks(self) -> Chunks:  # type: ignore[override]
        return self._stored.chunks[1::-1]

    @property
    def chunk_entries(self) -> int:
        return prod(map(max, self.chunks)) * prod(self._stored.shape[2:])

    def read(self, box: Box) -> np.ndarray:
        stored = self._stored.read((*box[::-1], *whole(self._stored.shape[2:])))
        with np.errstate(invalid="ignore"):  # VCF Zarr's NaNs are of the signalling kind.
            layers = np.moveaxis(np.atleast_3d(stored.astype(np.float32, copy=False)), 2, 0)
            out = np.where(layers[0] >= 0, layers[0], np.nan)
            for layer in layers[1:]:
                np.add(out, layer, out=out, where=layer > 0)
                coded = np.isnan(layer) & (layer.view(np.uint32) & _NAN_PAYLOAD == 1)
                out[coded | (layer == _MISSING)] = np.nan
        return out.T


def _count(calls: np.ndarray, out: np.ndarray) -> None:
    """Alleles above 0, scaled up to the full ploidy; NaN if any is missing or none is called."""
    alleles = list(calls.T)
    alternate = sum((allele > 0).astype(np.float32) for allele in alleles)
    called = sum((allele >= 0).astype(np.float32) for allele in alleles)
    is_missing = np.any([allele == _MISSING for allele in alleles], axis=0) | (called == 0)
    np.divide(alternate * len(alleles), called, out=out, where=~is_missing)
    out[is_missing] = np.nan


def _count_diploid(calls: np.ndarray, out: np.ndarray) -> None:
    """`_count` with each call as one 16-bit word, so that every step is vectorised."""
    # Multiplying by 0x0101 adds the two bytes into the upper one.
    counts = (calls > 0).view(np.uint16).reshape(-1)
    counts *= 0x0101
    counts >>= 8
    out[...] = counts
    if calls.min() < 0:
        words = calls.view(np.uint16).reshape(-1)
        unusual = np.flatnonzero(words & 0x8080 != 0)
        out[unusual] = _diploid_table()[words[unusual]]


@cache
def _diploid_table() -> np.ndarray:
    table = np.empty(2**16, np.float32)
    _count(np.arange(2**16, dtype=np.uint16).view(np.int8).reshape(-1, 2), table)
    return table
