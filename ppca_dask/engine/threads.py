"""Share the cores between tasks and BLAS, and hold back tasks that memory has no room for."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from ppca_dask.engine.allocator import reuse_memory


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Users:
    """How many threads are inside a `with` block."""

    def __init__(self) -> None:
        self.count = 0
        self.changed = threading.Condition()


class _BlasUsers(_Users):
    original: Sequence[int] = ()
    limit = 1


_limited, _running = _BlasUsers(), _Users()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS. The first thread to enter sets the limit, and the last to leave lifts it."""
    with _limited.changed:
        if not _limited.count:
            _limited.original = [library.num_threads for library in _blas()]
            _limited.limit = min([count, *_limited.original])
        _limited.count += 1
        share_limit()
    try:
        yield
    finally:
        with _limited.changed:
            _limited.count -= 1
            if not _limited.count:
                _set_threads(_limited.original)


def share_limit() -> None:
    """Apply the limit to this thread too. Some builds of BLAS keep one for each thread."""
    with _limited.changed:
        if _limited.count:
            _set_threads([_limited.limit] * len(_limited.original))


def _set_threads(counts: Sequence[int]) -> None:
    for library, count in zip(_blas(), counts, strict=True):
        # threadpoolctl 3.8 ignores all but the thread that first set OpenBLAS, until it lets go.
        let_go = getattr(library, "clear_controlling_thread", lambda force: None)
        if library.num_threads != count:
            let_go(force=True)
            library.set_num_threads(count)
            let_go(force=True)


@contextmanager
def as_task() -> Iterator[None]:
    """The setting for numerical work in one of Dask's threads, which has one core."""
    reuse_memory()
    with blas_threads(1):
        yield


@contextmanager
def one_of(in_flight: int) -> Iterator[None]:
    """Wait until fewer than `in_flight` tasks are running in this process."""
    with _running.changed:
        _running.changed.wait_for(lambda: _running.count < in_flight)
        _running.count += 1
    try:
        yield
    finally:
        with _running.changed:
            _running.count -= 1
            _running.changed.notify_all()
