"""Count alternate alleles in stored genotype calls, or add up their stored dosages."""

from collections.abc import Callable
from math import prod

import numpy as np

from ppca_dask.storage.calls import Calls, codes_of
from ppca_dask.storage.chunk_grid import box_shape, chunks_in, grow_chunk, offset, overlap, whole
from ppca_dask.storage.reader import Box, Chunks, Reader

_MISSING = -1
# A missing float is a NaN with 1 in these bits. Padding has 2, or is any other NaN.
_NAN_PAYLOAD = 0x3FFFFF
# Each slice stays in the processor's cache through all the steps.
_SLICE_CALLS = 2**17
_GROUP_BYTES = 8  # that a call counts as, when small chunks are fetched together


class DosageReader(Reader):
    """Dosages (samples, variants) from allele indices (variants, samples, ploidy)."""

    def __init__(self, calls: Reader) -> None:
        self._calls = calls
        variants, samples, self.ploidy = calls.shape
        self.shape, self.packed = (samples, variants), self.ploidy <= 2
        self.dtype = np.dtype(np.float32)

    @property
    def chunks(self) -> Chunks:  # type: ignore[override]
        return self._calls.chunks[1::-1]

    def read(self, box: Box) -> np.ndarray:
        if self.packed:
            return self.read_calls(box).toarray()
        # Variants-major like the store: products take a transposed view at no cost.
        return self._mapped(box, _count, self.dtype).T

    def read_calls(self, box: Box) -> Calls:
        out = Calls.missing(*box_shape(box))
        unit = tuple(map(max, self.chunks))
        step = grow_chunk(unit[::-1], self.shape[::-1], _GROUP_BYTES)[::-1]
        for index in chunks_in(box, step):
            rows, columns = overlap(box, index, step)[0]
            part = offset((rows, columns), box)
            calls = Calls.of_codes(self._mapped(part, _code, np.dtype(np.uint8)))
            out.put(np.arange(rows.start, rows.stop), columns, calls)
        return out

    def _mapped(self, box: Box, function: Callable[..., None], dtype: np.dtype) -> np.ndarray:
        """A number for each call, (variants, samples)."""
        stored = self._calls.read((*box[::-1], slice(0, self.ploidy)))
        out = np.empty(stored.shape[:2], dtype)
        calls, flat = stored.reshape(-1, self.ploidy), out.reshape(-1)
        for start in range(0, out.size, _SLICE_CALLS):
            part = slice(start, start + _SLICE_CALLS)
            function(calls[part], flat[part])
        return out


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


def _code(calls: np.ndarray, out: np.ndarray) -> None:
    """`_count` as packed codes, for one or two alleles. Every step is vectorised."""
    alternate, called = (_added(flags) for flags in (calls > 0, calls >= 0))
    if calls.shape[1] == 2:
        alternate += alternate * (called == 1)
    missing = (_added(calls == _MISSING) > 0) | (called == 0)
    out[...] = codes_of(alternate + missing * np.uint8(3))


def _added(flags: np.ndarray) -> np.ndarray:
    """How many of each call's flags are set."""
    # Multiplying by 0x0101 adds a word's two bytes into the upper one.
    words = flags.view(f"u{flags.shape[1]}")[:, 0]
    return (words * 0x0101 >> 8).astype(np.uint8) if words.itemsize == 2 else words
