"""Put a Dataset in the form in which it is stored, and take it back out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.attributes import all_named_by, truthful
from ppca_dask.labels.plain import plain_labels
from ppca_dask.sources.cf.cells import CELLS, corners_of, with_cells
from ppca_dask.sources.cf.times import decode_times, is_time
from ppca_dask.sources.cf.unpacking import PACKING_ATTRIBUTES
from ppca_dask.sources.cf.variables import EXTERNAL
from ppca_dask.storage.locations import StorageOptions
from ppca_dask.storage.redaction import redact

# Readers would apply packing to values that are already unpacked. The rest is listed anew.
_SPENT = {*PACKING_ATTRIBUTES, "coordinates", EXTERNAL}
_UNDECODABLE_UNITS = "undecodable_units"


def storable(dataset: xr.Dataset, storage_options: StorageOptions) -> xr.Dataset:
    """As numbers and text with CF's attributes, beside the bounds of its coordinates."""
    for name in dataset.variables:
        if not isinstance(name, str) or "/" in name or name in ("", ".", "..", "zarr.json"):
            raise ValueError(
                f"A stored variable cannot be called {name!r}. Rename it to text without a slash."
            )
    stacked = [dim for dim in dataset.dims if isinstance(dataset.indexes.get(dim), pd.MultiIndex)]
    dataset = with_cells(dataset.reset_index(stacked))
    variables = {
        name: _storable_variable(variable, storage_options)
        for name, variable in dataset.variables.items()
    }
    _add_bounds(variables, dataset)
    mappings = all_named_by(dataset, "grid_mapping")
    listed = {
        str(name): set(labels.dims)
        for name, labels in dataset.coords.variables.items()
        if name not in dataset.dims and (labels.ndim or name not in mappings)
    }
    for variable in (variables[name] for name in dataset.data_vars):
        if own := sorted(name for name, dims in listed.items() if dims <= set(variable.dims)):
            variable.attrs["coordinates"] = " ".join(own)
    attrs = _json_attributes(dataset.attrs, storage_options)
    if external := all_named_by(dataset, "cell_measures") - set(variables):
        attrs[EXTERNAL] = " ".join(sorted(external))
    coords = {name: variables.pop(name) for name in dataset.coords}
    return xr.Dataset(variables, coords, attrs)


def openable(dataset: xr.Dataset) -> xr.Dataset:
    """Plain xarray refuses to open a store with time units that it cannot decode."""
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if is_time(variable) and not _decodes(variable):
            variable.attrs[_UNDECODABLE_UNITS] = variable.attrs.pop("units")
    return dataset


def restored(variables: Mapping[str, xr.Variable], attrs: Mapping[str, Any]) -> xr.Dataset:
    """Decode the variables of a store, as they were read from it."""
    decoded = {}
    for name, variable in with_cells(xr.Dataset(variables)).variables.items():
        decoded[name] = variable = decode_times(variable) if is_time(variable) else variable
        if _UNDECODABLE_UNITS in variable.attrs:
            variable.attrs["units"] = variable.attrs.pop(_UNDECODABLE_UNITS)
    dataset = xr.Dataset(decoded, attrs=attrs)
    dataset = xr.decode_cf(
        dataset, mask_and_scale=False, decode_times=False, decode_timedelta=False
    )
    return truthful(with_cells(dataset)).load()


def _storable_variable(variable: xr.Variable, storage_options: StorageOptions) -> xr.Variable:
    # xarray moves these to the encoding, if it is asked to decode all coordinates.
    moved = {k: v for k, v in variable.encoding.items() if k in ("grid_mapping", "cell_measures")}
    attrs = {name: v for name, v in (moved | variable.attrs).items() if name not in _SPENT}
    attrs = _json_attributes(attrs, storage_options)
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "biufc":
        return xr.Variable(variable.dims, variable.data, attrs)
    labels = xr.Variable(variable.dims, plain_labels(np.asarray(variable.values)))
    if _holds_times(labels):
        labels = _as_numbers(labels, variable.encoding)
    labels.attrs = attrs | labels.attrs
    return labels


def _add_bounds(variables: dict[Any, xr.Variable], dataset: xr.Dataset) -> None:
    """Bounds have no attributes: they are in the units of their coordinate."""
    sizes = dict(dataset.sizes)
    for key, corners in corners_of(dataset.coords.variables).items():
        cells, labels = dataset.variables[key].encoding[CELLS], variables[key]
        name, (*dims, dim), count = cells.name, corners.dims, corners.shape[-1]
        while name in variables:
            name += "_"
        while sizes.setdefault(dim, count) != count or dim in variables:
            dim = f"{dim}_"
        if _holds_times(corners):
            corners = _encoded(corners, labels.attrs, np.float64)
        variables[name] = xr.Variable((*dims, dim), corners.data)
        labels.attrs[cells.attribute] = name


def _holds_times(labels: xr.Variable) -> bool:
    if labels.dtype != object:
        return labels.dtype.kind in "mM"
    return labels.size > 0 and hasattr(labels.values.flat[0], "calendar")


def _decodes(times: xr.Variable) -> bool:
    # Lazy data in units such as "days since 2000" must not be computed just to try them.
    probe = times if times.chunks is None else xr.Variable((), 0, times.attrs)
    return decode_times(probe).dtype.kind not in "iuf"


def _as_numbers(times: xr.Variable, coding: Mapping[Any, Any]) -> xr.Variable:
    """In the source's units where those are exact, and otherwise in whole numbers of finer ones."""
    if "units" in coding:
        numbers = _encoded(times, coding, np.float64)
        if (numbers.values % 1 == 0).all():
            return _encoded(times, coding, np.int64)
        if decode_times(numbers).equals(times):
            return numbers
    return _encoded(
        times, {key: value for key, value in coding.items() if key != "units"}, np.int64
    )


def _encoded(times: xr.Variable, coding: Mapping[Any, Any], dtype: Any) -> xr.Variable:
    coder = xr.coders.CFTimedeltaCoder if times.dtype.kind == "m" else xr.coders.CFDatetimeCoder
    kept = {key: coding[key] for key in ("units", "calendar") if key in coding}
    given = xr.Variable(times.dims, times.data, encoding={**kept, "dtype": np.dtype(dtype)})
    numbers = coder().encode(given)
    return xr.Variable(numbers.dims, numbers.values.astype(dtype), numbers.attrs)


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
