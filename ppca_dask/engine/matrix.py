"""N-dimensional arrays seen, side by side, as one matrix of samples × features."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.prepare import entry_bytes
from ppca_dask.engine.tile import Steps
from ppca_dask.storage.limits import MAX_FEATURES, check_geometry
from ppca_dask.storage.reader import Box, Chunks, Reader

ROWS, COLUMNS = 0, 1

_WHILE_PACKED = 2


@dataclass(frozen=True, eq=False)
class Field:
    """One array: in memory, behind a Reader, or Derived in a Dask graph.

    Its samples, and its features, are numbered in C order over their axes, however it is
    chunked. Only tiles are ever flattened, each inside its own task.
    """

    data: Any
    sample_axes: tuple[int, ...] = (0,)

    @classmethod
    def of(cls, data: Any, sample_axes: tuple[int, ...] = (0,)) -> "Field":
        if is_dask(data):
            from ppca_dask.engine.derived import chunk_source

            data = chunk_source(data)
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
    def lazy(self) -> bool:
        return not (isinstance(self.data, np.ndarray) or sparse.issparse(self.data))

    @property
    def in_graph(self) -> bool:
        return self.lazy and not isinstance(self.data, Reader)

    def chunks(self, side: int) -> Chunks:
        return tuple(self.data.chunks[axis] for axis in self.axes(side))

    @property
    def density(self) -> float | None:
        """The fraction of entries stored, if the values are sparse."""
        if sparse.issparse(self.data):
            return max(self.data.nnz, 1) / max(prod(self.data.shape), 1)
        return self.data.density if self.lazy else None

    @cached_property
    def chunk_bytes(self) -> float:
        """Of the largest chunk that is held on the way to a tile."""
        if not self.lazy:
            return 0
        own = self.data.chunk_entries * entry_bytes(self.data.dtype, self.density)
        return max(own, self.data.origin.chunk_bytes) if self.in_graph else own

    def loading_bytes(self, tile: float) -> float:
        """The tile as it is read, or a chunk as it is stored and decoded."""
        if not self.in_graph:
            return max(tile, 2 * self.chunk_bytes)
        # Also a chunk that is kept for the next to be cut from, and the parts before they join.
        return 3 * self.chunk_bytes + 2 * tile * (tile > self.data.chunk_entries * self.item)

    @property
    def item(self) -> float:
        return entry_bytes(self.data.dtype, self.density)

    def box(self, rows: Box, columns: Box) -> Box:
        """The box of the array that takes these parts of the samples' and features' axes."""
        parts = dict(zip((*self.sample_axes, *self.feature_axes), (*rows, *columns), strict=True))
        return tuple(parts[axis] for axis in range(self.data.ndim))


@dataclass(frozen=True, eq=False)
class TiledMatrix:
    """Fields that share their samples, and what is done to their values."""

    fields: tuple[Field, ...]
    steps: Steps = Steps()  # noqa: RUF009

    @cached_property
    def shape(self) -> tuple[int, int]:
        return prod(self.fields[0].shape(ROWS)), sum(field.width for field in self.fields)

    @property
    def weights(self) -> np.ndarray | None:
        return self.steps.weights

    @cached_property
    def lazy(self) -> bool:
        return any(field.lazy for field in self.fields)

    @property
    def single_precision(self) -> bool:
        """Whether float32 holds every value exactly."""
        return all(fits_float32(f.data.dtype) for f in self.fields)

    @cached_property
    def density(self) -> float | None:
        return self.fields[0].density if len(self.fields) == 1 and self.steps.keep_sparse else None

    @cached_property
    def packed(self) -> bool:
        """Whether its tiles can be genotype calls, at two bits each, all the way to a block."""
        field, *others = self.fields
        held = isinstance(field.data, Reader) and field.data.packed and field.sample_axes == (0,)
        return held and not others and self.steps.keep_packed

    def unpacked(self) -> "TiledMatrix":
        return replace(self, steps=replace(self.steps, keep_packed=False))

    @property
    def sizes_known(self) -> bool:
        return not any(np.isnan(size) for field in self.fields for size in field.data.shape)

    def with_known_sizes(self) -> "TiledMatrix":
        """With the chunk sizes that a boolean filter left unknown, at the cost of a pass."""
        fields = tuple(
            replace(field, data=field.data.measured())
            if np.isnan(field.data.shape).any()
            else field
            for field in self.fields
        )
        return replace(self, fields=fields)

    @property
    def source_bytes(self) -> float:
        """What is read to derive the matrix, where that is not the matrix itself."""
        return sum(field.data.origin.nbytes for field in self.fields if field.in_graph)

    def pinned_bytes(self, memory: float) -> float:
        """What is held through every pass, besides the cache."""
        derived = (field.data for field in self.fields if field.in_graph)
        return self.steps.nbytes + sum(data.reduction_bytes(memory) for data in derived)

    def loading_bytes(self, tile: float) -> float:
        """What a task holds besides its block, while it loads a tile of so many bytes."""
        if self.packed:  # A chunk as it is stored; and the lists that products make of the gaps.
            return max(_WHILE_PACKED * tile, self.fields[0].chunk_bytes)
        return max(field.loading_bytes(tile) for field in self.fields)

    def check_limits(self) -> None:
        if (width := sum(field.width for field in self.fields)) > MAX_FEATURES:
            raise ValueError(
                f"The data has {width:,} features, but the limit is {MAX_FEATURES:,}: the model "
                "holds several numbers for each. Check sample_dims, or select fewer features."
            )
        for data in (field.data for field in self.fields if field.lazy and self.sizes_known):
            chunk = [max(sizes) for sizes in data.chunks]
            check_geometry(
                data.shape, chunk, 0 if data.density else data.dtype.itemsize, "The data"
            )

    def check(self) -> None:
        """Refuse to fit an array that is empty, or beyond the limits."""
        self.check_limits()
        for field in self.fields:
            if not all(field.data.shape):
                raise ValueError(
                    f"The data has shape {field.data.shape}, and so holds nothing to fit. "
                    "Check any selection that was made from it."
                )


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def fits_float32(dtype: np.dtype) -> bool:
    return np.can_cast(dtype, np.float32)


def float_type(dtype: np.dtype) -> np.dtype:
    """The narrowest type of result that holds such values exactly."""
    return np.dtype(np.float32 if fits_float32(dtype) else np.float64)
