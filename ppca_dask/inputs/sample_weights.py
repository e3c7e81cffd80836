"""`sample_weight` as one number for each row of the matrix."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.engine.matrix import ROWS
from ppca_dask.inputs.samples import Samples
from ppca_dask.labels.frames import merely_numbered
from ppca_dask.labels.matching import locate
from ppca_dask.labels.times import frame_index

_WHOSE = "those of sample_weight"


def sample_weights(given: Any, samples: Samples, x: Any) -> np.ndarray | None:
    """Weights with labels are matched to the samples of x by them."""
    if given is None:
        return None
    dims, shape = samples.layout.sample_dims, samples.matrix.fields[0].shape(ROWS)
    labels: Any = samples.arrays[0].indexes if samples.arrays else {}
    if (
        isinstance(given, pd.Series | xr.DataArray)
        and (index := frame_index(x, dims[0])) is not None
    ):
        labels = {dims[0]: index}
        given = given.to_series() if isinstance(given, xr.DataArray) else given
    if isinstance(given, pd.Series) and len(dims) == 1 and dims[0] in labels:
        if not merely_numbered(given.index, labels[dims[0]]):
            given = given.iloc[locate(labels[dims[0]], given.index, dims[0], _WHOSE)]
    elif isinstance(given, xr.DataArray) and samples.arrays:
        given = _by_label(given, dict(zip(dims, shape, strict=True)), labels)
    weights = np.asarray(given, np.float64)
    if weights.shape not in ((), shape, samples.matrix.shape[:1]):
        raise ValueError(
            f"sample_weight has the shape {weights.shape}, but the samples have {shape}. "
            "Give one weight for each."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(
            "sample_weight must be finite, not negative and not all zero, but runs from "
            f"{weights.min():g} to {weights.max():g}."
        )
    return np.broadcast_to(weights.ravel(), samples.matrix.shape[:1]).copy()


def _by_label(given: xr.DataArray, sizes: dict[Any, int], labels: Any) -> xr.Variable:
    for dim in given.indexes.keys() & labels.keys() & set(given.dims):
        given = given.isel({dim: locate(labels[dim], given.indexes[dim], dim, _WHOSE)})
    if any(sizes.get(dim) != size for dim, size in given.sizes.items()):
        raise ValueError(
            f"sample_weight has the sizes {dict(given.sizes)}, but the samples have {sizes}. "
            "To weight features, use the parameter `weights`."
        )
    return given.variable.to_base_variable().set_dims(sizes)
