"""What a command shows while it works."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tqdm.dask import TqdmCallback

from ppca_dask.engine.redaction import redact


def say(args: Namespace, text: str) -> None:
    if not getattr(args, "quiet", False):
        print(redact(text), flush=True)


def wants_progress(args: Namespace) -> bool:
    """Bars are for a terminal: in a batch job's log they are noise."""
    return sys.stderr.isatty() and not getattr(args, "quiet", False)


def progress_bar(args: Namespace, description: str) -> AbstractContextManager[Any]:
    """A bar for the lazy results that are computed inside the block, on threads."""
    return TqdmCallback(desc=description, leave=False) if wants_progress(args) else nullcontext()
