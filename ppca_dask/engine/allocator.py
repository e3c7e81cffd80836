"""Stop glibc from keeping freed arrays: up to 64 MB for each thread that has had a turn."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_SMALL, _SETTLED = 2**21, 2**25  # The latter is where glibc's own threshold ends up.


@contextmanager
def keeping_nothing() -> Iterator[None]:
    """Large arrays that are made meanwhile go back to the system when freed, at a cost in time."""
    _map_from(_SMALL)
    try:
        yield
    finally:
        return_memory()
        _map_from(_SETTLED)


def return_memory() -> None:
    """Hand back what is free. Each thread's arena would otherwise keep its own high water."""
    _glibc("malloc_trim", 0)


def _map_from(nbytes: int) -> None:
    _glibc("mallopt", _MMAP_THRESHOLD, nbytes)
    _glibc("mallopt", _TRIM_THRESHOLD, 2 * nbytes)


def _glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
