"""A stream with some entries held out. It shares the cache, which it does not change."""

from collections.abc import Callable
from typing import Any

from ppca_dask.blocks.block import Block
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.moments import ColumnStats, RowStats
from ppca_dask.solvers.spectral.tally import statistics, tally

HoldOut = Callable[[Block], Any]
"""Gives a block's entries to hide, as a sparse array of booleans, or None."""
Task = Callable[[Block, Any], Any]


class Hiding:
    """Stands in for the stream. Its first pass also takes the statistics of what is left."""

    def __init__(self, stream: Stream, hold_out: HoldOut) -> None:
        self._stream, self._hold_out = stream, hold_out
        self._statistics: tuple[RowStats, ColumnStats] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def reduce(self, label: str, function: Task, parameters: Any) -> Any:
        stream = self._stream
        counting = None if self._statistics else (stream.side, stream.width)
        given = self._hold_out, counting, function, parameters
        result, *tallied = stream.reduce(label, _hidden, given)
        self._statistics = self._statistics or statistics(tallied[0], stream)
        return result

    def statistics(self) -> tuple[RowStats, ColumnStats]:
        if self._statistics is None:
            self.reduce("census", _nothing, None)
        assert self._statistics
        return self._statistics


def _hidden(block: Block, parameters: tuple[HoldOut, Any, Task, Any]) -> tuple[Any, ...]:
    hold_out, counting, function, own = parameters
    block = block.without(hold_out(block))
    result = function(block, own)
    return (result, tally(block, *counting)) if counting else (result,)


def _nothing(block: Block, _: None) -> int:
    return 0
