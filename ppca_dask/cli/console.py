"""What a command shows while it works."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from types import MethodType
from typing import TYPE_CHECKING, Any

from ppca_dask.engine.resources import active_client
from ppca_dask.storage.redaction import redact

if TYPE_CHECKING:
    from distributed import Client


def say(args: Namespace, text: str) -> None:
    if not getattr(args, "quiet", False):
        print(redact(text), flush=True)


def wants_progress(args: Namespace) -> bool:
    """Bars are for a terminal: in a batch job's log they are noise."""
    return sys.stderr.isatty() and not getattr(args, "quiet", False)


def progress_bar(args: Namespace, description: str) -> AbstractContextManager[Any]:
    """A bar for the lazy results that are computed inside the block."""
    if not wants_progress(args):
        return nullcontext()
    import dask
    from tqdm.dask import TqdmCallback

    if client := active_client():
        # A cluster calls none of Dask's callbacks. As a method, this still tells whose it is.
        return dask.config.set(scheduler=MethodType(_get_with_bar, client))
    return TqdmCallback(desc=description, leave=False)


def _get_with_bar(client: Client, graph: Any, keys: Any, **options: Any) -> Any:
    from distributed import progress

    futures = client.get(graph, keys, sync=False, **options)
    with redirect_stdout(sys.stderr):
        progress(futures, notebook=False)
    return client.gather(futures)
