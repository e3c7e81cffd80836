"""The memory that some work takes, as the system counts it and as Python does."""

import gc
import tracemalloc
from pathlib import Path

import dask
import pytest

from ppca_dask.engine.allocator import return_memory

# glibc keeps freed memory for each thread, in an amount that depends on what ran before.
_KEPT_FREE = 32e6


def _status(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def peak_growth(work):
    """The most bytes that `work` holds on two threads, and its result.

    That is the rise in the process's resident size, less what the allocator may keep, and never
    less than the arrays themselves. It runs twice, because the first run also loads modules.
    """
    if not Path("/proc/self/clear_refs").exists():
        pytest.skip("only Linux lets a process reset its peak memory")
    with dask.config.set(scheduler="threads", num_workers=2):
        work()
        gc.collect()
        return_memory()
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
        tracemalloc.start()
        try:
            result = work()
            allocated = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    return max(_status("VmHWM") - before - _KEPT_FREE, allocated), result
