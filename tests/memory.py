"""The memory that the process itself takes, as the system counts it."""

import gc
from pathlib import Path

import dask
import pytest

from ppca_dask.engine.resources import return_memory


def _status(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def peak_growth(work):
    """How far the resident size rises while `work` runs on two threads, and its result.

    It runs twice, because the first run also loads modules and BLAS's own buffers.
    """
    if not Path("/proc/self/clear_refs").exists():
        pytest.skip("only Linux lets a process reset its peak memory")
    with dask.config.set(scheduler="threads", num_workers=2):
        work()
        gc.collect()
        return_memory()
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
        result = work()
    return _status("VmHWM") - before, result
