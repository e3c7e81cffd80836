"""Stop glibc from keeping freed arrays: up to 64 MB for each thread that has had a turn."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ppca_dask.engine.resources import return_memory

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


def _map_from(nbytes: int) -> None:
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, nbytes)
        mallopt(_TRIM_THRESHOLD, 2 * nbytes)
