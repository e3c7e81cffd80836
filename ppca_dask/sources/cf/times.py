"""Decode times where CF conventions allow it, and leave them as numbers where they do not."""

import warnings

import xarray as xr


def is_time(variable: xr.Variable) -> bool:
    """Whether the attributes say that the numbers stand for dates or durations."""
    units, dtype = (str(variable.attrs.get(key)) for key in ("units", "dtype"))
    return "since" in units or dtype.startswith("timedelta")


def decode_times(variable: xr.Variable) -> xr.Variable:
    """Turn an in-memory variable into dates, cftime dates or durations, if it holds them."""
    durations = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    with warnings.catch_warnings():
        # These only announce that the dates need cftime.
        warnings.simplefilter("ignore", xr.SerializationWarning)
        try:
            decoded = xr.decode_cf(xr.Dataset({"": variable}), decode_timedelta=durations)
            return decoded.variables[""].load()
        except (ValueError, OverflowError):
            # Such as "months since 1960-01", which has no exact meaning in most calendars.
            return variable
