"""Which dimensions of labelled data index its samples."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_TIME_NAME = re.compile(
    r"(.*[_ ])?x?(time|date)(s|_?steps?|_?counter|stamps?|\d*)|t", re.IGNORECASE
)
_PERIOD_NAME = re.compile(
    r"(.*[_ ])?(decade|year|yr|season|month|week|pentad|day|dayofyear|hour)s?", re.IGNORECASE
)
_SITE_NAME = re.compile(r"(station|site|location)s?(_?id)?", re.IGNORECASE)
_CYCLES = {"season": 4, "month": 12, "hour": 24, "week": 53, "dayofyear": 366}
_SAMPLE_NAMES = ("samples", "sample", "obs")


def sample_dimensions(arrays: Sequence[xr.DataArray], asked: Any) -> tuple[Hashable, ...]:
    """Those asked for or, by default, time, a dimension named for samples, or the first."""
    if any(array.sizes.get("expver", 1) > 1 for array in arrays):
        raise ValueError(
            "The data has the dimension 'expver', whose layers hold different times of one field. "
            "Open it with ppca_dask.open_data, which merges them; or select one, or rename it."
        )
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
    scores = {dim: _likeness(array, dim) for dim in among or array.dims}
    return [dim for dim, score in scores.items() if score == max(scores.values()) and any(score)]


def named_as_time(dim: Hashable) -> bool:
    return bool(_TIME_NAME.fullmatch(str(dim)) or _PERIOD_NAME.fullmatch(str(dim)))


def time_likeness(name: Hashable, attrs: Mapping[Any, Any]) -> tuple[bool, ...]:
    """CF attributes count first, then the plain name, a variant of it, and a period's name."""
    about = {key: str(attrs.get(key)).lower() for key in ("axis", "standard_name")}
    declared = about["axis"] == "t" or about["standard_name"] == "time"
    text = str(name).lower()
    return declared, text == "time", bool(_TIME_NAME.fullmatch(text)), named_as_time(text)


def _default(array: xr.DataArray, dims: list[Hashable]) -> Hashable:
    best = time_dimensions(array, dims)
    named = [dim for dim in dims if dim in _SAMPLE_NAMES]
    # In (sample, hour), each sample is a day's curve.
    if best and not any(_likeness(array, best[0])[:-1]):
        if named:
            return named[0]
        # So is each station's in (station, month), if there is one of each month.
        is_cycle = array.shape[1:] == (_CYCLES.get(str(best[0]).lower()),)
        if is_cycle and _SITE_NAME.fullmatch(str(dims[0])):
            return dims[0]
    if len(best) > 1:
        raise ValueError(
            f"Each of the dimensions {tuple(best)} looks like time. "
            "Say which index the samples with sample_dims."
        )
    return (best or named or dims)[0]


def _likeness(array: xr.DataArray, dim: Hashable) -> tuple[bool, ...]:
    """As `time_likeness`, where dates count as much as CF attributes."""
    dated = isinstance(array.indexes.get(dim), pd.DatetimeIndex | pd.PeriodIndex | xr.CFTimeIndex)
    for coord in array.coords.values():
        if coord.dims == (dim,) and (coord.name == dim or dim not in array.coords):
            dated |= time_likeness(coord.name, coord.attrs)[0]
            dated |= " since " in str(coord.attrs.get("units")).lower()
            dated |= coord.name == "time" != dim and coord.dtype.kind in "MO"
    return dated, *time_likeness(dim, {})[1:]
