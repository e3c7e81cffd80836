"""Open CSV and TSV files, which are read whole."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import xarray as xr

from ppca_dask.labels.layout import SAMPLE
from ppca_dask.sources.cf.variables import Wanted
from ppca_dask.sources.tables.cells import SWAPPED_MARKS, Cells, floats
from ppca_dask.sources.tables.dialect import MISSING, Dialect
from ppca_dask.sources.tables.table import Table, as_dataset, chosen_columns, is_chosen, names_rows
from ppca_dask.storage.locations import Location
from ppca_dask.storage.text import read_text
from ppca_dask.text import format_size

# A number as a spreadsheet shows it, with its thousands, its currency or its sign of a limit.
_FORMATTED = r"[-+−<>~($€£'= ]*(\d{1,3}([,.'’ \xa0\u202f]\d{3})+|\d*)([.,]?\d+)([eE][-+]?\d+)?\W*"
_MEMORY_FOR_EACH_BYTE = 8
_GROUPED = r"[-+]?\d{1,3}([,'’ ]\d{3})+(\.\d*)?"
_TOTAL = r"(grand )?(totals?|sum):?"
_ISO_DATE = r"\d{4}([-/])\d\d?(\1\d\d?([T ].+)?)?"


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
        header = dialect.header
        # Whole numbers that are only labels must keep every digit.
        as_text = [
            at
            for at, name in enumerate(header)
            if not name or names_rows(name, 0) or (is_chosen(wanted) and name not in (wanted or ()))
        ]
        cells = Cells.of(text, dialect, file.name, as_text)
    except csv.Error as error:
        raise ValueError(
            f"{file.name} is not a readable table ({error}). Check its quotes."
        ) from None
    del text
    texts = {at: pd.Series(x, cells.lines, object).str.strip() for at, x in cells.texts.items()}
    seen = {at: ~column.str.lower().isin(MISSING) for at, column in texts.items()}
    # Spreadsheets save columns that were once touched, and are empty.
    given = [at for at, name in enumerate(header) if name or seen[at].any()]
    names = {at: header[at] or (f"column_{at + 1}" if at else SAMPLE) for at in given}
    chosen = chosen_columns(wanted, list(names.values()), file.name)
    features, labels = {}, {}
    for position, (at, name) in enumerate(names.items()):
        is_name = names_rows(header[at], position)
        if name not in chosen if chosen else is_name:
            labels[name] = texts[at] if is_name else _typed(texts[at], dialect.decimal)
            continue
        if at in texts:
            numbers = _numbers(texts[at].rename(name), dialect.decimal, file.name, bool(chosen))
            if numbers is None:
                labels[name] = texts[at]
                continue
            cells.numbers[:, at] = numbers
        features[name] = at
    order = chosen or list(features)
    values = cells.numbers.take([features[name] for name in order], axis=1)
    rows = pd.DataFrame(labels, cells.lines)
    kept = _are_samples(np.any([~np.isnan(values).all(1), *seen.values()], 0), rows, values)
    rows = rows[kept].apply(_dates) if labels else rows[kept]
    return Table(
        file.name, list(names.values()), rows, order, values if kept.all() else values[kept]
    )


def _typed(labels: pd.Series, decimal: str) -> pd.Series:
    """A column that was not chosen, as numbers if it holds them."""
    if (numbers := floats(labels.to_numpy(), decimal)) is None:
        return labels
    with suppress(ValueError, OverflowError):
        numbers = labels.to_numpy().astype(np.int64)
    return pd.Series(numbers, labels.index)


def _are_samples(kept: np.ndarray, labels: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    """Of the rows that are not empty, those that are not the totals of the rest."""
    if labels.columns.empty:
        # An empty row between others is then a sample of which nothing was seen.
        return np.logical_or.accumulate(kept[::-1])[::-1]
    for last in np.flatnonzero(kept)[-1:]:
        if any(re.fullmatch(_TOTAL, str(label), re.I) for label in labels.iloc[last]):
            sums = np.nansum(values[:last], axis=0)
            kept[last] = not np.isclose(values[last], sums, rtol=1e-3).any()
    return kept


def _numbers(cells: pd.Series, decimal: str, name: str, required: bool) -> pd.Series | None:
    """The column as numbers, or None if it holds labels. A mixture is an error."""
    seen = cells[~cells.str.lower().isin(MISSING)]
    plain = seen.str.normalize("NFKC").str.replace("−", "-")
    if decimal == ",":
        plain = plain.str.translate(SWAPPED_MARKS)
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
        return None
    raise ValueError(
        f"Line {wrong.index[0]} of {name} has {wrong.iloc[0]!r} in the column {cells.name!r}, "
        f"which holds numbers. Write a plain number, such as 1234{decimal}5, or leave the cell "
        "empty. If the column holds labels, name the others with variable= (--variable on the "
        "command line)."
    )


def _dates(labels: pd.Series) -> pd.Series:
    """Only with the year first, since nothing says whether 01/02/2024 is in January."""
    if all(re.fullmatch(_ISO_DATE, str(label)) for label in labels):
        with suppress(ValueError):
            return pd.to_datetime(labels, format="ISO8601", utc=True).dt.tz_localize(None)
    return labels
