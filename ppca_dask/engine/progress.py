"""One line of progress, on a terminal or in a notebook."""

import os
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
_COLUMNS = 90
_SECONDS_ON_SCREEN, _SECONDS_IN_LOG = 0.1, 10  # between redraws: a log keeps every one


class Progress:
    """A bar that starts again with each pass, beside the latest objective and residual."""

    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self._bar: tqdm | None = None
        self._passes = 0
        self._lock = threading.Lock()

    def start(self, label: str, total: int) -> None:
        if not self.shown:
            return
        self._passes += 1
        title = f"pass {self._passes}: {label}"
        if self._bar is None:
            self._bar = _open_bar(title, total)
        self._bar.set_description_str(title, refresh=False)
        self._bar.n = self._bar.last_print_n = 0
        self._bar.total = total
        self._bar.update(0)

    def advance(self, count: int = 1) -> None:
        if self._bar is not None:
            with self._lock:
                # A look at the first strip, between passes, belongs to none of them.
                self._bar.update(min(count, self._bar.total - self._bar.n))

    def note(self, objective: float, residual: float) -> None:
        if self._bar is not None:
            text = f"objective {objective:.8g}, residual {residual:.1e}"
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update(0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _open_bar(title: str, total: int) -> "tqdm":
    from tqdm import tqdm

    # A notebook paints standard error red, as it would a warning.
    notebook = type(sys.stdout).__module__.startswith("ipykernel")
    columns = None if notebook else _terminal_columns()
    return tqdm(
        desc=title,
        total=total,
        bar_format=_FORMAT,
        file=sys.stdout if notebook else sys.stderr,
        # Left to itself, tqdm draws nothing on a terminal that reports no size.
        ncols=min(columns or _COLUMNS, _COLUMNS) - 1,
        nrows=24,
        miniters=0,
        mininterval=_SECONDS_IN_LOG if columns is None and not notebook else _SECONDS_ON_SCREEN,
    )


def _terminal_columns() -> int | None:
    """None if standard error is not a terminal."""
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns
    except (AttributeError, OSError, ValueError):
        return None
