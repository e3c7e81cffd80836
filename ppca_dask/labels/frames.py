"""The values and the column labels of a pandas or Dask DataFrame."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

# As `get_feature_names_out` names components, from 0, and as tables do, from 1.
_COMPONENT_NAME = re.compile(r"(ppca|factoranalysis|PC)(\d+)")


def is_frame(x: Any) -> bool:
    return isinstance(getattr(x, "_meta", x), pd.DataFrame)


def column_labels(x: Any) -> tuple[Hashable, ...] | None:
    """Numbers as they are, and any other label as text."""
    if not is_frame(x):
        return None
    return plain_columns(x.columns)


def plain_columns(index: pd.Index) -> tuple[Hashable, ...]:
    return tuple(
        index.tolist() if index.dtype.kind in "iuf" and not index.hasnans else map(str, index)
    )


def merely_numbered(labels: pd.Index, others: pd.Index) -> bool:
    """Whether these are 0, 1, 2, …, and the others are not the same in some order."""
    return labels.equals(pd.RangeIndex(len(labels))) and set(labels) != set(others)


def named_components(x: Any) -> np.ndarray | None:
    """Which components a frame of scores holds, if its columns say."""
    found = [_COMPONENT_NAME.fullmatch(str(name)) for name in column_labels(x) or ("",)]
    numbers = [int(match[2]) - (match[1] == "PC") for match in found if match]
    return np.array(numbers) if len(numbers) == len(found) else None


def frame_values(frame: Any) -> Any:
    """A pandas frame with only numeric columns, or a Dask frame as a Dask array."""
    if isinstance(frame, pd.DataFrame):
        return _numeric_columns(frame)
    _numeric_columns(frame._meta_nonempty)
    return frame.map_partitions(_as_floats).to_dask_array()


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
