"""Share the cores between tasks and BLAS, and hold back tasks that memory has no room for."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from math import inf
from typing import Any

from threadpoolctl import ThreadpoolController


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
        _share_limit()
    try:
        yield
    finally:
        with _limited.changed:
            _limited.count -= 1
            if not _limited.count:
                _set_threads(_limited.original)


def _share_limit() -> None:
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
def as_task(in_flight: float = inf) -> Iterator[None]:
    """Work on one core, in one of Dask's threads, once fewer than `in_flight` others do."""
    with _running.changed:
        _running.changed.wait_for(lambda: _running.count < in_flight)
        _running.count += 1
    try:
        with blas_threads(1):
            yield
    finally:
        with _running.changed:
            _running.count -= 1
            _running.changed.notify_all()


def in_order(calls: Iterable[Callable[[], Any]], threads: int, ahead: int) -> Iterator[Any]:
    """Run calls on threads and yield their results in order, holding at most `ahead` of them."""
    if threads == 1:
        yield from (call() for call in calls)
        return
    pool = thread_pool(threads)
    pending: deque[Future[Any]] = deque()
    try:
        for call in calls:
            pending.append(pool.submit(call))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def thread_pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "ppca-dask", initializer=_share_limit)
