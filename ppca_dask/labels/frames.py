"""The values and the column labels of a pandas, Dask, Polars or Arrow table."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

# As `get_feature_names_out` names components, from 0, and as tables do, from 1.
_COMPONENT_NAME = re.compile(r"(ppca|factoranalysis|PC|RC|F)(\d+)")


def _library(x: Any) -> str | None:
    """Whose table this is, told without importing libraries that may not be installed."""
    if isinstance(x, pd.DataFrame):
        return "pandas"
    if hasattr(type(x), "map_partitions") and getattr(x, "ndim", None) == 2:
        return "dask"
    if hasattr(type(x), "collect_schema"):
        return "polars"
    return "arrow" if hasattr(type(x), "replace_schema_metadata") else None


def is_frame(x: Any) -> bool:
    return _library(x) is not None


def column_labels(x: Any) -> tuple[Hashable, ...] | None:
    """Numbers as they are, and any other label as text."""
    match _library(x):
        case "pandas" | "dask":
            return plain_columns(x.columns)
        case "polars":
            return tuple(x.collect_schema())
        case "arrow":
            # Some of its columns may hold pandas' index.
            return plain_columns(x.slice(0, 0).to_pandas().columns)
    return None


def plain_columns(index: pd.Index) -> tuple[Hashable, ...]:
    return tuple(
        index.tolist() if index.dtype.kind in "iuf" and not index.hasnans else map(str, index)
    )


def merely_numbered(labels: pd.Index, others: pd.Index) -> bool:
    """Whether these are 0, 1, 2, …, and the others are not the same in some order."""
    return labels.equals(pd.RangeIndex(len(labels))) and set(labels) != set(others)


def named_components(x: Any) -> tuple[np.ndarray, str] | None:
    """Which components a frame of scores holds, and their names' prefix, if its columns say."""
    found = [_COMPONENT_NAME.fullmatch(str(name)) for name in column_labels(x) or ("",)]
    prefixes = {match and match[1] for match in found}
    if len(prefixes) > 1 or not (prefix := prefixes.pop()):
        return None
    numbers = np.array([int(match[2]) for match in found if match])
    return (numbers - 1, prefix) if prefix.isupper() else (numbers, "PC")


def to_pandas(frame: Any) -> pd.DataFrame:
    """Any table in memory, with its nulls as missing values."""
    match _library(frame):
        case "dask":
            return frame.compute()
        case "polars":
            # Its own `to_pandas` needs pyarrow.
            return pd.DataFrame({c.name: c.to_numpy() for c in frame.lazy().collect()})
        case "arrow":
            return frame.to_pandas()
    return frame


def frame_values(frame: Any) -> Any:
    """A Dask frame as a Dask array, and any other as a pandas frame of numeric columns."""
    if _library(frame) != "dask":
        return _numeric_columns(to_pandas(frame))
    floats = pd.DataFrame(columns=range(len(frame.columns)), dtype=np.float64)
    return frame.map_partitions(_as_floats, meta=floats).to_dask_array()


def _as_floats(frame: pd.DataFrame) -> pd.DataFrame:
    return _numeric_columns(frame).astype(np.float64)


def _numeric_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """With columns of objects or categories turned into numbers, if that is what they hold."""
    numbers = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    others = [at for at, dtype in enumerate(frame.dtypes) if not _is_plain(dtype)]
    columns = {at: frame.iloc[:, at].astype(object) for at in others}
    wrong = [at for at in others if pd.api.types.infer_dtype(columns[at].dropna()) not in numbers]
    if wrong:
        raise ValueError(
            f"The columns {frame.columns[wrong[:10]].tolist()} must hold real numbers, but hold "
            f"{frame.dtypes.iloc[wrong[0]]} values. Convert them, drop them, or move them to the "
            "index."
        )
    frame = frame.copy(deep=False)
    frame.columns = pd.RangeIndex(frame.shape[1])  # scikit-learn refuses repeated names.
    for at, column in columns.items():
        frame.isetitem(at, column.to_numpy(np.float64, na_value=np.nan))
    return frame


def _is_plain(dtype: Any) -> bool:
    """SciPy's sparse matrices leave out zeros, where pandas' may leave out NaN."""
    leaves_out = dtype.fill_value if isinstance(dtype, pd.SparseDtype) else 0
    return dtype.kind in "biuf" and leaves_out == 0
