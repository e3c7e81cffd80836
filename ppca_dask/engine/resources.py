"""The cores and memory that a job may use: here, or on the active cluster.

Dask is imported only where it could matter, so that a fit in memory does without it.
"""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import psutil

if TYPE_CHECKING:
    from distributed import Client

_SHARE = 0.5  # of the machine or container: the user's own data needs room too
_SPILL_AT = 0.68  # a worker starts spilling at 70% of its limit
_INTERPRETER = 180e6  # a worker with this package's imports
_CONTAINER_LIMITS = ("memory.max", "memory.high", "memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Resources:
    """`threads` and `memory` are those of one process that runs tasks."""

    threads: int
    memory: float
    client_memory: float
    workers: int = 1
    client: "Client | None" = None


class InsufficientMemory(MemoryError, ValueError):
    """The request cannot be met within the memory limit."""


def find_resources(memory_limit: Any, lazy: bool, wait: bool = True) -> Resources:
    """What is available. Data that is already in this process is never sent to a cluster.

    Without `wait`, a cluster that has no workers yet is taken to be like this machine.
    """
    asked = None if memory_limit is None else parse_memory(memory_limit)
    here = asked or _SHARE * _machine_memory()
    client, workers = active_client() if lazy else None, []
    if client is not None and (wait or not client.asynchronous):
        with waiting_on_cluster():
            workers = running_workers(client, wait)
    if not workers:
        return Resources(local_threads(), here, here)
    limit = min(worker["memory_limit"] or _machine_memory() for worker in workers)
    room = max(_SPILL_AT * limit - _INTERPRETER, limit / 4)
    threads = [worker["nthreads"] for worker in workers]
    return Resources(max(threads), min(asked or room, room), here, len(workers), client)


def running_workers(client: "Client", wait: bool = True) -> list[dict[str, Any]]:
    """Each worker process's `nthreads` and `memory_limit`."""
    # Not `scheduler_info`, whose answer a timer may replace with a shortened list.
    while not (found := client.sync(client.scheduler.identity, n_workers=-1)["workers"]) and wait:
        # A cluster that scales on demand has no workers until it is given a task.
        client.submit(int, key=f"wait-for-worker-{uuid4().hex}").result()
    workers = list(found.values())
    if workers and getattr(client.cluster, "processes", True) is False:
        # They share this process, and each compares the whole of it with its own limit.
        return [{**workers[0], "nthreads": sum(worker["nthreads"] for worker in workers)}]
    return workers


def waiting_on_cluster() -> AbstractContextManager[Any]:
    """A fit that is itself a task must give up its thread, which its own tasks may need."""
    from distributed import worker_client

    from ppca_dask.engine.dask_internals import inside_a_task

    return worker_client() if inside_a_task() else nullcontext()


def local_threads() -> int:
    if "dask" in sys.modules or "DASK_NUM_WORKERS" in os.environ:
        import dask.system

        return dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    return _cores()


@cache
def _cores() -> int:
    import joblib

    return joblib.cpu_count()


@cache
def _machine_memory() -> int:
    files = [Path("/sys/fs/cgroup", name) for name in _CONTAINER_LIMITS]
    limits = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def active_client() -> "Client | None":
    # Asking Dask would import distributed, without which no client can have been made.
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


def parse_memory(limit: Any) -> float:
    try:
        size = float(limit) if isinstance(limit, Real) else _parse_bytes(limit)
    except (ValueError, TypeError, AttributeError):
        size = 0
    if not 0 < size < float("inf") or isinstance(limit, bool):
        raise ValueError(
            f'memory_limit={limit!r} is not a size. Give a number of bytes, or text such as "2GB".'
        )
    return size


def _parse_bytes(text: str) -> int:
    from dask.utils import parse_bytes

    return parse_bytes(text)
