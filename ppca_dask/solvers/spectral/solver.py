"""What a spectral solver is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass

from ppca_dask.engine.stream import Stream
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.planning.costs import Cost, Size
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.request import Request, Spectrum, Status


@dataclass(frozen=True)
class Assignment:
    """The stream already follows the plan."""

    stream: Stream
    request: Request
    plan: Plan
    checkpoint: Checkpoint


@dataclass(frozen=True)
class Solver:
    sides: tuple[int, ...]
    """Whether it takes strips of rows, of columns, or either."""
    cost: Callable[[Size, int], Cost]
    """For one of those sides."""
    solve: Callable[[Assignment], Spectrum | Census | Status]
    """It stops at the census if that shows too many gaps."""
