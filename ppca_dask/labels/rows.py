"""The samples' names, kept with scores that scikit-learn's rules make a plain array."""

from typing import Any

import numpy as np
import pandas as pd

from ppca_dask.labels.frames import is_frame


class _Memory(np.ndarray):
    """The owner of an array's values. Users get a view of it, which is an ordinary array."""

    row_names: pd.Index


def name_rows(scores: Any, x: Any, axis: Any) -> Any:
    """The scores of x, from which `row_names` can tell its labels along the samples' axis."""
    if not (is_frame(x) and hasattr(x, "axes")):
        return scores
    if not isinstance(scores, np.ndarray):
        scores.row_names = x.axes[axis]
        return scores
    memory = _Memory(scores.shape, scores.dtype)
    memory[...], memory.row_names = scores, x.axes[axis]
    return memory.view(np.ndarray)


def row_names(scores: Any) -> pd.Index | None:
    """What `name_rows` kept, if these are still all its rows, in their order."""
    if not isinstance(scores, np.ndarray):
        names: Any = getattr(scores, "row_names", None)
        return names if isinstance(names, pd.Index | None) else names.compute()
    owner: Any = scores
    while type(owner) is np.ndarray:
        owner = owner.base
    if not isinstance(owner, _Memory):
        return None
    same_rows = (len(owner), owner.strides[0]) == (len(scores), scores.strides[0])
    return owner.row_names if same_rows else None
