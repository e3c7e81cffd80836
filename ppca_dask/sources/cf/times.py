"""Decode times where CF conventions allow it, and leave them as numbers where they do not."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.labels.times import REAL_CALENDARS

CODING = ("units", "calendar", "dtype")
_RECENT_EPOCH = re.compile(
    r"((?:day|hour|minute|second)s) since ((?:19|20)\d\d-\d\d-\d\d(?:[ T]\d\d:\d\d:\d\d)?)"
)
_COMMON_EPOCH = datetime(2000, 1, 1)
_NEAR = 10_000  # days at the most, so that no shifted date can leave the range of NumPy's


def is_time(variable: xr.Variable) -> bool:
    """Whether the attributes say that the numbers stand for dates or durations."""
    units, dtype = (str(variable.attrs.get(key)) for key in ("units", "dtype"))
    return "since" in units or dtype.startswith("timedelta")


def decode_times(variable: xr.Variable, use_cftime: bool | None = None) -> xr.Variable:
    """Turn an in-memory variable into dates, cftime dates or durations, if it holds them."""
    dates = xr.coders.CFDatetimeCoder(use_cftime=use_cftime)
    durations = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    with warnings.catch_warnings():
        # These only announce that the dates need cftime.
        warnings.simplefilter("ignore", xr.SerializationWarning)
        try:
            decoded = xr.decode_cf(
                xr.Dataset({"": variable}), decode_times=dates, decode_timedelta=durations
            )
            return decoded.variables[""].load()
        except (ValueError, OverflowError):
            # Such as "months since 1960-01", which has no exact meaning in most calendars.
            return variable


def decode_together(
    variables: Sequence[xr.Variable], use_cftime: bool | None = None
) -> list[xr.Variable]:
    """Decode those that hold times, all to one kind of date, and in one call for each unit."""
    alike = defaultdict(list)
    for i, variable in enumerate(variables):
        if is_time(variable) and isinstance(variable.data, np.ndarray):
            coding, shift = _shared_coding(variable)
            alike[variable.dtype, str(coding)].append((i, coding, shift))
    results, kinds = list(variables), set()
    for members in alike.values():
        numbers, coding = [variables[i].data.ravel() for i, _, _ in members], members[0][1]
        times = decode_times(xr.Variable("all", np.concatenate(numbers), coding), use_cftime)
        kinds.add(times.dtype.kind)
        pieces = np.split(
            times.values, np.cumsum([piece.size for piece in numbers[:-1]], dtype=int)
        )
        for (i, _, shift), piece in zip(members, pieces, strict=True):
            given = variables[i]
            if shift:
                piece = piece + (shift if piece.dtype == object else np.timedelta64(shift))
            attrs = {k: v for k, v in given.attrs.items() if k not in coding or k in times.attrs}
            own = {key: given.attrs[key] for key in ("units",) if key in times.encoding}
            encoding = given.encoding | times.encoding | own
            results[i] = xr.Variable(given.dims, piece.reshape(given.shape), attrs, encoding)
    # NumPy's dates end in 2262.
    return decode_together(variables, True) if kinds >= {"M", "O"} and not use_cftime else results


def _shared_coding(variable: xr.Variable) -> tuple[dict[str, Any], timedelta]:
    """A coding that files can share though each counts from its own day, and what to add after."""
    coding = {key: variable.attrs[key] for key in CODING if key in variable.attrs}
    epoch = _RECENT_EPOCH.fullmatch(str(coding.get("units")))
    is_real = coding.get("calendar", "standard") in REAL_CALENDARS
    if (
        epoch
        and is_real
        and variable.dtype.kind in "iuf"
        and (abs(variable.values * 1.0) < _NEAR).all()
    ):
        with suppress(ValueError):
            shift = datetime.fromisoformat(epoch[2]) - _COMMON_EPOCH
            return coding | {"units": f"{epoch[1]} since {_COMMON_EPOCH}"}, shift
    return coding, timedelta()
