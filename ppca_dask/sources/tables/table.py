"""A table's numbers as samples by features, labelled by its other columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.engine.stored import lazy
from ppca_dask.labels.layout import COMPONENT, SAMPLE, SECOND_COMPONENT
from ppca_dask.sources.cf.variables import Wanted, choose
from ppca_dask.storage.joined import JoinedReader
from ppca_dask.storage.reader import Reader

FEATURE, DATA = "feature", "data"
COLUMNS = "columns"
"""In the `encoding` of what is opened, and of its coordinates, which results keep: the names of all
the columns, in order."""

_LABEL = re.compile(r"#?[fi]?id|(.*[ _.-]|sample|subject|patient|station)id|date|timestamp", re.I)
_ROW_NAME = re.compile(r"sample|subject|station|index|row(name)?s?|name|time|year", re.I)


@dataclass(frozen=True)
class Table:
    """One file. `values` has a column for each of `features`."""

    name: str
    columns: list[str]
    labels: pd.DataFrame
    features: list[str]
    values: np.ndarray | Reader


def names_rows(column: str, position: int) -> bool:
    """Whether a column holds labels, even if they are numbers."""
    first = position == 0 and (not column or _ROW_NAME.fullmatch(column))
    return bool(first or _LABEL.fullmatch(column))


def is_chosen(wanted: Wanted) -> bool:
    """Whether columns were asked for by name."""
    return wanted not in (None, [DATA])


def chosen_columns(wanted: Wanted, columns: list[str], name: str) -> list[str] | None:
    """The columns that were asked for; None for all that hold numbers."""
    if len(set(columns)) < len(columns):
        twice = next(column for column in columns if columns.count(column) > 1)
        raise ValueError(f"{name} has two columns called {twice!r}. Rename one.")
    return choose(wanted, columns, name, columns) if is_chosen(wanted) else None


def as_dataset(tables: Sequence[Table], wanted: Wanted) -> xr.Dataset:
    """The rows of each in turn. Columns that were asked for by name are variables of their own."""
    first = tables[0]
    for table in tables:
        if not table.features or not len(table.labels):
            raise ValueError(
                f"{table.name} has no column of numbers, among {table.columns[:10]}. It needs a "
                "row for each sample, and a column for each feature."
            )
        if (table.features, set(table.columns)) != (first.features, set(first.columns)):
            raise ValueError(
                f"{first.name} and {table.name} cannot be combined, since their columns differ. "
                "Give them the same columns, in the same order."
            )
    values: Any
    if isinstance(first.values, Reader):
        readers: dict[Any, Any] = {(at, 0): table.values for at, table in enumerate(tables)}
        values = lazy(JoinedReader(readers))
    else:
        values = np.concatenate([t.values for t in tables]) if tables[1:] else first.values
    labels = pd.concat([table.labels for table in tables], ignore_index=True)
    reserved = {FEATURE, DATA, COMPONENT, SECOND_COMPONENT}
    renamed = {name: f"input_{name}" for name in labels if name in reserved}
    labels = labels.rename(columns=renamed)
    # A measurement that was not chosen is a label, but is no name for a row.
    naming = (n for n in labels if not is_chosen(wanted) or _can_name(labels[n]))
    dim = next(naming, SAMPLE)
    while dim in first.features:
        dim += "_"
    coords: dict[str, Any] = {name: (dim, _plain(labels[name])) for name in labels}
    if not is_chosen(wanted):
        features = {FEATURE: np.array(first.features, object)}
        dataset = xr.Dataset({DATA: ((dim, FEATURE), values)}, coords | features)
    else:
        dataset = xr.Dataset(
            {n: (dim, values[:, at]) for at, n in enumerate(first.features)}, coords
        )
    for holder in dataset, *dataset.coords.values():
        holder.encoding[COLUMNS] = [renamed.get(name, name) for name in first.columns]
    return dataset


def _can_name(labels: pd.Series) -> bool:
    return labels.dtype.kind not in "iuf" or names_rows(str(labels.name), 0)


def _plain(labels: pd.Series) -> Any:
    return labels.array if isinstance(labels.dtype, pd.DatetimeTZDtype) else labels.to_numpy()
