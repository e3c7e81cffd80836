"""Which dimensions of labelled data index its samples."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_TIME_NAME = re.compile(
    r"(.*[_ ])?x?(time|date)(s|_?steps?|_?counter|stamps?|\d*)|t", re.IGNORECASE
)
_SAMPLE_NAMES = ("samples", "sample", "obs")


def sample_dimensions(arrays: Sequence[xr.DataArray], asked: Any) -> tuple[Hashable, ...]:
    """Those asked for or, by default, time, a dimension named for samples, or the first."""
    shared = [dim for dim in arrays[0].dims if all(dim in array.dims for array in arrays)]
    if asked is None:
        if not shared:
            raise ValueError(
                "The variables share no dimension that could index samples: "
                + "; ".join(f"{array.name} has {array.dims}" for array in arrays)
                + ". Rename one, or fit them apart."
            )
        return (_default(arrays[0], shared),)
    dims = tuple(asked) if isinstance(asked, list | tuple) else (asked,)
    if not dims or len(set(dims)) < len(dims) or not set(dims) <= set(shared):
        raise ValueError(
            f"sample_dims={asked!r} must name one or more different dimensions of the data, "
            f"which has {tuple(shared)}" + (" in every variable." if len(arrays) > 1 else ".")
        )
    if len(arrays) == 1 and len(dims) == len(shared):
        raise ValueError(
            f"sample_dims={asked!r} takes every dimension of the data. Leave one for the features."
        )
    return dims


def sample_axes(ndim: int, asked: Any) -> tuple[int, ...]:
    """The same for an array without labels, whose dimensions have only numbers."""
    axes = (0,) if asked is None else tuple(asked) if isinstance(asked, list | tuple) else (asked,)
    if all(isinstance(axis, int | np.integer) and -ndim <= axis < ndim for axis in axes):
        axes = tuple(int(axis) % ndim for axis in axes)
        if 0 < len(set(axes)) == len(axes) < ndim:
            return axes
    raise ValueError(
        f"sample_dims={asked!r} does not fit an unlabelled array of {ndim} dimensions. Give "
        "axis numbers that leave at least one axis for the features, or pass a DataArray."
    )


def time_dimensions(array: xr.DataArray, among: Sequence[Hashable] = ()) -> list[Hashable]:
    """The dimensions that look most like time: none, one, or several that tie."""
    scores = {dim: _time_likeness(array, dim) for dim in among or array.dims}
    return [dim for dim, score in scores.items() if score == max(scores.values()) and any(score)]


def named_as_time(dim: Hashable) -> bool:
    return bool(_TIME_NAME.fullmatch(str(dim)))


def _default(array: xr.DataArray, dims: list[Hashable]) -> Hashable:
    best = time_dimensions(array, dims)
    if len(best) > 1:
        raise ValueError(
            f"Each of the dimensions {tuple(best)} looks like time. "
            "Say which index the samples with sample_dims."
        )
    return (best or [dim for dim in dims if dim in _SAMPLE_NAMES] or dims)[0]


def _time_likeness(array: xr.DataArray, dim: Hashable) -> tuple[bool, bool, bool]:
    """Dates or CF attributes count first, then the plain name, then a variant of it."""
    dated = False
    for coord in array.coords.values():
        if coord.dims == (dim,) and (coord.name == dim or dim not in array.coords):
            about = {key: str(value).lower() for key, value in coord.attrs.items()}
            dated |= about.get("axis") == "t" or about.get("standard_name") == "time"
            dated |= " since " in about.get("units", "")
    dated |= isinstance(array.indexes.get(dim), pd.DatetimeIndex | pd.PeriodIndex | xr.CFTimeIndex)
    return dated, str(dim).lower() == "time", named_as_time(dim)
