"""The memory that the process itself takes, as the system counts it."""

import ctypes
import gc
import platform
from contextlib import contextmanager
from pathlib import Path

import dask
import pytest

from ppca_dask.engine.resources import return_memory


def _status(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


@contextmanager
def _keeping_nothing_free():
    """glibc otherwise keeps some tens of megabytes of freed memory, by chance and by thread.

    That is as much as these tests' whole limits. The benchmarks measure with it.
    """
    mallopt, trim, mmap = ctypes.CDLL(None).mallopt, -1, -3
    mallopt(trim, 2**20), mallopt(mmap, 2**19)
    try:
        yield
    finally:
        mallopt(trim, 2**26), mallopt(mmap, 2**25)  # Where it settles by itself.


def peak_growth(work):
    """How far the resident size rises while `work` runs on two threads, and its result.

    It runs twice, because the first run also loads modules and BLAS's own buffers.
    """
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("only Linux lets a process reset its peak memory")
    with dask.config.set(scheduler="threads", num_workers=2), _keeping_nothing_free():
        work()
        gc.collect()
        return_memory()
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
        result = work()
    return _status("VmHWM") - before, result
