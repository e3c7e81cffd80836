"""Open CSV and TSV files, which are read whole."""

import csv
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO

import numpy as np
import pandas as pd
import psutil
import xarray as xr

from ppca_dask.labels.dimensions import named_as_time
from ppca_dask.labels.layout import SAMPLE
from ppca_dask.sources.cf.variables import Wanted
from ppca_dask.sources.tables.dialect import MISSING, Dialect, rows_of
from ppca_dask.sources.tables.table import Table, as_dataset, chosen_columns, names_rows
from ppca_dask.storage.locations import Location
from ppca_dask.storage.text import read_text
from ppca_dask.text import format_size

# A number as a spreadsheet shows it, with its thousands, its currency or its sign of a limit.
_FORMATTED = r"[-+−<>~($€£'= ]*(\d{1,3}([,.'’ \xa0\u202f]\d{3})+|\d*)([.,]?\d+)([eE][-+]?\d+)?\W*"
_MEMORY_FOR_EACH_BYTE = 8
_IS_EXACT = [int(part) for part in pd.__version__.split(".")[:2]] >= [3, 1]
_AS_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")
_GROUPED = r"[-+]?\d{1,3}([,'’ ]\d{3})+(\.\d*)?"
_TOTAL = r"(grand )?(totals?|sum):?"
_ISO_DATE = r"\d{4}([-/])\d\d?(\1\d\d?([T ].+)?)?"
_BARE_DATE = r"(1[89]|2[01])\d{6}"


def open_text(files: Sequence[Location], wanted: Wanted, name: str) -> xr.Dataset:
    size = sum(file.fs.size(file.path) or 0 for file in files)
    if size > (limit := psutil.virtual_memory().total / _MEMORY_FOR_EACH_BYTE):
        raise ValueError(
            f"{name} has {format_size(size)} of text, which is read whole, and the limit on this "
            f"machine is {format_size(limit)}. Convert it to Parquet, which is read in parts."
        )
    return as_dataset([_table(file, wanted) for file in files], wanted)


def _table(file: Location, wanted: Wanted) -> Table:
    text = read_text(file).rstrip("\x1a")  # DOS's mark for the end of a file
    try:
        dialect = Dialect.of(text, file.name)
        lines = _lines(text, dialect, file.name)
        body = text.split("\n", dialect.skipped)[-1].encode() if lines else b""
        read, exact = partial(_read, body, dialect, lines), _exact(body, dialect.decimal)
        # A column of mixed types is read again below.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = read(decimal=dialect.decimal, na_values=MISSING, **exact)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(
            f"{file.name} is not a readable table ({error}). Check its quotes."
        ) from None
    # Spreadsheets save columns that were once touched, and are empty.
    given = {at: name for at, name in enumerate(dialect.header) if name or frame[at].notna().any()}
    names = {at: name or (f"column_{at + 1}" if at else SAMPLE) for at, name in given.items()}
    chosen = chosen_columns(wanted, list(names.values()), file.name)
    naming = {at for position, at in enumerate(given) if names_rows(given[at], position)}
    unparsed = [at for at in names if at in naming or frame[at].dtype.kind not in "iuf"]
    cells = read(usecols=unparsed, dtype=object, na_filter=False) if unparsed else {}
    features, labels = {}, {}
    for at, name in names.items():
        column = cells[at].fillna("").str.strip().rename(name) if at in cells else frame[at]
        is_label = name not in chosen if chosen else at in naming
        if at in cells and not is_label:
            column = _numbers(column, dialect.decimal, file.name, required=bool(chosen))
        if is_label or column.dtype.kind not in "iuf":
            labels[name] = column
        else:
            features[name] = column
    order = chosen or list(features)
    columns = [features[name].to_numpy() for name in order]
    values = np.array(columns, float).reshape(len(order), len(frame)).T
    rows = pd.DataFrame(labels, frame.index)
    kept = _are_samples(frame, rows, values)
    rows = rows[kept].apply(_times, decimal=dialect.decimal) if labels else rows[kept]
    return Table(file.name, list(names.values()), rows, order, values[kept])


