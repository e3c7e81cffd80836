"""Choose the data among a store's variables, and label it, by CF conventions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from posixpath import basename, dirname, join, normpath
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.engine.stored import lazy
from ppca_dask.labels.attributes import named_by
from ppca_dask.labels.dimensions import named_as_time
from ppca_dask.sources.cf.cells import BOUNDING, attach
from ppca_dask.sources.cf.fields import Field, as_datasets, merge_versions
from ppca_dask.sources.cf.unpacking import (
    PACKING_ATTRIBUTES,
    RANGE_ATTRIBUTES,
    unpacked,
    unpacked_labels,
)
from ppca_dask.storage.chunk_grid import whole
from ppca_dask.storage.limits import check_labels
from ppca_dask.storage.reader import Reader

Wanted = Sequence[str] | None
"""The names of the variables asked for; None for the only candidate."""

Seen = dict[str, tuple[Any, xr.Variable]]
"""The coordinates of the file before, each after all that it was made from."""

NUMBER_KINDS = "biuf"

LABELLING = ("coordinates", "cell_measures", "grid_mapping")
"""The attributes that name a variable's coordinates."""
EXTERNAL = "external_variables"
"""The cell measures that another file holds. A file lists them, or an opened variable does."""
_REFERRING = (*LABELLING, *BOUNDING)
_ANCILLARY = "ancillary_variables"
_TIMES = {"time", "times", "valid_time"}
_PLACES = {"lat", "latitude", "lon", "longitude"}
_DEGREES = re.compile(r"degrees?_?(north|east|N|E)$")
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
    """The attributes of a file or a group, and its variables by their paths within it."""

    name: str
    variables: Mapping[str, StoredVariable]
    attrs: Mapping[str, Any]
    each: Callable[..., Any] = map
    """How coordinates are read: in turn, unless that would be to wait for a server."""

    def candidates(self) -> list[str]:
        """The variables that could be the data: not labels, bounds, ancillaries, text or masks."""
        holders = "", *self.variables
        referred = {name for holder in holders for name in self._named(holder, *_REFERRING)}
        links = {(holder, name) for holder in holders for name in self._named(holder, _ANCILLARY)}
        # Two that name each other as ancillary leave it open which is the data.
        referred |= {name for holder, name in links if (name, holder) not in links}
        numeric = {
            name: variable.dims
            for name, variable in self.variables.items()
            if variable.dtype.kind in NUMBER_KINDS
            and variable.dims not in ((), (basename(name),))
            and name not in referred
            and not name.endswith(_BOUNDS_SUFFIXES)
            and not _is_label(name, variable)
        }
        most = max(map(len, numeric.values()), default=0)
        # A surface field is as much data as the field with depth that is stored beside it.
        return [name for name, dims in numeric.items() if len(dims) == most or _is_field(dims)]

    def open(self, wanted: Wanted) -> list[xr.Dataset]:
        """The wanted variables, lazy, with their coordinates."""
        names = choose(wanted, self.candidates(), self.name, list(self.variables))
        return as_datasets(self.fields(names), descriptive(self.attrs))

    def fields(self, names: Sequence[str], seen: Seen | None = None) -> dict[str, Field]:
        """These variables, with their labels read."""
        coordinate, fields = cache(partial(self._coordinate, {} if seen is None else seen)), {}
        for name in names:
            variable, reader = self.variables[name], self._reader(name)
            keys = self._labels(name)
            coords = dict(zip(map(basename, keys), self.each(coordinate, keys), strict=True))
            attrs = descriptive(variable.attrs)
            measures = named_by(attrs, "cell_measures")
            if absent := [key for key in measures if not self._nearest(key, name)]:
                attrs[EXTERNAL] = " ".join(absent)
            field = Field(self.name, variable.dims, reader, attrs, coords)
            fields[name] = merge_versions(field)
        return fields

    def _named(self, holder: str, *keys: str) -> list[str]:
        """The variables that the attributes of a variable name, or with "" those of the file."""
        words = named_by(self.variables[holder].attrs if holder else self.attrs, *keys)
        return [path for word in words if (path := self._nearest(word, holder))]

    def _nearest(self, word: str, holder: str) -> str | None:
        """The variable that a name means to another: in that one's group, or else above it."""
        groups = holder.split("/")
        for depth in reversed(range(len(groups))):
            if (path := normpath(join("/", *groups[:depth], word))[1:]) in self.variables:
                return path
        return None

    def _labels(self, name: str) -> list[str]:
        """The coordinates of a variable, the sizes of its cells, and its grid mapping."""
        data = self.variables[name]
        sizes = dict(zip(data.dims, data.shape, strict=True))
        listed = {*self._named("", "coordinates"), *self._named(name, *LABELLING)}
        listed |= {path for word in sizes if (path := self._nearest(word, name))}
        found = []
        for key, variable in self.variables.items():
            if key == name or not set(_label_dims(variable)) <= set(sizes):
                continue
            axes = zip(variable.dims, variable.shape, strict=True)
            misfits = [(dim, length) for dim, length in axes if sizes.get(dim, length) != length]
            # A group may give a dimension's name a length of its own.
            if misfits and key in listed and dirname(key) == dirname(name):
                dim, length = misfits[0]
                raise ValueError(
                    f"The coordinate {key!r} of {self.name} has {length:,} labels along {dim!r}, "
                    f"but the data has {sizes[dim]:,}. An append may have been interrupted: "
                    "repair or rewrite the store."
                )
            implied = _is_label(key, variable) and self._nearest(basename(key), name) == key
            if not misfits and (key in listed or implied):
                found.append(key)
        return found

    def _reader(self, name: str) -> Reader:
        variable, what = self.variables[name], f"The variable {name!r} of {self.name}"
        if variable.dtype.kind not in NUMBER_KINDS:
            raise ValueError(
                f"{what} holds {variable.dtype} values, not real numbers. "
                f"Choose one of {self.candidates()}."
            )
        if basename(name) in variable.dims:
            raise ValueError(
                f"{what} holds the labels of a dimension, not data. "
                f"Choose one of {self.candidates()}."
            )
        return unpacked(variable.reader(), variable.attrs, what)

    def _coordinate(self, seen: Seen, name: str) -> xr.Variable:
        """With its bounds. A grid that every file repeats is decoded and held once."""
        variable, stored = self.variables[name], self._stored(name)
        origin = variable.dims, stored.dtype, stored.shape, str(variable.attrs), _content(stored)
        if name not in seen or seen[name][0] != origin:
            seen[name] = origin, (labels := _decoded(variable, stored))
            for key in BOUNDING:
                for path in self._named(name, key):
                    corners = _decoded(self.variables[path], self._stored(path))
                    attach(labels, key, basename(path), corners)
        return seen[name][1]

    def _stored(self, name: str) -> np.ndarray | Reader:
        """A coordinate's values as they are stored, which are read unless they are very many."""
        variable = self.variables[name]
        if not variable.dims and not {"grid_mapping_name", "crs_wkt"}.isdisjoint(variable.attrs):
            return np.zeros((), np.int32)  # Only its attributes mean anything.
        reader = variable.reader()
        if len(variable.dims) > 1 and prod(variable.shape) > _LARGEST_LOADED_COORDINATE:
            return reader
        check_labels(
            variable.shape, variable.dtype.itemsize, f"The coordinate {name!r} of {self.name}"
        )
        return reader.read(whole(reader.shape))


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


