"""Cut a matrix into tiles that fit in memory, for work that needs no whole rows or columns."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod

from ppca_dask.blocks.prepare import entry_bytes
from ppca_dask.engine.matrix import COLUMNS, ROWS, TiledMatrix, float_type
from ppca_dask.engine.resources import InsufficientMemory, Resources
from ppca_dask.engine.strips import Cut, Region
from ppca_dask.storage.chunk_grid import TARGET_CHUNK_BYTES
from ppca_dask.text import format_size

SLAB = 2**21  # entries that are worked on at a time
LEAST_ROWS = 256  # make a slab's fixed costs small


@dataclass(frozen=True)
class Tiling:
    regions: list[Region]
    whole_rows: bool
    rereads: int
    in_flight: int
    room: float
    """The bytes that a task may use besides its tile and its results."""
    nbytes: float
    """What the tasks in flight hold in their tiles and results."""

    @classmethod
    def of(
        cls,
        matrix: TiledMatrix,
        resources: Resources,
        held: float,
        outputs: int = 0,
        row_bytes: float = 0,
        join: bool = True,
    ) -> "Tiling":
        """Tiles for tasks that each make `outputs` arrays like their own, beside `held` bytes.

        Where rows are cut, each of their parts yields `row_bytes`. Small chunks may `join`.
        """
        memory, (n, d) = resources.memory, matrix.shape
        held, loading = held + matrix.pinned_bytes(memory), matrix.loading_bytes(0)
        _refuse_beyond(memory, held, loading, matrix)
        dtype = max(float_type(field.data.dtype) for field in matrix.fields)
        dense = dtype.itemsize
        item = dense if outputs else entry_bytes(dtype, matrix.density, matrix.packed)
        entry = 2 * (1 + outputs + matrix.packed) * item
        chunk_rows, chunk_columns = _chunk_shape(matrix)
        fitting = (memory - held) // (loading + 2 * entry * chunk_rows * chunk_columns)
        in_flight = int(max(1, min(fitting, resources.threads)))
        room = max((memory - held) / in_flight - loading, memory / 8) / 2

        # Sizes of a tile, in entries.
        most = max(1, int(room / entry))
        wanted = max(SLAB * dense / item, LEAST_ROWS * d)
        if matrix.lazy:
            even = n * d / (2 * resources.threads * resources.workers)
            wanted = min(max(even, SLAB / 8), TARGET_CHUNK_BYTES / item)
        wanted = int(min(wanted, most)) if join else 1
        # Results for each entry need their rows' sums, so rows that are cut are read twice.
        widest = min(wanted * (4 if outputs else 1), most)
        tallest = max(1, int(min(room / row_bytes if row_bytes else n, n)))
        if not matrix.lazy or chunk_rows * d <= widest or chunk_columns == d <= most:
            rows = Cut.of(matrix, ROWS, min(max(1, wanted // d), tallest), max(1, most // d))
            nbytes = in_flight * (loading + entry * rows.lines * d)
            return cls(rows.regions(matrix), True, rows.rereads, in_flight, room, nbytes)
        rows = Cut.of(
            matrix, ROWS, max(1, wanted // d), min(tallest, max(1, most // chunk_columns))
        )
        columns = Cut.of(matrix, COLUMNS, max(1, wanted // rows.lines), max(1, most // rows.lines))
        nbytes = in_flight * (loading + entry * rows.lines * columns.lines)
        return cls(
            _crossed(rows, columns), False, rows.rereads * columns.rereads, in_flight, room, nbytes
        )

    @classmethod
    def for_sums(
        cls, matrix: TiledMatrix, resources: Resources, total_bytes: float, copies: int = 2
    ) -> "Tiling":
        """Tiles whose results are added into one total, for tasks that make `copies` of each."""
        # Here it is added to in place. A worker also holds the totals that it merges.
        held = total_bytes * (4 if resources.client else 1)
        # What is made of a sparse tile is sparse too, and no larger than the tile's own allowance.
        tiling = cls.of(matrix, resources, held, outputs=0 if matrix.density else copies)
        return replace(tiling, nbytes=min(tiling.nbytes + held, resources.memory))


def _refuse_beyond(memory: float, held: float, loading: float, matrix: TiledMatrix) -> None:
    limit = f"but the memory limit is {format_size(memory)}. Raise memory_limit"
    if held > memory:
        raise InsufficientMemory(
            f"The tables for {matrix.shape[1]:,} features need {format_size(held)}, {limit}."
        )
    if loading > memory:
        chunk = format_size(max(field.chunk_bytes for field in matrix.fields))
        raise InsufficientMemory(
            f"Reading chunks of {chunk} needs {format_size(loading)}, {limit}, or store the data "
            "in smaller chunks."
        )


def _chunk_shape(matrix: TiledMatrix) -> tuple[int, int]:
    """The rows and columns that are read together. Memory is taken by whole rows."""
    if not matrix.lazy:
        return 1, matrix.shape[1]
    widths = [prod(map(max, field.chunks(COLUMNS))) for field in matrix.fields if field.lazy]
    return Cut.of(matrix, ROWS, 1, matrix.shape[0]).lines, max(widths)


def _crossed(rows: Cut, columns: Cut) -> list[Region]:
    return [
        Region(row.part, ((column.field or 0, column.part),), (row.phase, column.phase))
        for row, column in product(rows.strips(), columns.strips())
    ]
