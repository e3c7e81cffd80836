"""Put a Dataset in the form in which it is stored, and take it back out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.plain import plain_labels
from ppca_dask.sources.cf.times import decode_times, is_time
from ppca_dask.sources.cf.unpacking import PACKING_ATTRIBUTES
from ppca_dask.storage.locations import StorageOptions
from ppca_dask.storage.redaction import redact

# Readers would apply these to values that are already unpacked.
_PACKING = {*PACKING_ATTRIBUTES, "coordinates"}
# Plain xarray refuses to open a store with time units that it cannot decode.
_UNDECODABLE_UNITS = "undecodable_units"


def storable(dataset: xr.Dataset, storage_options: StorageOptions) -> xr.Dataset:
    """Drop the source's encoding, and reduce labels and attributes to what Zarr can hold."""
    for name in dataset.variables:
        if not isinstance(name, str) or "/" in name or name in ("", ".", "..", "zarr.json"):
            raise ValueError(
                f"A stored variable cannot be called {name!r}. Rename it to text without a slash."
            )
    stacked = [dim for dim in dataset.dims if isinstance(dataset.indexes.get(dim), pd.MultiIndex)]
    dataset = dataset.reset_index(stacked)
    variables = {
        name: _storable_variable(variable, storage_options)
        for name, variable in dataset.variables.items()
    }
    coords = {name: variables.pop(name) for name in dataset.coords}
    return xr.Dataset(variables, coords, _json_attributes(dataset.attrs, storage_options))


def restored(variables: Mapping[str, xr.Variable], attrs: Mapping[str, Any]) -> xr.Dataset:
    """Decode the variables of a store, as they were read from it."""
    decoded = {}
    for name, variable in variables.items():
        decoded[name] = variable = decode_times(variable) if is_time(variable) else variable
        if _UNDECODABLE_UNITS in variable.attrs:
            variable.attrs["units"] = variable.attrs.pop(_UNDECODABLE_UNITS)
    dataset = xr.Dataset(decoded, attrs=attrs)
    return xr.decode_cf(
        dataset, mask_and_scale=False, decode_times=False, decode_timedelta=False
    ).load()


def _storable_variable(variable: xr.Variable, storage_options: StorageOptions) -> xr.Variable:
    attrs = {name: value for name, value in variable.attrs.items() if name not in _PACKING}
    is_number = isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "biufc"
    data = variable.data if is_number else plain_labels(np.asarray(variable.values))
    result = xr.Variable(variable.dims, data, _json_attributes(attrs, storage_options))
    if not is_number:
        kept = ("units", "calendar")
        result.encoding = {key: variable.encoding[key] for key in kept if key in variable.encoding}
        if "units" in result.encoding:
            result.encoding["dtype"] = _time_dtype(result)
    elif is_time(result) and not _decodes(result):
        result.attrs[_UNDECODABLE_UNITS] = result.attrs.pop("units")
    return result


def _decodes(times: xr.Variable) -> bool:
    # Lazy data in units such as "days since 2000" must not be computed just to try them.
    probe = times if times.chunks is None else xr.Variable((), 0, times.attrs)
    return decode_times(probe).dtype.kind not in "iuf"


def _time_dtype(times: xr.Variable) -> np.dtype[Any]:
    """Whole numbers of the source's units where those are exact, and otherwise finer units."""
    coder = xr.coders.CFTimedeltaCoder if times.dtype.kind == "m" else xr.coders.CFDatetimeCoder
    as_floats = times.copy(deep=False)
    as_floats.encoding["dtype"] = np.dtype(np.float64)
    encoded = coder().encode(as_floats)
    if encoded.dtype.kind not in "iuf" or (encoded.values % 1 == 0).all():
        return np.dtype(np.int64)
    if decode_times(encoded).equals(times):
        return np.dtype(np.float64)
    del times.encoding["units"]
    return np.dtype(np.int64)


def _json_attributes(attrs: Mapping[Any, Any], storage_options: StorageOptions) -> dict[str, Any]:
    return {str(name): _json_value(value, storage_options) for name, value in attrs.items()}


def _json_value(value: Any, storage_options: StorageOptions) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return _json_attributes(value, storage_options)
    if isinstance(value, list | tuple):
        return [_json_value(entry, storage_options) for entry in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    # Only text with a URL is touched: a key such as "test" may also be a variable's name.
    return redact(text, storage_options) if "://" in text else text