def _content(stored: np.ndarray | Reader) -> Any:
    if isinstance(stored, Reader):
        return stored
    return stored.tobytes() if stored.dtype.kind in "biufS" else stored.tolist()


def _decoded(variable: StoredVariable, stored: np.ndarray | Reader) -> xr.Variable:
    attrs = descriptive(variable.attrs)
    # Labels outside their valid range, such as longitudes past 180, are labels still.
    packing = {k: v for k, v in variable.attrs.items() if k not in RANGE_ATTRIBUTES}
    if isinstance(stored, Reader):
        return xr.Variable(variable.dims, lazy(unpacked(stored, packing)), attrs)
    labels = xr.Variable(variable.dims, unpacked_labels(stored, packing), attrs)
    return labels if _label_dims(variable) == variable.dims else join_characters(labels)


def join_characters(characters: xr.Variable) -> xr.Variable:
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


def _is_label(name: str, variable: StoredVariable) -> bool:
    """Whether it gives a place or the time, though no attribute may list it as a coordinate."""
    names = basename(name).lower(), str(variable.attrs.get("standard_name"))
    if len(_label_dims(variable)) <= 1 and not _TIMES.isdisjoint(names):
        return True
    return len(variable.dims) <= 2 and (
        not _PLACES.isdisjoint(names) or bool(_DEGREES.match(str(variable.attrs.get("units"))))
    )


def descriptive(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that still hold once the values are unpacked and labelled."""
    spent = {*PACKING_ATTRIBUTES, "coordinates", "_ARRAY_DIMENSIONS"}
    return {k: v for k, v in attrs.items() if k not in spent and not k.lower().startswith("_nc")}
