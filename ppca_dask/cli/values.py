"""Turn the text of a flag into its value. Like the parser, this imports nothing heavy."""

from __future__ import annotations

import json
import re
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any

# A time of day is matched whole, so that its colons do not end the label.
_LABEL = r"(?:-\d\dT\d\d(?::\d\d(?!\d)){1,2}|[^:])*+"
_CORRECTIONS: dict[str, bool | str] = {"auto": "auto", "yes": True, "no": False}
_INITIALS = "JFMAMJJASOND"


class LabelFile(list[str]):
    """The labels in a file, one to a line. It keeps its path, which no output may replace."""

    def __init__(self, path: str) -> None:
        from ppca_dask.storage.locations import local_path, locate
        from ppca_dask.storage.text import read_text

        lines = read_text(locate(local_path(path))).split("\n")
        super().__init__(line.strip() for line in lines if line.strip())
        self.path = path


def n_components(text: str) -> int | float | str:
    if text in ("cv", "mle"):
        return text
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(
            f"expected a count, a fraction, 'cv' or 'mle', got {text!r}"
        ) from None


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def target(text: str) -> float | str:
    return text if text == "median" else float(text)


def correction(text: str) -> bool | str:
    if text not in _CORRECTIONS:
        raise ArgumentTypeError(f"expected auto, yes or no, got {text!r}")
    return _CORRECTIONS[text]


def color(text: str) -> str | LabelFile:
    return _label_file(text[1:]) if text.startswith("@") else text


def components(text: str) -> list[int]:
    """Numbered from 1, as they are printed, and returned from 0."""
    return [count(re.sub(r"(?i)^(PC|RC|EOF|F)", "", part.strip())) - 1 for part in text.split(",")]


def months(text: str) -> list[int]:
    """Numbers, ranges of them that may cross the new year, or the initials of a run."""
    found = []
    for part in text.upper().replace(" ", "").split(","):
        starts = [at for at in range(12) if (2 * _INITIALS).startswith(part, at)]
        if ends := re.fullmatch(r"(0?[1-9]|1[012])(?:[-:](0?[1-9]|1[012]))?", part):
            first, length = int(ends[1]) - 1, (int(ends[2] or ends[1]) - int(ends[1])) % 12 + 1
        elif len(starts) == 1:
            first, length = starts[0], len(part)
        else:
            raise ArgumentTypeError(f"expected months such as 12,1,2 or 11:3 or DJF, got {text!r}")
        found += [(first + step) % 12 + 1 for step in range(length)]
    return found


def size(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def storage_options(text: str) -> dict[str, Any]:
    """A JSON object, or @FILE that holds one. No message repeats it: it may hold a secret."""
    try:
        options = json.loads(Path(text[1:]).read_bytes() if text.startswith("@") else text)
    except OSError as error:
        raise ArgumentTypeError(f"cannot read the file: {error.strerror}") from None
    except ValueError as error:
        raise ArgumentTypeError(f"not valid JSON: {error}") from None
    if not isinstance(options, dict):
        raise ArgumentTypeError(f"expected a JSON object, got {type(options).__name__}")
    return options


def label_selection(text: str) -> tuple[str, slice | list[str]]:
    """NAME=START:STOP, NAME=A,B,… or NAME=@FILE, as a name and a range or a list of labels."""
    name, _, wanted = text.partition("=")
    if name and wanted.startswith("@"):
        return name, _label_file(wanted[1:])
    if name and wanted and re.fullmatch(_LABEL, wanted):
        return name, [label.strip() for label in wanted.split(",")]
    if name and (ends := re.fullmatch(f"({_LABEL}):({_LABEL})", wanted)):
        return name, slice(*(end or None for end in ends.groups()))
    raise ArgumentTypeError(
        f"expected NAME=START:STOP, NAME=A,B or, for labels with colons, NAME=@FILE, got {text!r}"
    )


def period(text: str) -> tuple[str | None, str | None]:
    if not (ends := re.fullmatch(f"({_LABEL}):({_LABEL})", text)):
        raise ArgumentTypeError(f"expected START:STOP, such as 1991:2020, got {text!r}")
    return ends[1] or None, ends[2] or None


def _label_file(path: str) -> LabelFile:
    try:
        labels = LabelFile(path)
    except OSError as error:
        raise ArgumentTypeError(f"cannot read {path!r}: {error.strerror}") from None
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if not labels:
        raise ArgumentTypeError(f"{path!r} is empty: it needs one label to a line")
    return labels


def position_selection(text: str) -> tuple[str, slice]:
    """DIM=START:STOP[:STEP], as a dimension and a slice."""
    dim, _, wanted = text.partition("=")
    parts = wanted.split(":")
    if not dim or len(parts) not in (2, 3) or any(_is_not_position(part) for part in parts):
        raise ArgumentTypeError(f"expected DIM=START:STOP[:STEP] in whole numbers, got {text!r}")
    span = slice(*(int(part) if part else None for part in parts))
    if span.step == 0:
        raise ArgumentTypeError(f"expected a STEP other than 0, got {text!r}")
    return dim, span


def _is_not_position(text: str) -> bool:
    return bool(text) and not text.removeprefix("-").isdecimal()
