"""Decode times where CF conventions allow it, and leave them as numbers where they do not."""

import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import xarray as xr

CODING = ("units", "calendar", "dtype")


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
            alike[variable.dtype, *(str(variable.attrs.get(key)) for key in CODING)].append(i)
    results, kinds = list(variables), set()
    for members in alike.values():
        numbers = [variables[i].values.ravel() for i in members]
        coding = {k: v for k, v in variables[members[0]].attrs.items() if k in CODING}
        times = decode_times(xr.Variable("all", np.concatenate(numbers), coding), use_cftime)
        kinds.add(times.dtype.kind)
        pieces = np.split(
            times.values, np.cumsum([piece.size for piece in numbers[:-1]], dtype=int)
        )
        for i, piece in zip(members, pieces, strict=True):
            given = variables[i]
            attrs = {k: v for k, v in given.attrs.items() if k not in coding or k in times.attrs}
            encoding = given.encoding | times.encoding
            results[i] = xr.Variable(given.dims, piece.reshape(given.shape), attrs, encoding)
    # NumPy's dates end in 2262.
    return decode_together(variables, True) if kinds >= {"M", "O"} and not use_cftime else results
