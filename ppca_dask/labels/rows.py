"""The names of samples and components, kept with scores that scikit-learn's rules leave bare."""

from typing import Any

import numpy as np
import pandas as pd

from ppca_dask.labels.frames import is_frame
from ppca_dask.text import with_prefix


class _Memory(np.ndarray):
    """The owner of an array's values. Users get a view of it, which is an ordinary array."""


def name_rows(scores: Any, x: Any, axis: Any) -> Any:
    """The scores of x, from which `row_names` can tell its labels along the samples' axis."""
    return _noting(scores, row_names=x.axes[axis]) if is_frame(x) and hasattr(x, "axes") else scores


def name_components(result: Any, prefix: str) -> Any:
    """Record what a result's components are called: in its labels, or else for `prefix_of`."""
    if prefix == "PC" or hasattr(result, "coords"):
        return with_prefix(result, prefix)
    return _noting(result, prefix=prefix)


def row_names(scores: Any) -> pd.Index | None:
    """What `name_rows` kept, if these are still all its rows, in their order."""
    owner = _owner(scores)
    names: Any = getattr(owner, "row_names", None)
    if isinstance(owner, _Memory):
        same_rows = (len(owner), owner.strides[0]) == (len(scores), scores.strides[0])
        return names if same_rows else None
    return names if isinstance(names, pd.Index | None) else names.compute()


def prefix_of(scores: Any) -> str:
    return getattr(_owner(scores), "prefix", "PC")


def _noting(array: Any, **notes: Any) -> Any:
    if isinstance(array, np.ndarray) and not isinstance(_owner(array), _Memory):
        array = array.view(_Memory).copy().view(np.ndarray)
    vars(_owner(array)).update(notes)
    return array


def _owner(array: Any) -> Any:
    while type(array) is np.ndarray:
        array = array.base
    return array
