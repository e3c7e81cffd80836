"""A stream whose blocks are changed on their way to each pass. It shares the cache."""

from collections.abc import Callable
from typing import Any, cast

from ppca_dask.blocks.block import Block
from ppca_dask.engine.stream import Stream

Change = Callable[[Block], Block]


def viewed(stream: Stream, change: Change) -> Stream:
    return cast(Stream, _View(stream, change))


class _View:
    def __init__(self, stream: Stream, change: Change) -> None:
        self._stream, self._change = stream, change

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def reduce(self, label: str, function: Callable[[Block, Any], Any], parameters: Any) -> Any:
        return self._stream.reduce(label, _changed, (self._change, function, parameters))

    def peek(self, label: str, function: Callable[[Block, Any], Any], parameters: Any) -> Any:
        return self._stream.peek(label, _changed, (self._change, function, parameters))


def _changed(block: Block, parameters: tuple[Change, Callable[[Block, Any], Any], Any]) -> Any:
    change, function, own = parameters
    return function(change(block), own)
