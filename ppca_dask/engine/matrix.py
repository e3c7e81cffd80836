"""N-dimensional arrays seen, side by side, as one matrix of samples × features."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph
from scipy import sparse

from ppca_dask.engine import dask_arrays as da
from ppca_dask.engine.adapters import direct_reader
from ppca_dask.engine.reductions import ROOM, find_reductions, largest_chunk
from ppca_dask.storage.limits import MAX_FEATURES, check_geometry
from ppca_dask.storage.reader import Box, Chunks, Reader
from ppca_dask.storage.zarr.reader import ZarrReader

ROWS, COLUMNS = 0, 1
_UNKNOWN_DENSITY = 0.1  # Dask does not record how full its sparse blocks are


@dataclass(frozen=True, eq=False)
class Field:
    """One array: in memory, behind a Reader or in a Dask graph.

    Its samples, and its features, are numbered in C order over their axes, however it is
    chunked. Only blocks are ever flattened, each inside its own task.
    """

    data: Any
    sample_axes: tuple[int, ...] = (0,)

    @classmethod
    def of(cls, data: Any, sample_axes: tuple[int, ...] = (0,)) -> "Field":
        if isinstance(data, zarr.Array):
            data = ZarrReader(data)
        elif isinstance(data, da.Array):
            data = direct_reader(data) or data
        return cls(data, sample_axes)

    @property
    def feature_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.data.ndim) if axis not in self.sample_axes)

    def axes(self, side: int) -> tuple[int, ...]:
        return self.feature_axes if side == COLUMNS else self.sample_axes

    def shape(self, side: int) -> tuple[int, ...]:
        return tuple(self.data.shape[axis] for axis in self.axes(side))

    @property
    def width(self) -> int:
        return prod(self.shape(COLUMNS))

    @property
    def in_graph(self) -> bool:
        return isinstance(self.data, da.Array)

    @property
    def lazy(self) -> bool:
        return isinstance(self.data, da.Array | Reader)

    def chunks(self, side: int) -> Chunks:
        return tuple(self.data.chunks[axis] for axis in self.axes(side))

    @cached_property
    def chunk_bytes(self) -> int:
        if not self.lazy:
            return 0
        entries = prod(self.data.chunksize) if self.in_graph else self.data.chunk_entries
        return int(entries * (12 * self.density if self.density else self.data.dtype.itemsize))

    @cached_property
    def upstream_chunk_bytes(self) -> float:
        return largest_chunk(self.data.dask) if self.in_graph else 0

    def loading_bytes(self, strip: float, memory: float) -> float:
        """The strip as read, or a chunk being decoded."""
        if not self.in_graph:
            return max(strip, 2 * self.chunk_bytes)
        # A chunk that others are cut from is held as stored and as decoded, beside the one before,
        # which Zarr's own thread may not have let go. A very large one is the user's own array.
        upstream = 3 * min(self.upstream_chunk_bytes, memory / 8)
        if strip <= self.chunk_bytes:
            return max(3 * self.chunk_bytes, upstream)
        return 2 * strip + upstream

    def reduction_bytes(self, memory: float) -> int:
        """What is computed first from its Dask graph, and then held through every pass."""
        if not (self.in_graph and isinstance(self.data.dask, HighLevelGraph)):
            return 0
        return sum(find_reductions(self.data.dask, self.data.nbytes, ROOM * memory).values())

    @property
    def density(self) -> float | None:
        """The fraction of entries stored, if the blocks are sparse."""
        if sparse.issparse(self.data):
            return max(self.data.nnz, 1) / prod(self.data.shape)
        if self.in_graph:
            return _UNKNOWN_DENSITY if sparse.issparse(self.data._meta) else None
        return self.data.density if self.lazy else None

    def box(self, side: int, part: Box) -> Box:
        """The box that takes `part` of one side's axes, and all of the other's."""
        chosen = dict(zip(self.axes(side), part, strict=True))
        return tuple(chosen.get(axis, slice(0, size)) for axis, size in enumerate(self.data.shape))


@dataclass(frozen=True, eq=False)
class TiledMatrix:
    """Fields that share their samples."""

    fields: tuple[Field, ...]
    weights: np.ndarray | None = None
    """How many times each sample counts. Those that count for nothing reach no block."""

    @cached_property
    def shape(self) -> tuple[int, int]:
        return prod(self.fields[0].shape(ROWS)), sum(field.width for field in self.fields)

    @property
    def starts(self) -> list[int]:
        """The first column of each field."""
        return np.cumsum([0] + [field.width for field in self.fields])[:-1].tolist()

    @cached_property
    def lazy(self) -> bool:
        return any(field.lazy for field in self.fields)

    @property
    def single_precision(self) -> bool:
        """Whether float32 holds every value exactly."""
        return self.density is None and all(fits_float32(f.data.dtype) for f in self.fields)

    @cached_property
    def density(self) -> float | None:
        return self.fields[0].density if len(self.fields) == 1 else None

    @property
    def sizes_known(self) -> bool:
        return not any(np.isnan(size) for field in self.fields for size in field.data.shape)

    def with_known_sizes(self) -> "TiledMatrix":
        """With the chunk sizes that a boolean filter left unknown, at the cost of a pass."""
        return replace(
            self,
            fields=tuple(
                replace(field, data=field.data.copy().compute_chunk_sizes())
                if np.isnan(field.data.shape).any()
                else field
                for field in self.fields
            ),
        )

    @property
    def source_bytes(self) -> float:
        """The most that is read, or made on the way, to give the matrix."""
        return 0

    def pinned_bytes(self, memory: float) -> float:
        """What is held through every pass, besides the cache."""
        return sum(field.reduction_bytes(memory) for field in self.fields)

    def loading_bytes(self, strip: float, memory: float) -> float:
        """What a task holds besides its block, while it loads a strip of so many bytes."""
        return max(field.loading_bytes(strip, memory) for field in self.fields)

    def check(self) -> None:
        """Refuse an array that is empty, or beyond the limits."""
        if (width := sum(field.width for field in self.fields)) > MAX_FEATURES:
            raise ValueError(
                f"The data has {width:,} features, but the limit is {MAX_FEATURES:,}: the model "
                "holds several numbers for each. Check sample_dims, or select fewer features."
            )
        for field in self.fields:
            shape = field.data.shape
            if not all(shape):
                raise ValueError(
                    f"The data has shape {shape}, and so holds nothing to fit. "
                    "Check any selection that was made from it."
                )
            if field.in_graph and not field.density and self.sizes_known:
                check_geometry(shape, field.data.chunksize, field.data.dtype.itemsize, "The data")


def fits_float32(dtype: np.dtype) -> bool:
    return np.can_cast(dtype, np.float32)


def flatten(values: Any, sample_axes: tuple[int, ...]) -> Any:
    """A block as samples × features, with NaN for whatever is masked."""
    if sparse.issparse(values):
        return values if sample_axes == (0,) else values.T
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
    values = np.moveaxis(np.asarray(values), sample_axes, range(len(sample_axes)))
    return values.reshape(
        prod(values.shape[: len(sample_axes)]), prod(values.shape[len(sample_axes) :])
    )


def unflatten(matrix: np.ndarray, shape: tuple[int, ...], sample_axes: tuple[int, ...]) -> Any:
    """The inverse of `flatten`, for a block of the given shape."""
    order = [*sample_axes, *(axis for axis in range(len(shape)) if axis not in sample_axes)]
    return matrix.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def positions(part: Box, shape: tuple[int, ...]) -> np.ndarray:
    """The numbers, in C order, of the entries of an array that a box takes."""
    numbers = np.zeros(1, np.int64)
    for taken, size in zip(part, shape, strict=True):
        numbers = (numbers[:, None] * size + np.arange(taken.start, taken.stop)).ravel()
    return numbers
