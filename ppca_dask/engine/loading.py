"""The one way in which values are read: from a region of the matrix to a tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.compressed import lines_of
from ppca_dask.engine.matrix import TiledMatrix
from ppca_dask.engine.strips import Region
from ppca_dask.engine.tile import Tile
from ppca_dask.storage.calls import Calls
from ppca_dask.storage.reader import Box, read_only, unmasked

if TYPE_CHECKING:
    from ppca_dask.engine.graphs import Shared


@dataclass(frozen=True)
class _Part:
    """A box of one field."""

    read: Callable[[dict[Any, Any]], Any]
    box: Box
    shape: tuple[int, ...]
    sample_axes: tuple[int, ...]
    first_column: int

    def numbers(self, axes: Sequence[int], sizes: tuple[int, ...]) -> np.ndarray:
        """In C order over these axes. The `sizes` are as read: Dask may not know them."""
        numbers = np.zeros(1, np.int64)
        for axis in axes:
            taken = self.box[axis].start + np.arange(sizes[axis])
            numbers = (numbers[:, None] * self.shape[axis] + taken).ravel()
        return numbers


@dataclass(frozen=True)
class Load:
    """Reads one region, in whichever process it is called."""

    parts: list[_Part]
    needs: dict[Any, Any]
    """For each value that it must be given, the key of the shared task that makes it."""

    def __call__(self, *given: Any) -> Tile:
        return self.tile(self.read(*given))

    def read(self, *given: Any) -> list[Any]:
        """Each field's values, in the field's own shape."""
        values = dict(zip(self.needs, given, strict=True))
        return [part.read(values) for part in self.parts]

    def tile(self, arrays: list[Any]) -> Tile:
        values, columns = [], []
        for part, array in zip(self.parts, arrays, strict=True):
            features = [axis for axis in range(array.ndim) if axis not in part.sample_axes]
            values.append(_flatten(array, part.sample_axes))
            columns.append(part.first_column + part.numbers(features, array.shape))
        rows = part.numbers(part.sample_axes, array.shape)
        if len(values) == 1:
            return Tile(values[0], rows, columns[0])
        dense = [x.toarray() if sparse.issparse(x) else x for x in values]
        return Tile(np.hstack(dense), rows, np.concatenate(columns))


class Loader:
    """Makes the loads of a matrix's regions: as `Calls`, if it is to read them `packed`."""

    def __init__(self, matrix: TiledMatrix, memory: float, packed: bool = False) -> None:
        self._fields, self._memory = matrix.fields, memory
        self.packed = packed
        self._starts = [0, *accumulate(field.width for field in matrix.fields)]
        self._compressed: dict[tuple[int, bool], Any] = {}

    @cached_property
    def source(self) -> Any:
        """The SourceGraph of any derived fields."""
        if not (derived := [field.data for field in self._fields if field.in_graph]):
            return None
        from ppca_dask.engine.graphs import SourceGraph

        return SourceGraph(derived, self._memory)

    def close(self) -> None:
        if source := vars(self).get("source"):
            source.release()

    def loads(self, regions: Sequence[Region]) -> tuple[list[Load], "Shared | None"]:
        """A load for each region, and any tasks that they share."""
        fields, shared = self._fields, None
        boxes = [[(i, fields[i].box(r.rows, part)) for i, part in r.columns] for r in regions]
        if self.source:
            wanted = [(fields[i].data, b) for row in boxes for i, b in row if fields[i].in_graph]
            found, shared = self.source.recipes(wanted)
            recipes = iter(found)
        loads = []
        for row in boxes:
            parts = []
            needs: dict[Any, Any] = {}
            for index, box in row:
                field = fields[index]
                read, more = next(recipes) if field.in_graph else (self._read(index, box), {})
                shape, start = field.data.shape, self._starts[index]
                parts.append(_Part(read, box, shape, field.sample_axes, start))
                needs |= more
            loads.append(Load(parts, needs))
        return loads, shared

    def _read(self, index: int, box: Box) -> Callable[[Any], Any]:
        field = self._fields[index]
        if field.lazy:
            return partial(_call, field.data.read_calls if self.packed else field.data.read, box)
        if field.density is None:
            return partial(_call, read_only, field.data[box])
        # A sparse matrix is cheap to cut only along the axis that it is compressed by.
        key = index, box[1].stop - box[1].start == field.data.shape[1]
        if key not in self._compressed:
            self._compressed[key] = field.data.tocsr() if key[1] else field.data.tocsc()
        return partial(_call, partial(lines_of, self._compressed[key]), box)


def _call(function: Callable[[Any], Any], argument: Any, _: Any) -> Any:
    return function(argument)


def _flatten(values: Any, sample_axes: tuple[int, ...]) -> Any:
    if sparse.issparse(values) or isinstance(values, Calls):
        return values if sample_axes == (0,) else values.T
    values = np.moveaxis(unmasked(values), sample_axes, range(len(sample_axes)))
    return values.reshape(
        prod(values.shape[: len(sample_axes)]), prod(values.shape[len(sample_axes) :])
    )


def unflatten(matrix: np.ndarray, shape: tuple[int, ...], sample_axes: tuple[int, ...]) -> Any:
    """From samples × features back to a box of a field."""
    order = [*sample_axes, *(axis for axis in range(len(shape)) if axis not in sample_axes)]
    return matrix.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
