"""How a table in text is laid out: what parts its cells, and where its header and rows begin."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from itertools import islice
from typing import Any
from unicodedata import normalize

import numpy as np

from ppca_dask.sources.tables.table import names_rows

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
MISSING = {"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", *".?-–—"}

_SEPARATORS = "\t;|, "
_SAMPLED_ROWS = 200
_DECIMAL_COMMA = re.compile(r"[-+−]?\d*([.\s]\d{3})*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str
    header: list[str]
    """A name for each column, which is empty if the file gives it none."""
    skipped: int
    """The lines above the first sample."""

    @classmethod
    def of(cls, text: str, name: str) -> "Dialect":
        separator = separator_of(text)
        reader = rows_of(text, separator)
        rows = [(reader.line_num, [*map(str.strip, r)]) for r in islice(reader, _SAMPLED_ROWS)]
        width = _usual_width([row for _, row in rows])[0]
        while rows and _is_title(rows[0][1], width):
            del rows[0]
        if not rows:
            raise ValueError(f"{name} holds no table. It needs a column for each feature.")
        (line, header), body = rows[0], [row for _, row in rows[1:] if any(row)]
        decimal = _decimal([cell for row in body for cell in row], separator)
        if not _is_header(header, f"Line {line} of {name}"):
            return cls(separator, decimal, [f"column_{at + 1}" for at in range(width)], line - 1)
        if body and all(len(row) == len(header) + 1 for row in body):
            # R gives its row names no heading, and some writers end each row with a separator.
            header = ["", *header] if any(row[-1] for row in body) else [*header, ""]
        return cls(separator, decimal, [normalize("NFC", cell) for cell in header], line)


def separator_of(text: str) -> str:
    return max(_SEPARATORS, key=lambda separator: _regular_rows(text, separator))


def rows_of(text: str, separator: str) -> Any:
    # StringIO would take four bytes for each character.
    lines = TextIOWrapper(BytesIO(text.encode()), "utf-8")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    return (Counter(len(row) for row in rows if len(row) > 1).most_common(1) or [(1, 0)])[0]


def _regular_rows(text: str, separator: str) -> tuple[bool, bool, int]:
    """A separator cuts most rows alike. Spaces do so in dates too, so they come last."""
    try:
        rows = list(filter(None, islice(rows_of(text[: 2**22], separator), _SAMPLED_ROWS)))
    except csv.Error:
        return False, False, 0
    count = _usual_width(rows)[1]
    return 2 * count >= len(rows), separator != " ", count


def _is_title(row: list[str], width: int) -> bool:
    """A title, a comment, an empty row or Excel's `sep=;`."""
    cells = [cell for cell in row if cell]
    if len(cells) == 1 and (_NUMBER.fullmatch(cells[0]) or (width <= 2 and row[-1] and row[1:])):
        return False
    return len(cells) < min(width, 2) or row[0].startswith("# ")


def _decimal(cells: list[str], separator: str) -> str:
    """1,234 may be a thousand, except where semicolons show that commas are decimal marks."""
    commas = filter(_DECIMAL_COMMA.fullmatch, cells)
    return "," if any(separator == ";" or not _GROUPED.fullmatch(c) for c in commas) else "."


def _is_header(row: list[str], where: str) -> bool:
    """Columns may be named by numbers, such as years or wavelengths."""
    numbers = np.array([float(c.replace(",", ".").replace("−", "-")) for c in row if _is_number(c)])
    words = [cell for cell in row if cell.lower() not in MISSING and not _is_number(cell)]
    if len(words) > len(numbers) or (row[0] and names_rows(row[0], 0)):
        return True
    steps = np.diff(numbers)
    ordered = len(steps) > 0 and ((steps > 0).all() or (steps < 0).all())
    if ordered and (not row[0] or np.array_equal(numbers, np.arange(len(row)))):
        return True
    if ordered and len(steps) > 2 and np.allclose(steps, steps[0], rtol=0.02):
        return True
    if ordered or words:
        raise ValueError(
            f"{where} could be the names of the columns or the first sample. Give the table a "
            "header in which the names are not numbers."
        )
    return False


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))
