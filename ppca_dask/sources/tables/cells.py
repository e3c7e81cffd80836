"""The cells of a table in text: exact numbers, and the columns that are not plainly numbers."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ppca_dask.sources.tables.dialect import MISSING, Dialect, rows_of

_CELLS_AT_ONCE = 2**16
_GAPS = dict.fromkeys([*MISSING, *map(str.upper, MISSING)], "nan")
SWAPPED_MARKS = str.maketrans(",.", ".,")


@dataclass(frozen=True)
class Cells:
    lines: np.ndarray
    """Where each row stands in the file."""
    numbers: np.ndarray
    """(rows, columns), with NaN for a gap and in the columns of `texts`."""
    texts: dict[int, np.ndarray]

    @classmethod
    def of(cls, text: str, dialect: Dialect, name: str, as_text: Collection[int]) -> "Cells":
        """Columns other than those `as_text` are numbers if every cell is one, or is a gap."""
        plain = np.ones(len(dialect.header), bool)
        plain[list(as_text)] = False
        lines, numbers, texts = [], [], []
        for at, cells in _batches(text, dialect, name):
            if (found := floats(cells[:, plain], dialect.decimal)) is None:
                plain[plain] = [floats(c, dialect.decimal) is not None for c in cells.T[plain]]
                found = floats(cells[:, plain], dialect.decimal)
            lines += at
            numbers.append(np.full(cells.shape, np.nan))
            numbers[-1][:, plain] = found
            texts.append(cells[:, ~plain])
        others = np.flatnonzero(~plain).tolist()
        if texts[0].shape[1] < len(others):  # The cells above the first text are wanted too.
            del numbers, texts
            return cls.of(text, dialect, name, others)
        columns = dict(zip(others, np.vstack(texts).T, strict=True))
        return cls(np.array(lines, int), np.vstack(numbers), columns)


def floats(cells: np.ndarray, decimal: str) -> np.ndarray | None:
    """None unless each is a plain number or a gap. Before 3.1, pandas is slower or is inexact."""
    given = cells.ravel().tolist()
    words: list[Any] = list(map(_GAPS.get, given, given))
    if "_" in (joined := "\0".join(words)):  # Python would read 2020_01 as a number.
        return None
    if decimal == "," and words:
        words = joined.translate(SWAPPED_MARKS).split("\0")
    try:
        return np.fromiter(map(float, words), np.float64, cells.size).reshape(cells.shape)
    except ValueError:
        return None


def _batches(text: str, dialect: Dialect, name: str) -> Iterator[tuple[list[int], np.ndarray]]:
    """Lines and their cells. A short row is never filled up: its cells may have slipped."""
    reader, width = rows_of(text, dialect.separator, end="\n"), len(dialect.header)
    lines: list[int] = []
    rows: list[list[str]] = []

    def batch() -> tuple[list[int], np.ndarray]:
        cells = np.fromiter(chain.from_iterable(rows), object, len(rows) * width)
        return lines, cells.reshape(-1, width)

    for row in reader:
        if reader.line_num <= dialect.skipped:
            continue
        if len(row) != width and any(map(str.strip, row[width:] or row)):
            raise ValueError(
                f"Line {reader.line_num} of {name} has {len(row)} cells, but the table has {width} "
                "columns. Complete it or delete it, and put quotes round text with separators."
            )
        if len(row) >= width:
            lines.append(reader.line_num)
            rows.append(row[:width])
        if len(rows) * width >= _CELLS_AT_ONCE:
            yield batch()
            lines, rows = [], []
    if row:  # The empty line at the end has become part of a cell.
        raise ValueError(f"{name} is not a readable table: it ends inside quotes. Close them.")
    yield batch()
