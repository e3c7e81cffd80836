"""Open Parquet files, which are read a row group at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.layout import SAMPLE
from ppca_dask.sources.cf.variables import Wanted
from ppca_dask.sources.tables.table import Table, as_dataset, chosen_columns, names_rows
from ppca_dask.storage.chunk_grid import box_shape, cuts, grow_chunk, regular_chunks
from ppca_dask.storage.locations import Location, hiding_credentials
from ppca_dask.storage.reader import Box, Reader

_UNNAMED_INDEX = "__index_level_0__"
_VALUES_AT_ONCE = 2**17


def require_pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ImportError(
            "Parquet needs pyarrow: run `pip install 'ppca-dask[parquet]'`."
        ) from error
    return pyarrow


def open_parquet(files: Sequence[Location], wanted: Wanted, name: str) -> xr.Dataset:
    return as_dataset([_table(file, wanted) for file in files], wanted)


def _table(place: Location, wanted: Wanted) -> Table:
    types = require_pyarrow().types
    with _opened(place) as file:
        schema = file.schema_arrow
        listed = (schema.pandas_metadata or {}).get("index_columns", ())
        index = [name for name in listed if isinstance(name, str)]
        columns = [*index, *(name for name in schema.names if name not in index)]
        chosen = chosen_columns(wanted, columns, place.name)
        tests = types.is_integer, types.is_floating, types.is_decimal, types.is_null
        numeric = {f.name: f.type for f in schema if any(test(f.type) for test in tests)}
        if text := [name for name in chosen or () if name not in numeric]:
            raise ValueError(
                f"The columns {text} of {place.name} do not hold numbers. Choose others."
            )
        features = chosen or [
            name
            for at, name in enumerate(columns)
            if name in numeric and name not in index and not names_rows(name, at)
        ]
        kept = set(features)
        labels = file.read([n for n in columns if n not in kept]).to_pandas(
            ignore_metadata=True, date_as_object=False
        )
        groups = tuple(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))
    labels = labels.reindex(pd.RangeIndex(sum(groups))).rename(columns={_UNNAMED_INDEX: SAMPLE})
    single = all(types.is_float32(numeric[name]) for name in features)
    reader = _ParquetReader(place, features, groups, np.dtype("f4" if single else "f8"))
    columns = [SAMPLE if name == _UNNAMED_INDEX else name for name in columns]
    return Table(place.name, columns, labels, features, reader)


@contextmanager
def _opened(place: Location) -> Iterator[Any]:
    pyarrow = require_pyarrow()
    with hiding_credentials(place.name, None), place.fs.open(place.path) as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
        except pyarrow.ArrowException as error:
            raise ValueError(
                f"{place.name} is not a readable Parquet file ({error}). Check that it is whole."
            ) from None


class _ParquetReader(Reader):
    """Each column of a row group is stored by itself, so a tall group is cut between columns."""

    def __init__(self, place: Location, columns: list[str], groups: Any, dtype: Any) -> None:
        self._place, self._columns, self._edges = place, columns, [0, *accumulate(groups)]
        self.shape, self.dtype = (sum(groups), len(columns)), dtype
        tallest = max(groups, default=0)
        _, width = grow_chunk((tallest, 1), (tallest, len(columns)), dtype.itemsize)
        self.chunks = tuple(filter(None, groups)), *regular_chunks([len(columns)], [width])

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(box_shape(box), self.dtype, order="F")
        names, step = self._columns[box[1]], max(1, _VALUES_AT_ONCE // max(self.chunks[0]))
        with _opened(self._place) as file:
            for group, rows, inside in cuts(self._edges, box[0]):
                for left in range(0, len(names), step):
                    some = names[left : left + step]
                    table = file.read_row_group(group, some, use_threads=False)[inside]
                    for at, name in enumerate(some, left):
                        out[rows, at] = _numbers(table.column(name))
        return out


def _numbers(column: Any) -> np.ndarray:
    is_float = require_pyarrow().types.is_floating(column.type)
    return (column if is_float else column.cast("float64", safe=False)).to_numpy()
