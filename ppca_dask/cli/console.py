"""What a command shows while it works."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from functools import partial
from typing import Any

import dask
from distributed import Client, progress
from tqdm.dask import TqdmCallback

from ppca_dask.engine.resources import active_client
from ppca_dask.storage.redaction import redact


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
    if client := active_client():
        # A cluster calls none of Dask's callbacks.
        return dask.config.set(scheduler=partial(_get_with_bar, client))
    return TqdmCallback(desc=description, leave=False)


def _get_with_bar(client: Client, graph: Any, keys: Any, **options: Any) -> Any:
    futures = client.get(graph, keys, sync=False, **options)
    with redirect_stdout(sys.stderr):
        progress(futures, notebook=False)
    return client.gather(futures)
