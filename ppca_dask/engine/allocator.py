"""Steer glibc's allocator: reuse freed memory within a pass, and give it back afterwards.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_ set, after which glibc hands every freed
array back to the system, and faults the next one in page by page. That doubles the time of EM.
"""

import ctypes
import os
import platform
import threading
import time
from functools import cache

_TRIM, _MMAP = -1, -3  # mallopt's names for the two thresholds
_REUSING = {_MMAP: 2**25, _TRIM: 2**26}  # where glibc settles when it is left alone
_IDLE_SECONDS = 3.0

_lock = threading.Lock()
_until = 0.0


@cache
def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def return_memory() -> None:
    """Hand back what is free. Each thread's arena would otherwise keep its own high water."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _as_started() -> dict[int, int]:
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or not _is_glibc():
        return {}
    return {_MMAP: int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17)), _TRIM: int(trim)}


def reuse_memory() -> None:
    """Reuse freed memory until a few seconds after the last call, then do as before."""
    global _until
    if not _as_started():
        return
    with _lock:
        if not _until:
            _set(_REUSING)
            threading.Thread(target=_restore_when_idle, daemon=True).start()
        _until = time.monotonic() + _IDLE_SECONDS


def _restore_when_idle() -> None:
    global _until
    while True:
        time.sleep(_IDLE_SECONDS / 2)
        with _lock:
            if time.monotonic() > _until:
                _set(_as_started())
                return_memory()
                _until = 0.0
                return


def _set(thresholds: dict[int, int]) -> None:
    for name, size in thresholds.items():
        ctypes.CDLL(None).mallopt(name, size)
