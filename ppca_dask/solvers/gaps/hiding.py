"""A stream with some entries held out. It shares the cache, which it does not change."""

from collections.abc import Callable
from typing import Any, cast

from ppca_dask.blocks.block import Block
from ppca_dask.engine.stream import Stream

HoldOut = Callable[[Block], Any]
"""Gives a block's entries to hide, as a dense or sparse array of booleans, or None."""
Task = Callable[[Block, Any], Any]


def hiding(stream: Stream, hold_out: HoldOut | None) -> Stream:
    return stream if hold_out is None else cast(Stream, _Hiding(stream, hold_out))


class _Hiding:
    def __init__(self, stream: Stream, hold_out: HoldOut) -> None:
        self._stream, self._hold_out = stream, hold_out

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def reduce(self, label: str, function: Task, parameters: Any) -> Any:
        return self._stream.reduce(label, _hidden, (self._hold_out, function, parameters))


def _hidden(block: Block, parameters: tuple[HoldOut, Task, Any]) -> Any:
    hold_out, function, own = parameters
    return function(block.without(hold_out(block)), own)
