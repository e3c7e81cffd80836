"""The cores and memory that a fit may use: here, or on the active cluster."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any
from uuid import uuid4

import dask
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.task_spec import Task
from dask.utils import parse_bytes
from distributed import Client, worker_client
from distributed.system import MEMORY_LIMIT
from distributed.utils import thread_state

_SHARE = 0.5  # of the machine or container: the user's own data needs room too
_SPILL_AT = 0.68  # a worker starts spilling at 70% of its limit
_INTERPRETER = 180e6  # a worker with this package's imports


@dataclass(frozen=True)
class Resources:
    """`threads` and `memory` are those of one process that runs tasks."""

    threads: int
    memory: float
    client_memory: float
    workers: int = 1
    client: Client | None = None


def find_resources(memory_limit: Any, lazy: bool) -> Resources:
    """What is available. Data that is already in this process is never sent to a cluster."""
    asked = None if memory_limit is None else parse_memory(memory_limit)
    here = asked or _SHARE * MEMORY_LIMIT
    client = active_client() if lazy else None
    if client is None:
        return Resources(local_threads(), here, here)
    with waiting_on_cluster():
        workers = running_workers(client)
    limit = min(worker["memory_limit"] or MEMORY_LIMIT for worker in workers)
    room = max(_SPILL_AT * limit - _INTERPRETER, limit / 4)
    threads = [worker["nthreads"] for worker in workers]
    return Resources(max(threads), min(asked or room, room), here, len(workers), client)


def running_workers(client: Client) -> list[dict[str, Any]]:
    """Each worker process's `nthreads` and `memory_limit`. Waits until there is one."""
    # Not `scheduler_info`, whose answer a timer may replace with a shortened list.
    while not (found := client.sync(client.scheduler.identity, n_workers=-1)["workers"]):
        # A cluster that scales on demand has no workers until it is given a task.
        client.get({(key := f"wait-for-worker-{uuid4().hex}"): Task(key, int)}, key)
    workers = list(found.values())
    if getattr(client.cluster, "processes", True) is False:
        # They share this process, and each compares the whole of it with its own limit.
        return [{**workers[0], "nthreads": sum(worker["nthreads"] for worker in workers)}]
    return workers


def waiting_on_cluster() -> AbstractContextManager[Any]:
    """A fit that is itself a task must give up its thread, which its own tasks may need."""
    return worker_client() if getattr(thread_state, "key", None) else nullcontext()


def local_threads() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


def active_client() -> Client | None:
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def parse_memory(limit: Any) -> float:
    try:
        size = float(limit) if isinstance(limit, Real) else parse_bytes(limit)
    except (ValueError, TypeError, AttributeError):
        size = 0
    if not 0 < size < float("inf") or isinstance(limit, bool):
        raise ValueError(
            f'memory_limit={limit!r} is not a size. Give a number of bytes, or text such as "2GB".'
        )
    return size
