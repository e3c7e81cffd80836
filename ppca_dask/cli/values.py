"""Turn the text of a flag into its value. Like the parser, this imports nothing heavy."""

from __future__ import annotations

import json
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any


def n_components(text: str) -> int | float | str:
    if text == "mle":
        return text
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a count, a fraction or 'mle', got {text!r}") from None


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def size(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def storage_options(text: str) -> dict[str, Any]:
    """A JSON object, or @FILE that holds one. No message repeats it: it may hold a secret."""
    try:
        options = json.loads(Path(text[1:]).read_text() if text.startswith("@") else text)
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
        try:
            lines = Path(wanted[1:]).read_text(encoding="utf-8-sig").splitlines()
        except OSError as error:
            raise ArgumentTypeError(f"cannot read {wanted[1:]!r}: {error.strerror}") from None
        return name, [line.strip() for line in lines if line.strip()]
    if not name or not wanted or wanted.count(":") > 1:
        raise ArgumentTypeError(f"expected NAME=START:STOP, NAME=A,B or NAME=@FILE, got {text!r}")
    if ":" in wanted:
        return name, slice(*(end or None for end in wanted.split(":")))
    return name, wanted.split(",")


def position_selection(text: str) -> tuple[str, slice]:
    """DIM=START:STOP[:STEP], as a dimension and a slice."""
    dim, _, wanted = text.partition("=")
    parts = wanted.split(":")
    if not dim or len(parts) not in (2, 3) or any(_is_not_position(part) for part in parts):
        raise ArgumentTypeError(f"expected DIM=START:STOP[:STEP] in whole numbers, got {text!r}")
    return dim, slice(*(int(part) if part else None for part in parts))


def _is_not_position(text: str) -> bool:
    return bool(text) and not text.removeprefix("-").isdecimal()
