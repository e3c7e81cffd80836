"""Where a command's tasks run."""

from __future__ import annotations

import logging
import signal
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

# A Dask scheduler runs whatever it is sent, so ours must not be reachable from other machines.
LOOPBACK = "127.0.0.1"
# Where glibc settles by itself. Dask's own setting has it hand every freed array back to the
# system, and fault the next one in page by page.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": 2**25, "MALLOC_TRIM_THRESHOLD_": 2**26}
WORKER_ALLOCATOR = {
    f"distributed.nanny.pre-spawn-environ.{key}": size for key, size in ALLOCATOR.items()
}


@contextmanager
def cluster(args: Namespace) -> Iterator[Client | None]:
    """Make the cluster that the flags ask for the active one. With neither flag, threads run."""
    if not (args.scheduler or args.workers):
        import dask.threaded

        # Unless it is given its scheduler, Dask imports `distributed` to look for a client.
        with dask.config.set(scheduler=dask.config.get("scheduler", None) or dask.threaded.get):
            yield None
        return
    from distributed import Client

    # After Ctrl-C, asyncio would log a traceback for each request that the client gave up.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        scheduler = args.scheduler or stack.enter_context(_local_cluster(args.workers))
        yield stack.enter_context(Client(scheduler))


def _local_cluster(workers: int) -> LocalCluster:
    import dask
    from distributed import LocalCluster

    # A terminal sends Ctrl-C to the workers too. They inherit this setting, so that they wait
    # for us to close them and do not each die with a traceback.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with dask.config.set(WORKER_ALLOCATOR):
            return LocalCluster(
                n_workers=workers,
                host=LOOPBACK,
                dashboard_address=f"{LOOPBACK}:0",
                worker_dashboard_address=f"{LOOPBACK}:0",
                # Workers would log a failed task's traceback unredacted; `main` reports it.
                silence_logs=logging.CRITICAL,
            )
    finally:
        signal.signal(signal.SIGINT, handler)
