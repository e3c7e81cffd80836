"""Scores as a table for pandas, R and spreadsheets."""

from __future__ import annotations

import csv
import os
import re
import warnings
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ppca_dask.inputs.scores import batches, labelled
from ppca_dask.labels.layout import COMPONENT
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.redaction import redact
from ppca_dask.text import component_names

SEPARATORS = {".csv": ",", ".tsv": "\t"}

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


def write_table(scores: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write scores as a table, with a row for each sample.

    The columns are the sample dimensions, the samples' other coordinates, and ``PC1``, ``PC2``, …
    A coordinate that has the name of one of those becomes ``input_PC1``, and so on.
    A label that a spreadsheet would run or alter, such as ``=A1``, ``007`` or ``SEPT2``, is
    written after an apostrophe, with a warning.

    Parameters
    ----------
    scores : DataArray, DataFrame or array
        The result of ``transform`` or ``project``. Lazy scores are streamed. The scores of a
        DataFrame are named by its index, and the rows of any other array are numbered.
    path : str or path
        A local file whose name ends in ``.csv`` or ``.tsv``.
    overwrite : bool
        Whether to replace a file that exists.
    """
    separator = SEPARATORS.get(Path(path).suffix.lower())
    if separator is None:
        raise ValueError(f"The name of a table must end in .csv or .tsv, got {redact(path)!r}.")
    marked: list[str] = []
    with (
        atomic_file(path, overwrite=overwrite) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
    ):
        for number, batch in enumerate(batches(_without_copies(labelled(scores)))):
            labels = _sample_labels(batch)
            for name in labels.select_dtypes(_TEXT_TYPES):
                labels[name] = [_as_text(label, marked) for label in labels[name]]
            labels = labels.rename(
                columns={name: f"input_{name}" for name in component_names(batch)}
            )
            labels.columns = pd.Index([_as_text(str(name), marked) for name in labels.columns])
            table = pd.concat([labels, _score_columns(batch)], axis=1)
            table.to_csv(
                file,
                sep=separator,
                index=False,
                header=number == 0,
                lineterminator="\n",
                # In older Pythons, minimal quoting lets a carriage return break the row.
                quoting=csv.QUOTE_NONNUMERIC if _holds_return(labels) else csv.QUOTE_MINIMAL,
            )
    if marked:
        warnings.warn(
            f"Labels that a spreadsheet would run or alter, such as {marked[0]!r}, are written "
            f"after an apostrophe in {Path(path).name}. Take it off before joining on them.",
            stacklevel=2,
        )


def _without_copies(scores: xr.DataArray) -> xr.DataArray:
    """Drop coordinates that repeat their dimension's labels, as VCF Zarr's `sample_id` does."""
    copies = [
        name
        for name, coordinate in scores.coords.items()
        if name not in scores.indexes
        and coordinate.ndim == 1
        and coordinate.variable.equals(scores[coordinate.dims[0]].variable)
    ]
    return scores.drop_vars(copies)


def _sample_labels(scores: xr.DataArray) -> pd.DataFrame:
    """A row of coordinates for each sample, the dimensions first."""
    samples = scores.isel({COMPONENT: 0}, drop=True)
    scalars = [name for name, coordinate in samples.coords.items() if not coordinate.ndim]
    frame = samples.drop_vars(scalars).coords.to_dataset().to_dataframe(dim_order=samples.dims)
    # The levels of a stacked dimension come both in the index and as columns.
    frame = frame.drop(columns=frame.index.names, errors="ignore").reset_index()
    for name in frame.select_dtypes("datetime"):
        # pandas would choose a format for each batch, and then fail to parse its own file.
        frame[name] = frame[name].map(pd.Timestamp.isoformat, na_action="ignore")
    return frame


def _score_columns(scores: xr.DataArray) -> pd.DataFrame:
    names = component_names(scores)
    return pd.DataFrame(scores.values.reshape(-1, len(names)), columns=names)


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
