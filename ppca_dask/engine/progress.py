"""One line of progress, on a terminal or in a notebook."""

import sys

from tqdm import tqdm

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


class Progress:
    """A bar that starts again with each pass, beside the latest objective and residual."""

    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self._bar: tqdm | None = None
        self._passes = 0

    def start(self, label: str, total: int) -> None:
        if not self.shown:
            return
        self._passes += 1
        title = f"pass {self._passes}: {label}"
        if self._bar is None:
            # A notebook paints standard error red, as it would a warning.
            stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
            self._bar = tqdm(desc=title, total=total, bar_format=_FORMAT, file=stream)
        self._bar.set_description_str(title, refresh=False)
        self._bar.n = self._bar.last_print_n = 0
        self._bar.total = total
        self._bar.update(0)

    def advance(self, count: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(count)

    def note(self, objective: float, residual: float) -> None:
        if self._bar is not None:
            text = f"objective {objective:.8g}, residual {residual:.1e}"
            self._bar.set_postfix_str(text, refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
