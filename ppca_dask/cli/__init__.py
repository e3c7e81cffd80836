"""The ``ppca-dask`` command."""

from __future__ import annotations

import gc
import io
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from ppca_dask.cli.parser import PROGRAM, parse
from ppca_dask.storage.redaction import redact

FAILED = 1
INTERRUPTED = 130

# The library raises these with a message that stands alone.
_EXPLAINED = (ValueError, TypeError, OSError, ImportError, MemoryError)


@contextmanager
def _quick_imports() -> Iterator[None]:
    """For a process that runs nothing but the command."""
    # What imports make lives to the end. Searching it for cycles, as it grows and again on the way
    # out, would take a quarter of a short command's time.
    gc.disable()
    # Dask tries this, only to warn of its use, and so loads SciPy's FFTs and special functions.
    sys.modules["scipy.fftpack"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["scipy.fftpack"]
        gc.freeze()
        gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on standard error: a name that the terminal cannot show must not stop the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = parse(argv)
    except SystemExit as stop:
        return int(stop.code or 0)

    def report(kind: str, text: str) -> None:
        line = " ".join(redact(text, args.storage_options).split())
        print(f"{PROGRAM}: {kind}: {line}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: report("warning", str(message))
            # Imported only now, so that --help and usage errors answer at once.
            with _quick_imports() if argv is None else nullcontext():
                command = import_module(f"{__name__}.{args.command}")
            command.run(args)
    except KeyboardInterrupt:
        print(f"{PROGRAM}: interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if args.traceback:
            print(redact(traceback.format_exc(), args.storage_options), file=sys.stderr)
        explained = isinstance(error, _EXPLAINED) and str(error)
        report("error", explained or f"{type(error).__name__}: {error} (--traceback shows where)")
        return FAILED
    return 0
