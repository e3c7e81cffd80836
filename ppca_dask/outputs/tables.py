"""Scores and filled data as tables for pandas, R and spreadsheets."""

from __future__ import annotations

import csv
import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.layout import COMPONENT
from ppca_dask.outputs.blockwise import batches
from ppca_dask.outputs.combining import gathered, with_covariance
from ppca_dask.sources.tables.parquet import require_pyarrow
from ppca_dask.sources.tables.table import COLUMNS, FEATURE
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.locations import PathLike, suffix_of
from ppca_dask.storage.redaction import redact
from ppca_dask.storage.targets import check_file
from ppca_dask.text import component_names

_SEPARATORS = {".csv": ",", ".tsv": "\t"}

_TEXT_TYPES = ["object", "string", "category"]
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_NOT_TAKEN_AS_TEXT = re.compile(
    rf"""
      \s*[=+\-@＝＋－＠].* | [\t\r\n].*                 # formulas
    | '.*                                               # so that the mark can be taken off again
    | 0\d+ | \d{{16,}} | \d*\.\d*0 | \d+\.?\d*e[+-]?\d+ # numbers that would lose characters
    | \d{{1,2}}[-/:]\d{{1,2}}(?:[-/:]\d{{2,4}})?        # dates and times
    | {_MONTH}[- ]?\d{{1,4}} | \d{{1,2}}[- ]?{_MONTH}
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def is_table(path: PathLike) -> bool:
    return suffix_of(path) in (*_SEPARATORS, ".parquet")


def check_table(path: PathLike, *, overwrite: bool, inputs: Sequence[Any] = ()) -> None:
    if not is_table(path):
        raise ValueError(
            f"The name of a table must end in .parquet, .csv or .tsv, got {redact(path)!r}."
        )
    if suffix_of(path) not in _SEPARATORS:
        require_pyarrow()
    check_file(path, overwrite=overwrite, inputs=inputs)


def write_table(
    scores: Any, path: PathLike, *, covariance: Any = None, overwrite: bool = False
) -> None:
    """Write scores, or filled data, as a table with a row for each sample.

    The columns are the sample dimensions, the samples' other coordinates, and ``PC1``, ``PC2``, …
    A coordinate that has the name of one of those becomes ``input_PC1``, and so on.
    In text, a label that a spreadsheet would run or alter, such as ``=A1``, ``007`` or ``SEPT2``,
    is written after an apostrophe, with a warning.

    Parameters
    ----------
    scores : DataArray, Dataset, DataFrame or array, or a pair of them
        The result of ``transform`` or ``project``. Lazy scores are streamed. The scores of a
        DataFrame are named by its index, and the rows of any other array are numbered.
        Or what ``impute`` or ``impute_interval`` gives for labelled data, or a DataFrame with
        columns of its own. It may be the pair that ``return_cov`` or ``return_std`` asks for.
    path : str or path
        A local file whose name ends in ``.csv``, ``.tsv`` or ``.parquet``.
    covariance : DataArray or array, optional
        From ``project(x, return_cov=True)``. It adds ``cov_PC1_PC1``, ``cov_PC1_PC2``, …
    overwrite : bool
        Whether to replace a file that exists.
    """
    filled = gathered(scores) if covariance is None else None
    if filled is not None and COMPONENT not in {*filled.coords, *filled.dims}:
        orders = (x.encoding[COLUMNS] for x in filled.coords.values() if COLUMNS in x.encoding)
        _write_filled(filled, next(orders, ()), path, overwrite)
        return
    if isinstance(scores, xr.Dataset):
        raise ValueError(
            f"A table has a column for each component, so it holds one of {list(scores)}. Pass "
            "that one, or write them all with write_netcdf."
        )
    result = _without_copies(with_covariance(scores, covariance))
    _write(map(_score_rows, batches(result, result["scores"].dims[:-1])), path, overwrite)


def _write_filled(
    filled: xr.Dataset, order: Sequence[str], path: PathLike, overwrite: bool
) -> None:
    """Write each variable beside its deviation. The input's own columns keep their `order`."""
    dims = max((array.dims for array in filled.values()), key=len)
    stems = {re.sub("_(std|low|high)$", "", str(name)) for name in filled}
    wide = dims[1:] == (FEATURE,) and len(stems) == 1
    rows = dims[:1] if wide else dims

    def frame(batch: xr.Dataset) -> pd.DataFrame:
        labels = _labels(batch, rows)
        if wide:
            ends = [str(name).removeprefix(*stems) for name in batch]
            names = [f"{name}{end}" for end in ends for name in batch[FEATURE].values]
            values = np.hstack([array.values for array in batch.values()])
        else:
            sizes = {dim: batch.sizes[dim] for dim in rows}
            names = [str(name) for name in batch]
            values = np.stack(
                [x.variable.set_dims(sizes).values.ravel() for x in batch.values()], 1
            )
        # A table's rows are numbered only so that they can be cut into batches.
        if order and rows[0] not in order:
            labels = labels.drop(columns=rows[0])
        table = pd.concat([labels, pd.DataFrame(values, columns=names)], axis=1)
        if not table.columns.is_unique:
            raise ValueError(
                f"The input's {table.columns[table.columns.duplicated()][0]!r} has the name of a "
                "standard deviation. Rename it."
            )
        return table[[name for name in dict.fromkeys([*order, *table]) if name in table]]

    _write(map(frame, batches(filled, rows)), path, overwrite)


def _write(frames: Iterable[pd.DataFrame], path: PathLike, overwrite: bool) -> None:
    check_table(path, overwrite=overwrite)
    with atomic_file(path, overwrite=overwrite) as draft:
        if separator := _SEPARATORS.get(suffix_of(path)):
            marked = _write_text(frames, draft, separator)
        else:
            marked = []
            _write_parquet(frames, draft)
    if marked:
        warnings.warn(
            f"Labels that a spreadsheet would run or alter, such as {marked[0]!r}, are written "
            f"after an apostrophe in {Path(path).name}. Take it off before joining on them.",
            stacklevel=3,
        )


def _write_text(frames: Iterable[pd.DataFrame], path: Path, separator: str) -> list[str]:
    """Return the first label that had to be marked as text, if any."""
    marked: list[str] = []
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(frames):
            for name in table.select_dtypes(_TEXT_TYPES):
                table[name] = [_as_text(label, marked) for label in table[name]]
            for name in table.select_dtypes("datetime"):
                # pandas would choose a format for each batch, and then fail to parse its own file.
                table[name] = table[name].map(pd.Timestamp.isoformat, na_action="ignore")
            table.columns = pd.Index([_as_text(str(name), marked) for name in table.columns])
            table.to_csv(
                file,
                sep=separator,
                index=False,
                header=number == 0,
                lineterminator="\n",
                # In older Pythons, minimal quoting lets a carriage return break the row.
                quoting=csv.QUOTE_NONNUMERIC if _holds_return(table) else csv.QUOTE_MINIMAL,
            )
    return marked


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    pyarrow = require_pyarrow()

    def converted(table: pd.DataFrame) -> Any:
        # Parquet has no type for the dates of a model's calendar, nor for a mixture.
        text = dict.fromkeys(table.select_dtypes(object), "string")
        return pyarrow.Table.from_pandas(table.astype(text), preserve_index=False)

    tables = map(converted, frames)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _without_copies(scores: xr.Dataset) -> xr.Dataset:
    """Drop coordinates that repeat their dimension's labels, as VCF Zarr's `sample_id` does."""
    copies = [
        name
        for name, coordinate in scores.coords.items()
        if name not in scores.indexes
        and coordinate.ndim == 1
        and coordinate.variable.equals(scores[coordinate.dims[0]].variable)
    ]
    return scores.drop_vars(copies)


def _labels(batch: xr.Dataset, dims: Sequence[Any]) -> pd.DataFrame:
    """A row of coordinates for each position along these dimensions, which come first."""
    others = [key for key, c in batch.coords.items() if not c.ndim or set(c.dims) - set(dims)]
    frame = batch.coords.to_dataset().drop_vars(others).to_dataframe(dim_order=dims)
    # The levels of a stacked dimension come both in the index and as columns.
    return frame.drop(columns=frame.index.names, errors="ignore").reset_index()


def _score_rows(batch: xr.Dataset) -> pd.DataFrame:
    names = component_names(batch)
    q = len(names)
    values = batch["scores"].values.reshape(-1, q)
    if "covariance" in batch:
        rows, columns = np.triu_indices(q)
        names += [f"cov_{names[i]}_{names[j]}" for i, j in zip(rows, columns, strict=True)]
        values = np.hstack([values, batch["covariance"].values.reshape(-1, q, q)[:, rows, columns]])
    labels = _labels(batch, batch["scores"].dims[:-1])
    labels = labels.rename(columns={name: f"input_{name}" for name in names})
    return pd.concat([labels, pd.DataFrame(values, columns=names)], axis=1)


def _as_text(label: Any, marked: list[str]) -> Any:
    """The label, marked if a spreadsheet would not leave it alone. `marked` keeps the first."""
    label = label.decode() if isinstance(label, bytes) else label
    if not isinstance(label, str) or not _NOT_TAKEN_AS_TEXT.fullmatch(label):
        return label
    if not marked:
        marked.append(label)
    return f"'{label}"


def _holds_return(labels: pd.DataFrame) -> bool:
    texts = chain(labels.columns, labels.select_dtypes(_TEXT_TYPES).to_numpy().flat)
    return any(isinstance(text, str) and "\r" in text for text in texts)
