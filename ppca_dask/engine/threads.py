"""Share the cores between tasks and BLAS, and hold back tasks that memory has no room for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from ppca_dask.engine.allocator import reuse_memory


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Users:
    """How many threads are inside a `with` block. BLAS's setting is the whole process's."""

    def __init__(self) -> None:
        self.count = 0
        self.changed = threading.Condition()
        self.limit: Any = None


_limited, _running = _Users(), _Users()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS. The first thread to enter sets the limit, and the last to leave lifts it."""
    with _limited.changed:
        if not _limited.count:
            allowed = min((library.num_threads for library in _blas().lib_controllers), default=1)
            _limited.limit = _blas().limit(limits=min(count, allowed))
        _limited.count += 1
    try:
        yield
    finally:
        with _limited.changed:
            _limited.count -= 1
            if not _limited.count:
                _limited.limit.restore_original_limits()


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
