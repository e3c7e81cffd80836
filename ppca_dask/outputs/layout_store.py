"""A layout as the coordinates of a saved model and a short description, and back."""

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.layout import Grid, Layout
from ppca_dask.labels.plain import plain_labels
from ppca_dask.sources.cf.cells import CELLS

_FEATURE = "feature"


@dataclass(frozen=True)
class StoredLayout:
    """Where a layout's parts stand in a store."""

    coords: dict[str, xr.Variable]
    description: dict[str, Any]

    @classmethod
    def of(cls, layout: Layout, reserved: Container[str]) -> "StoredLayout":
        """The user's dimensions and coordinates keep their names, unless reserved or illegal."""
        shared = _stored_names(layout, reserved)
        coords: dict[str, xr.Variable] = {}
        renamed: dict[str, Hashable] = {}
        variables = []
        for index, grid in enumerate(layout.grids):
            prefix, names = _prefix(layout, index), shared
            if layout.kind == "list":  # Its variables may each have their own `lat`.
                names = {name: prefix + shared[name] for name in (*grid.dims, *grid.coords)}
            coords.update(_stored_coords(grid, names))
            variables.append({"prefix": prefix, **_describe(grid, names)})
            renamed |= {key: name for name, key in names.items() if key != name}
        description = {
            "kind": layout.kind,
            "sample_dims": layout.sample_dims,
            "variables": variables,
            "renamed": renamed,
        }
        return cls(coords, description)

    @property
    def places(self) -> list[tuple[str, tuple[str, ...]]]:
        """For each variable: the prefix of its arrays' names, and their dimensions."""
        return [(about["prefix"], tuple(about["dims"])) for about in self.description["variables"]]

    def restored(self, sizes: Mapping[Any, int], attrs: Sequence[Mapping[str, Any]]) -> Layout:
        """The layout, given the store's sizes and each variable's attributes."""
        kind = self.description["kind"]
        grids = []
        for about, own in zip(self.description["variables"], attrs, strict=True):
            shape = tuple(sizes[dim] for dim in about["dims"])
            if kind == "array":
                columns = tuple(self.coords[_FEATURE].values.tolist()) if about["coords"] else None
                grids.append(Grid(shape, columns=columns))
            else:
                dims = tuple(map(self._name, about["dims"]))
                grids.append(Grid(shape, dims, self._labels(about), _hashable(about["name"]), own))
        return Layout(kind, tuple(grids), tuple(map(_hashable, self.description["sample_dims"])))

    def _name(self, key: Hashable) -> Hashable:
        return _hashable(self.description["renamed"].get(key, key))

    def _labels(self, about: Mapping[str, Any]) -> xr.Coordinates:
        coords = {}
        for key in about["coords"]:
            stored = self.coords[key]
            values: Any = stored.values
            if categorical := about["categorical"].get(key):
                values = pd.Categorical(values).set_categories(
                    categorical["categories"], categorical["ordered"]
                )
            dims = tuple(map(self._name, stored.dims))
            coords[self._name(key)] = (dims, values, stored.attrs, _cells(stored))
        labels = xr.Dataset(coords=coords)
        stacked: dict[Any, Any] = {
            self._name(dim): list(map(self._name, levels))
            for dim, levels in about["stacked"].items()
        }
        return labels.set_index(stacked).coords


def _stored_names(layout: Layout, reserved: Container[str]) -> dict[Hashable, str]:
    given = dict.fromkeys(name for grid in layout.grids for name in (*grid.dims, *grid.coords))
    names: dict[Hashable, str] = {}
    for name in given:
        if isinstance(name, str) and _is_plain(name) and name not in reserved:
            names[name] = name
        else:
            stem = f"input_{name}" if _is_plain(str(name)) else "input"
            options = (f"{stem}_{nth}" if nth else stem for nth in count())
            names[name] = next(k for k in options if k not in given and k not in names.values())
    return names


def _is_plain(name: str) -> bool:
    return name.replace("-", "_").isidentifier() and not name.startswith("__")


def _prefix(layout: Layout, index: int) -> str:
    if layout.kind in ("array", "dataarray"):
        return ""
    name = layout.grids[index].name
    alone = sum(grid.name == name for grid in layout.grids) == 1
    return f"{name if alone and isinstance(name, str) and _is_plain(name) else index}."


def _stacked(grid: Grid) -> dict[Hashable, list[Hashable]]:
    """The levels of each MultiIndex."""
    indexes = {dim: grid.coords[dim].to_index() for dim in grid.dims if dim in grid.coords}
    return {dim: list(i.names) for dim, i in indexes.items() if isinstance(i, pd.MultiIndex)}


def _stored_coords(grid: Grid, names: Mapping[Hashable, str]) -> dict[str, xr.Variable]:
    if grid.columns is not None:
        return {_FEATURE: xr.Variable(_FEATURE, np.array(grid.columns, object))}
    stacked = _stacked(grid)
    return {
        names[name]: xr.Variable(
            [names[dim] for dim in coord.dims],
            plain_labels(np.asarray(coord.to_index() if coord.ndim == 1 else coord.values)),
            coord.attrs,
            _cells(coord),
        )
        for name, coord in grid.coords.items()
        if name not in stacked
    }


def _cells(coord: Any) -> dict[str, Any]:
    """The part of a coordinate's encoding that holds its bounds."""
    return {key: value for key, value in coord.encoding.items() if key == CELLS}


def _describe(grid: Grid, names: Mapping[Hashable, str]) -> dict[str, Any]:
    dims = [names[dim] for dim in grid.dims]
    if len(dims) < (ndim := len(grid.shape)):
        dims = [_FEATURE] if ndim == 1 else [f"{_FEATURE}_{axis}" for axis in range(ndim)]
    stacked = _stacked(grid)
    labels = [names[name] for name in grid.coords if name not in stacked]
    return {
        "name": grid.name,
        "dims": dims,
        "coords": labels if grid.columns is None else [_FEATURE],
        "stacked": {names[dim]: [names[n] for n in levels] for dim, levels in stacked.items()},
        "categorical": {
            names[name]: {
                "categories": plain_labels(np.asarray(coord.dtype.categories)),
                "ordered": coord.dtype.ordered,
            }
            for name, coord in grid.coords.items()
            if isinstance(coord.dtype, pd.CategoricalDtype)
            and coord.dtype.categories.dtype.kind not in "mM"
        },
    }


def _hashable(name: Any) -> Hashable:
    return tuple(map(_hashable, name)) if isinstance(name, list) else name
