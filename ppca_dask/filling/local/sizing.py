"""How many samples a window holds and a task reads, and how many tasks run at once."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ppca_dask.engine.matrix import ROWS, TiledMatrix, float_type
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.tiles import SLAB
from ppca_dask.filling.local.timeline import LONGEST
from ppca_dask.maths.model import LatentModel

_ENTRIES = 2**22
_SHORT, _SHORTEST = 12, 5  # samples: of a window by choice, and of need
_FEATURE_BYTES = 400  # the ladder, its weights and the tables, but for the loadings
_SOLVING_BYTES = 40  # for each entry of a window
_PASSES = 8  # samples, whose room a window's own regressions and flow take
_COPIES = 6  # of a window's samples: as read, after the steps, and two results, twice
_MODELS = 3  # times the gap model's loadings: what the fitted estimator holds
_READING = 0.2  # of the memory is left for chunks, whatever their size


@dataclass(frozen=True)
class Sizing:
    length: int
    """Of a window. It depends on no chunking, so neither do the fills."""
    row_bytes: float
    free: float
    """What the model and the ladder leave."""

    @classmethod
    def of(cls, matrix: TiledMatrix, model: LatentModel, memory: float) -> "Sizing | None":
        """None if the memory holds too few samples."""
        (n, d), placed = matrix.shape, max(1, int(np.isfinite(model.mean).sum()))
        held = placed * (_FEATURE_BYTES + 4 * model.q)
        free = memory - held - _MODELS * model.loadings.nbytes - matrix.steps.nbytes
        row = placed * _SOLVING_BYTES + _COPIES * d * _item(matrix)
        length = int(min(np.clip(_ENTRIES // placed, _SHORT, LONGEST), (1 - _READING) * free / row))
        length -= length % 4 * (length > 8)  # as the processor's vectors are
        return cls(length, row, free) if length >= min(n, _SHORTEST) else None

    @property
    def room(self) -> float:
        return self.length * self.row_bytes

    def tasks(self, matrix: TiledMatrix, resources: Resources) -> tuple[int, int]:
        """How many run at once, and the most samples that one reads."""
        n, d = matrix.shape
        free = self.free - matrix.pinned_bytes(resources.memory) + matrix.steps.nbytes
        task = self.room + matrix.loading_bytes(0)
        in_flight = int(np.clip(free // task, 1, resources.threads))
        # Several windows at once, where they are small or where chunks would be read often.
        tallest = max(prod(map(max, f.chunks(ROWS))) if f.lazy else 1 for f in matrix.fields)
        even = n // (2 * resources.threads * resources.workers)
        wanted = max(tallest + self.length, min(SLAB // d, even))
        # Half of what is spare, since results wait for their writer.
        spare = max(free / in_flight - task, 0) / (2 * _COPIES * d * _item(matrix))
        return in_flight, int(min(wanted, self.length + spare))


def for_passes(length: int) -> int | None:
    """The length of a window that is filled more than once. None if it would be too short."""
    return length - _PASSES if length >= 2 * _PASSES else None


def _item(matrix: TiledMatrix) -> int:
    return max(float_type(field.data.dtype).itemsize for field in matrix.fields)
