"""The calls of a PLINK 1 .bed file."""

import numpy as np

from ppca_dask.storage.calls import Calls
from ppca_dask.storage.chunk_grid import box_shape, regular_chunks
from ppca_dask.storage.locations import Location
from ppca_dask.storage.reader import Box, Chunks, Reader

_CHUNK_CALLS = 2**21
_HEADER = 3
_PROBED = 100  # variants
_REQUEST_BYTES = {True: 2**19, False: 2**24}  # from a local file, to stay in cache; from a server


class ByVariants(Reader):
    """Dosages (samples, variants), which can be read a variant at a time."""

    dtype = Calls.dtype

    @property
    def chunks(self) -> Chunks:  # type: ignore[override]
        return regular_chunks(self.shape, (self.shape[0], 1 + _CHUNK_CALLS // self.shape[0]))

    @property
    def chunk_entries(self) -> int:
        return self.shape[0]

    def read(self, box: Box) -> np.ndarray:
        return self.read_calls(box).toarray()


class BedReader(ByVariants):
    """Counts the first allele of the .bim, which PLINK 2 calls ALT."""

    packed = True

    def __init__(self, file: Location, shape: tuple[int, int], tables: str) -> None:
        self.file, self.shape = file, shape
        self._stride = -(-shape[0] // 4)
        size, expected = file.fs.size(file.path), _HEADER + self._stride * shape[1]
        if size != expected:
            raise ValueError(
                f"{file.name} has {size:,} bytes, but the {shape[0]:,} samples and {shape[1]:,} "
                f"variants of {tables} call for {expected:,}. It is cut short, or the three files "
                "are not of one set: copy them again."
            )
        # A few samples more or less leave the size as it is, but show in each variant's last byte:
        # the padding is constant, which a person's calls are not.
        stored = self._bytes(0, min(shape[1], _PROBED))
        last = stored[:, -1] >> 2 * ((shape[0] - 1) % 4)
        blank = len(last) == _PROBED and not last.any() and np.mean(stored[:, 0] & 0b11 > 0) > 0.5
        if np.ptp(last >> 2) or blank:
            raise ValueError(
                f"{file.name} holds {'fewer' if blank else 'more'} samples than the {shape[0]:,} "
                f"of {tables}. Restore the list that was written with it; to leave samples out, "
                "select the others after opening."
            )

    def read_calls(self, box: Box) -> Calls:
        rows, columns = box
        skipped, (height, width) = rows.start % 4, box_shape(box)
        calls = Calls.missing(skipped + height, width)
        step = max(1, _REQUEST_BYTES[self.file.is_local] // self._stride)
        for left in range(0, width, step):
            stored = self._bytes(columns.start + left, min(step, width - left))
            calls.fill(slice(left, left + step), stored[:, rows.start // 4 :])
        return calls[skipped:]

    def _bytes(self, first: int, count: int) -> np.ndarray:
        start, size = _HEADER + first * self._stride, count * self._stride
        data = self.file.fs.cat_file(self.file.path, start=start, end=start + size)
        if len(data) != size:
            raise OSError(f"{self.file.name} has changed since it was opened. Open it again.")
        return np.frombuffer(data, np.uint8).reshape(count, self._stride)