def _are_samples(cells: pd.DataFrame, labels: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    """Which rows are neither empty nor the totals of those above."""
    kept = cells.notna().any(axis=1).to_numpy(copy=True)
    if labels.columns.empty:
        # An empty row between others is then a sample of which nothing was seen.
        return np.logical_or.accumulate(kept[::-1])[::-1]
    for last in np.flatnonzero(kept)[-1:]:
        if any(re.fullmatch(_TOTAL, str(label), re.I) for label in labels.iloc[last]):
            sums = np.nansum(values[:last], axis=0)
            kept[last] = not np.isclose(values[last], sums, rtol=1e-3).any()
    return kept


def _lines(text: str, dialect: Dialect, name: str) -> list[int]:
    """The line of each sample. pandas would fill a short row, whose cells may have slipped."""
    width, separator = len(dialect.header), dialect.separator
    if '"' not in text and separator != " " and width > 1:
        counts = [line.count(separator) for line in text.removesuffix("\n").split("\n")]
        if set(counts[dialect.skipped :]) == {width - 1}:
            return list(range(dialect.skipped + 1, len(counts) + 1))
    reader, lines = rows_of(text, separator), []
    for row in reader:
        if reader.line_num <= dialect.skipped:
            continue
        if (len(row) < width and any(map(str.strip, row))) or any(map(str.strip, row[width:])):
            raise ValueError(
                f"Line {reader.line_num} of {name} has {len(row)} cells, but the table has {width} "
                "columns. Complete it or delete it, and put quotes round text with separators."
            )
        lines.append(reader.line_num if len(row) >= width else 0)
    return lines


def _exact(body: bytes, decimal: str) -> dict[str, str]:
    """Older pandas rounds wrongly beyond 15 digits or with an exponent, or else is slow."""
    digits = b"" if _IS_EXACT else body.translate(_AS_ZEROS, decimal.encode())
    return {"float_precision": "round_trip"} if b"0" * 16 in digits or b"0e" in digits else {}


def _read(body: bytes, dialect: Dialect, lines: list[int], **options: object) -> pd.DataFrame:
    """The samples, indexed by their lines, in columns that are numbered."""
    columns = range(len(dialect.header))
    frame = pd.read_csv(
        BytesIO(body),
        sep=dialect.separator,
        names=columns,
        index_col=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        **{"usecols": columns, **options},
    )
    frame.index = pd.Index(lines, int)
    return frame.drop(0) if 0 in lines else frame


def _numbers(cells: pd.Series, decimal: str, name: str, required: bool) -> pd.Series:
    """The column as numbers, or as it is if it holds labels. A mixture is an error."""
    seen = cells[~cells.str.lower().isin(MISSING)]
    plain = seen.str.normalize("NFKC").str.replace("−", "-")
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))
    # Beside a decimal mark, another mark can only part thousands.
    if plain.str.contains(".", regex=False).any():
        plain = plain.mask(
            plain.str.fullmatch(_GROUPED), plain.str.replace("[,'’ ]", "", regex=True)
        )
    wrong = seen[pd.to_numeric(plain, errors="coerce").isna()]
    if wrong.empty:
        return plain.astype(np.float64).reindex(cells.index)
    # Each text counts once: a column of measurements may be mostly "ND", for not detected.
    if not required and seen.drop_duplicates().str.fullmatch(_FORMATTED).mean() < 0.5:
        return cells
    raise ValueError(
        f"Line {wrong.index[0]} of {name} has {wrong.iloc[0]!r} in the column {cells.name!r}, "
        f"which holds numbers. Write a plain number, such as 1234{decimal}5, or leave the cell "
        "empty. If the column holds labels, name the others with variable= (--variable on the "
        "command line)."
    )


def _times(labels: pd.Series, decimal: str) -> pd.Series:
    """Dates only with the year first, since nothing says whether 01/02/2024 is in January."""
    if labels.dtype.kind in "iuf":
        return labels
    timed = named_as_time(labels.name)
    if labels.str.fullmatch(f"{_ISO_DATE}|{_BARE_DATE}" if timed else _ISO_DATE).all():
        with suppress(ValueError):
            return pd.to_datetime(labels, format="ISO8601", utc=True).dt.tz_localize(None)
    if timed and labels.str.fullmatch(rf"-?(0|[1-9]\d{{,17}})([{decimal}]\d+)?").all():
        plain = labels.str.replace(decimal, ".")
        return plain.astype(np.float64 if plain.str.contains(".", regex=False).any() else np.int64)
    return labels
