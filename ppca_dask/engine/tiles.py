"""Cut a matrix into tiles that fit in memory, for work that needs no whole rows or columns."""

from dataclasses import dataclass, replace
from math import inf, prod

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
        loading = matrix.loading_bytes(0)
        if loading > memory:
            chunk = max(field.chunk_bytes for field in matrix.fields)
            raise InsufficientMemory(
                f"Reading chunks of {format_size(chunk)} needs {format_size(loading)}, but the "
                f"memory limit is {format_size(memory)}. Raise memory_limit, or store the data in "
                "smaller chunks."
            )
        dense = max(float_type(field.data.dtype).itemsize for field in matrix.fields)
        item = matrix.fields[0].item if matrix.density and not outputs else dense
        entry = 2 * (1 + outputs) * item
        # Memory can be cut anywhere.
        chunk_rows = Cut.of(matrix, ROWS, 1, n).lines if matrix.lazy else 1
        widths = [prod(map(max, field.chunks(COLUMNS))) for field in matrix.fields if field.lazy]
        chunk_columns = max(widths, default=d)
        free = memory - held - matrix.pinned_bytes(memory)
        fitting = free // (loading + 2 * entry * chunk_rows * chunk_columns)
        in_flight = int(max(1, min(fitting, resources.threads)))
        room = max(free / in_flight - loading, memory / 8) / 2

        most = max(1, int(room / entry))
        if matrix.lazy:
            even = n * d / (2 * resources.threads * resources.workers)
            wanted = int(min(max(even, SLAB / 8), TARGET_CHUNK_BYTES / item, most)) if join else 1
        else:
            wanted = min(max(int(SLAB * dense / item), LEAST_ROWS * d), most)
        # Results for each entry need their rows' sums, so rows that are cut are read twice.
        widest = min(max(wanted * (4 if outputs else 1), chunk_rows * chunk_columns), most)
        tallest = min(room / row_bytes if row_bytes else inf, n)
        if not matrix.lazy or chunk_rows * d <= widest or (chunk_columns == d and d <= most):
            rows = Cut.of(matrix, ROWS, max(1, int(min(wanted // d, tallest))), max(1, most // d))
            nbytes = in_flight * (loading + entry * rows.lines * d)
            return cls(rows.regions(matrix), True, rows.rereads, in_flight, room, nbytes)
        tallest = max(1, int(min(tallest, most // min(chunk_columns, most))))
        rows = Cut.of(matrix, ROWS, max(1, wanted // d), tallest)
        lines = max(rows.lines, 1)
        columns = Cut.of(matrix, COLUMNS, max(1, wanted // lines), max(1, most // lines))
        regions = [
            Region(row.part, ((column.field or 0, column.part),), (row.phase, column.phase))
            for row in rows.strips()
            for column in columns.strips()
        ]
        nbytes = in_flight * (loading + entry * lines * columns.lines)
        return cls(regions, False, rows.rereads * columns.rereads, in_flight, room, nbytes)

    @classmethod
    def for_sums(cls, matrix: TiledMatrix, resources: Resources, total_bytes: float) -> "Tiling":
        """Tiles whose results are added into one total."""
        # Here it is added to in place. A worker also holds the totals that it merges.
        held = total_bytes * (4 if resources.client else 1)
        if held > resources.memory:
            raise InsufficientMemory(
                f"The sums for preprocessing need {format_size(held)}, but the memory limit is "
                f"{format_size(resources.memory)}. Raise memory_limit, or select fewer features."
            )
        tiling = cls.of(matrix, resources, held, outputs=2)
        return replace(tiling, nbytes=min(tiling.nbytes + held, resources.memory))
