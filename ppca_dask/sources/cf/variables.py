"""Choose the data among a store's variables, and label it, by CF conventions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.engine.stored import lazy
from ppca_dask.labels.dimensions import named_as_time
from ppca_dask.sources.cf.times import decode_times, is_time
from ppca_dask.sources.cf.unpacking import PACKING_ATTRIBUTES, missing_values, unpacked
from ppca_dask.storage.chunk_grid import whole
from ppca_dask.storage.limits import check_labels
from ppca_dask.storage.reader import Reader

Wanted = Sequence[str] | None
"""The names of the variables asked for; None for the only candidate."""

NUMBER_KINDS = "biuf"

_REFERRING_ATTRIBUTES = ("coordinates", "bounds", "climatology", "grid_mapping", "cell_measures")
_BOUNDS_SUFFIXES = ("_bnds", "_bounds")
_LARGEST_LOADED_COORDINATE = 2**23


@dataclass(frozen=True)
class StoredVariable:
    """A variable's metadata, and a way to read its values as they are stored."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: Mapping[str, Any]
    reader: Callable[[], Reader]


@dataclass(frozen=True)
class Catalogue:
    """The variables and attributes of a file or a group."""

    name: str
    variables: Mapping[str, StoredVariable]
    attrs: Mapping[str, Any]

    def candidates(self) -> list[str]:
        """The variables that could be the data: not labels, bounds, text or masks."""
        holders = [self.attrs, *(variable.attrs for variable in self.variables.values())]
        referred = {name for attrs in holders for name in _named(attrs, *_REFERRING_ATTRIBUTES)}
        numeric = {
            name: variable.dims
            for name, variable in self.variables.items()
            if variable.dtype.kind in NUMBER_KINDS
            and variable.dims not in ((), (name,))
            and name not in referred
            and not name.endswith(_BOUNDS_SUFFIXES)
        }
        most = max(map(len, numeric.values()), default=0)
        # A surface field is as much data as the field with depth that is stored beside it.
        return [name for name, dims in numeric.items() if len(dims) == most or _is_field(dims)]

    def open(self, wanted: Wanted) -> xr.Dataset:
        """The wanted variables, lazy, with their coordinates."""
        names = choose(wanted, self.candidates(), self.name, list(self.variables))
        data = {name: self._data(name) for name in names}
        sizes = {dim: size for variable in data.values() for dim, size in variable.sizes.items()}
        holders = [self.attrs, *(self.variables[name].attrs for name in names)]
        listed = {name for attrs in holders for name in _named(attrs, "coordinates")}
        coords = {
            name: self._coordinate(name, sizes)
            for name, variable in self.variables.items()
            if (name in listed or name in sizes)
            and name not in data
            and set(_label_dims(variable)) <= set(sizes)
        }
        return xr.Dataset(data, coords, _descriptive(self.attrs))

    def _data(self, name: str) -> xr.Variable:
        variable = self.variables[name]
        if variable.dtype.kind not in NUMBER_KINDS:
            raise ValueError(
                f"The variable {name!r} of {self.name} holds {variable.dtype} values, not real "
                f"numbers. Choose one of {self.candidates()}."
            )
        if name in variable.dims:
            raise ValueError(
                f"The variable {name!r} of {self.name} holds the labels of a dimension, not data. "
                f"Choose one of {self.candidates()}."
            )
        reader = unpacked(variable.reader(), variable.attrs)
        return xr.Variable(variable.dims, lazy(reader), _descriptive(variable.attrs))

    def _coordinate(self, name: str, sizes: Mapping[Any, int]) -> xr.Variable:
        variable = self.variables[name]
        what = f"The coordinate {name!r} of {self.name}"
        for dim, length in zip(variable.dims, variable.shape, strict=True):
            if sizes.get(dim, length) != length:
                raise ValueError(
                    f"{what} has {length:,} labels along {dim!r}, but the data has {sizes[dim]:,}. "
                    "An append may have been interrupted: repair or rewrite the store."
                )
        reader, attrs = variable.reader(), _descriptive(variable.attrs)
        if len(variable.dims) > 1 and prod(variable.shape) > _LARGEST_LOADED_COORDINATE:
            return xr.Variable(variable.dims, lazy(unpacked(reader, variable.attrs)), attrs)
        check_labels(variable.shape, variable.dtype.itemsize, what)
        labels = xr.Variable(variable.dims, _load_labels(reader, variable.attrs), attrs)
        if _label_dims(variable) != variable.dims:
            return _join_characters(labels)
        return decode_times(labels) if is_time(labels) else labels


def choose(wanted: Wanted, candidates: list[str], source: str, known: list[str]) -> list[str]:
    """Check the names asked for against those `known`, or take the only candidate."""
    if wanted is None:
        if len(candidates) == 1:
            return candidates
        problem = (
            f"several variables that could be the data: {_listing(candidates)}"
            if candidates
            else f"no variable that looks like data (it holds: {_listing(known)})"
        )
        raise ValueError(
            f"{source} has {problem}. Name one with variable= (--variable on the command line)."
        )
    for name in wanted:
        if name not in known:
            raise ValueError(
                f"{source} has no variable {name!r}. Choose from: {_listing(candidates or known)}."
            )
    return list(wanted)


def _listing(names: list[str], most: int = 40) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest or "nothing"


def _load_labels(reader: Reader, attrs: Mapping[str, Any]) -> np.ndarray:
    box = whole(reader.shape)
    # Labels outside their valid range, such as longitudes past 180, are labels still.
    attrs = {key: value for key, value in attrs.items() if not key.startswith("valid_")}
    if reader.dtype.kind in "iu" and not {"scale_factor", "add_offset", "_Unsigned"} & set(attrs):
        # Integer labels stay integers unless one is missing: floats would round ids and times.
        values = reader.read(box)
        if not np.isin(values, missing_values(reader.dtype, attrs)).any():
            return values
    return unpacked(reader, attrs).read(box)


def _join_characters(characters: xr.Variable) -> xr.Variable:
    attrs = dict(characters.attrs)
    words = np.ascontiguousarray(characters.values).view(f"S{characters.shape[-1]}")[..., 0]
    text = np.char.decode(words, attrs.pop("_Encoding", "utf-8"), "replace")
    return xr.Variable(characters.dims[:-1], text.astype(object), attrs)


def _label_dims(variable: StoredVariable) -> tuple[str, ...]:
    """NetCDF-3 stores text as single characters along one more dimension."""
    is_characters = variable.dtype == "S1" and len(variable.dims) > 1
    return variable.dims[:-1] if is_characters else variable.dims


def _is_field(dims: tuple[str, ...]) -> bool:
    return len(dims) >= 3 and any(map(named_as_time, dims))


def _named(attrs: Mapping[str, Any], *keys: str) -> list[str]:
    return [word.rstrip(":") for key in keys for word in str(attrs.get(key, "")).split()]


def _descriptive(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that still hold once the values are unpacked and labelled."""
    spent = {*PACKING_ATTRIBUTES, "coordinates", "_ARRAY_DIMENSIONS"}
    return {k: v for k, v in attrs.items() if k not in spent and not k.lower().startswith("_nc")}
