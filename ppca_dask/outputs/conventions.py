"""A storable Dataset in the types, names and attributes that the CF conventions allow."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.labels.attributes import all_named_by
from ppca_dask.labels.geography import geographic
from ppca_dask.labels.layout import COMPONENT
from ppca_dask.sources.cf.cells import BOUNDING
from ppca_dask.sources.cf.variables import join_characters

# The minor versions of CF 1.x: the one that is claimed by default, and those that added types.
_OLDEST, _DEFAULT, _STRINGS, _WIDE_INTEGERS = 6, 8, 8, 9
_INHERITED = ("Conventions", "history", "institution", "license", "references", "source", "title")
_ORIGINAL = "ppca_dask_original"  # each variable's name and type, and the attributes it gained
_PARAMETRIC = re.compile(r"(atmosphere|ocean)_\w+_coordinate(_g\d)?")
_BOOLEAN = {"dtype": "bool"}  # as xarray marks them


def inherited(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes of an input file that are true of what is made from it."""
    return {key: attrs[key] for key in _INHERITED if key in attrs}


def conforming(dataset: xr.Dataset, title: str, reversible: bool) -> xr.Dataset:
    """It claims the input's version of CF, unless its values need a later one.

    If it is `reversible`, names are changed too, and `as_given` undoes all that was done.
    """
    if not reversible and COMPONENT in dataset.dims and _has_map(dataset):
        dataset = dataset.transpose(COMPONENT, ...)
    claimed = re.search(r"CF-1\.(\d+)", str(dataset.attrs.get("Conventions")))
    minor = max(int(claimed[1]), _OLDEST) if claimed else _DEFAULT
    bounds, implied = all_named_by(dataset, *BOUNDING), _implied(dataset)
    variables: dict[str, xr.Variable] = {}
    originals = {}
    for name, given in ((str(name), variable) for name, variable in dataset.variables.items()):
        variable = _typed(name, given, minor)
        attrs = implied.get(name, {}) | _plain(variable.attrs, variable.dtype)
        if name not in bounds and not {"long_name", "standard_name"} & set(attrs):
            attrs["long_name"] = name.replace("_", " ")
        if _PARAMETRIC.fullmatch(str(attrs.get("standard_name"))) and "formula_terms" not in attrs:
            # Without its formula, a model's level is a number and no more.
            attrs = {"long_name": attrs.pop("standard_name"), **attrs}
            attrs.pop("computed_standard_name", None)
        stored = name
        if reversible and name in dataset.data_vars and name not in bounds:
            stored = re.sub(r"^(?![A-Za-z])", "v", re.sub(r"\W", "_", name, flags=re.ASCII))
            while stored != name and (stored in dataset.variables or stored in variables):
                stored += "_"
        originals[stored] = name, given.dtype.name, sorted(set(attrs) - set(given.attrs))
        variables[stored] = xr.Variable(variable.dims, variable.data, attrs)
    if any(v.dtype.kind == "u" or v.dtype == np.int64 for v in variables.values()):
        minor = max(minor, _WIDE_INTEGERS)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    history = f"{now}: ppca-dask {version('ppca-dask')}: {title}", dataset.attrs.get("history")
    attrs = {
        **dataset.attrs,
        "Conventions": f"CF-1.{minor}",
        "title": ": ".join(map(str, filter(None, (title, dataset.attrs.get("title"))))),
        "history": "\n".join(map(str, filter(None, history))),
    }
    if reversible:
        attrs[_ORIGINAL] = json.dumps(originals)
    return xr.Dataset(variables, attrs=_plain(attrs, None))


def as_given(
    variables: Mapping[str, xr.Variable], attrs: Mapping[str, Any]
) -> tuple[dict[str, xr.Variable], dict[str, Any]]:
    """The variables and attributes of a reversible Dataset, as they were before."""
    found = {}
    for stored, (name, dtype, added) in json.loads(attrs[_ORIGINAL]).items():
        variable = variables[stored]
        variable = join_characters(variable) if variable.dtype == "S1" else variable
        values = variable.values if variable.dtype == object else variable.values.astype(dtype)
        found[name] = xr.Variable(
            variable.dims, values, _python(variable.attrs, *added, "_FillValue")
        )
    return found, _python(attrs, _ORIGINAL)


def _implied(dataset: xr.Dataset) -> dict[Any, dict[str, Any]]:
    """What an input left to the names of its coordinates, and CF has in their attributes."""
    found: dict[Any, dict[str, Any]] = {}
    for axis, units in ("latitude", "degrees_north"), ("longitude", "degrees_east"):
        about = {"standard_name": axis, "units": units}
        found |= dict.fromkeys(geographic(dataset.coords.variables, axis), about)
    if "time" in dataset.coords and " since " in str(dataset["time"].attrs.get("units")):
        found["time"] = {"standard_name": "time"}
    return found


def _has_map(dataset: xr.Dataset) -> bool:
    """CF has other dimensions stand before those of space."""
    axes = {dim: dataset.variables[dim] for dim in dataset.dims if dim in dataset.coords}
    named = geographic(axes, "latitude") or geographic(axes, "longitude")
    return bool(named) or any(axis.attrs.get("axis") in ("X", "Y", "Z") for axis in axes.values())


def _python(attrs: Mapping[str, Any], *unwanted: str) -> dict[str, Any]:
    return {key: np.asarray(value).tolist() for key, value in attrs.items() if key not in unwanted}


def _typed(name: str, variable: xr.Variable, minor: int) -> xr.Variable:
    """Readers of any age know signed integers of up to 32 bits, floats and characters."""
    dtype = variable.dtype
    if dtype.kind == "b":
        return xr.Variable(variable.dims, variable.data.astype("i1"), variable.attrs | _BOOLEAN)
    if dtype.kind == "f":
        return variable.astype(np.result_type(dtype, np.float32), copy=False)
    if dtype.kind in "iu":
        if (dtype.kind == "i" and dtype.itemsize <= 4) or variable.chunks is not None:
            return variable
        low, high = (int(end(variable.values, initial=0)) for end in (np.min, np.max))
        if max(-low, high) < 2**31 - 1:
            return variable.astype(np.int32)
        is_time = "units" in variable.attrs and max(-low, high) < 2**53
        return variable.astype(np.float64) if is_time else variable
    if dtype.kind not in "OT":
        raise ValueError(f"NetCDF cannot hold the {dtype} values of {name!r}. Write a Zarr store.")
    # A variable with its dimension's name, and no other dimension, must hold numbers.
    if minor >= _STRINGS and name not in variable.dims:
        return variable.astype(object)
    encoded = np.char.encode(variable.values.astype(object).astype(str), "utf-8")
    characters = encoded[..., None].view("S1")
    attrs = {**variable.attrs, "_Encoding": "utf-8"}
    return xr.Variable((*variable.dims, f"{name}_strlen"), characters, attrs)


def _plain(attrs: Mapping[Any, Any], dtype: Any) -> dict[str, Any]:
    """NetCDF holds text, numbers and lists of numbers. Anything else is kept as JSON."""

    def plain(key: str, value: Any) -> Any:
        entries = value if isinstance(value, list) else [value]
        if all(type(entry) in (int, float) for entry in entries) and entries:
            numbers = np.array(value, dtype if key in ("flag_values", "flag_masks") else None)
            if numbers.dtype != object:
                return numbers
        return value if isinstance(value, str) else json.dumps(value)

    # Names that begin with an underscore are the library's own.
    given = {k: v for k, v in attrs.items() if k == "_Encoding" or not k.startswith("_")}
    return {key.replace("/", "_"): plain(key, value) for key, value in given.items()}
