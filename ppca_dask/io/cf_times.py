"""Decode times where CF conventions allow it, and leave them as numbers where they do not."""

import warnings

import xarray as xr


def has_time_units(variable: xr.Variable) -> bool:
    return "since" in str(variable.attrs.get("units", ""))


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
