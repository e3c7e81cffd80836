"""What a fit will do, decided from metadata alone."""

from dataclasses import dataclass, field

import numpy as np

from ppca_dask.engine.job import Schedule
from ppca_dask.engine.matrix import ROWS
from ppca_dask.solvers.planning.costs import Cost
from ppca_dask.text import format_size, html_table, text_table


@dataclass(frozen=True, repr=False)
class Plan:
    """The solver that a fit will use, and what it will cost.

    Attributes
    ----------
    solver : str
        For complete data. Gaps show only in the first pass, and then EM takes over.
    passes : int
        Reads of the source. For an iterative solver without a full cache, a typical number.
    memory : int
        The most bytes that the fit will hold in one process, cache included.
    memory_limit : int
    """

    solver: str
    passes: int
    memory: int
    memory_limit: int
    shape: tuple[int, int]
    q: int
    schedule: Schedule
    seconds: float
    """A rough estimate, good only for comparing plans."""
    pass_seconds: float
    cost: Cost
    alternative: "Plan | None" = field(default=None, compare=False)
    """A direct plan to switch to if the iteration turns out slow."""

    @property
    def patience(self) -> float:
        """How many more passes are worth waiting for."""
        return self.alternative.seconds / self.pass_seconds if self.alternative else np.inf

    def rows(self) -> list[tuple[str, str]]:
        schedule, cut = self.schedule, self.schedule.cut
        cached = 0 if schedule.single_pass else schedule.cache_bytes
        lines = "rows" if cut.side == ROWS else "columns"
        rows = [
            ("data", f"{self.shape[0]:,} samples × {self.shape[1]:,} features"),
            ("solver", self.solver + (" (em if there are gaps)" if self.solver != "em" else "")),
            ("passes", str(self.passes)),
            ("memory", f"{format_size(self.memory)} of {format_size(self.memory_limit)}"),
            ("cache", format_size(cached) if cached else "none"),
            ("tasks", f"{cut.count:,} of up to {cut.lines:,} {lines}, in {schedule.dtype}"),
            ("in flight", str(schedule.in_flight)),
        ]
        if cut.rereads > 1:
            advice = f"chunks that span fewer {lines}, or more memory, would avoid that"
            rows.append(("note", f"each pass reads a chunk {cut.rereads} times: {advice}"))
        return rows

    def __repr__(self) -> str:
        return text_table("Plan", self.rows())

    def _repr_html_(self) -> str:
        return html_table("Plan", self.rows())
