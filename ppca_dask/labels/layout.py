"""How labels map to a matrix's columns, and back."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.attributes import truthful

COMPONENT = "component"
SECOND_COMPONENT = "component_2"
SAMPLE = "sample"

Kind = Literal["array", "dataarray", "dataset", "list"]

# Attributes that say what a quantity is. Others, such as a valid range, do not carry over.
_DESCRIPTIVE = ("units", "long_name", "standard_name", "ploidy")
# Those that name coordinates, and so hold for any result on the same grid.
_OF_THE_GRID = ("grid_mapping", "cell_measures")


@dataclass(frozen=True, eq=False)
class Grid:
    """The features of one variable, numbered in C order. An unlabelled array has no dims."""

    shape: tuple[int, ...]
    dims: tuple[Hashable, ...] = ()
    coords: Mapping[Hashable, Any] = field(default_factory=dict)
    name: Hashable | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    columns: tuple[Hashable, ...] | None = None
    """A DataFrame's column labels: all numbers, or all text."""

    @classmethod
    def of(cls, array: xr.DataArray, sample_dims: Sequence[Hashable]) -> "Grid":
        dims = tuple(dim for dim in array.dims if dim not in sample_dims)
        attrs = {key: array.attrs[key] for key in _DESCRIPTIVE if key in array.attrs}
        about = {**array.encoding, **array.attrs}
        attrs |= {key: str(about[key]) for key in _OF_THE_GRID if key in about}
        mappings = attrs.get("grid_mapping", "").replace(":", " ").split()
        coords = coords_over(array, dims, mappings).to_dataset().compute().coords
        shape = tuple(array.sizes[dim] for dim in dims)
        return cls(shape, dims, coords, array.name, attrs)

    @property
    def measures(self) -> str:
        return self.attrs.get("cell_measures", "")

    @property
    def references(self) -> dict[str, Any]:
        return {key: self.attrs[key] for key in _OF_THE_GRID if key in self.attrs}

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def labels(self) -> pd.Index | None:
        """The features' labels, if they stand in one list."""
        if self.columns is not None:
            return pd.Index(self.columns, name="columns")
        if len(self.dims) == 1 and self.dims[0] in self.coords:
            return self.coords[self.dims[0]].to_index()
        return None

    def flat(self, values: xr.Variable) -> np.ndarray:
        """One value for each feature, from those over some of the dimensions."""
        return values.set_dims(dict(zip(self.dims, self.shape, strict=True))).values.ravel()

    def describe(self) -> str:
        sizes = zip(self.dims, self.shape, strict=True) if self.dims else ()
        return ", ".join(f"{dim}: {size}" for dim, size in sizes) or str(self.shape)


@dataclass(frozen=True, eq=False)
class Layout:
    """The variables whose features stand side by side as a matrix's columns."""

    kind: Kind
    grids: tuple[Grid, ...]
    sample_dims: tuple[Hashable, ...]

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def widths(self) -> list[int]:
        return [grid.size for grid in self.grids]

    @property
    def names(self) -> tuple[Hashable, ...] | None:
        """A DataFrame's column labels if they are text, which scikit-learn calls feature names."""
        columns = self.grids[0].columns
        return columns if columns and isinstance(columns[0], str) else None

    @property
    def ploidy(self) -> float:
        return float(self.grids[0].attrs.get("ploidy", 2))

    @property
    def sample_axes(self) -> tuple[int, ...]:
        """The sample dimensions of an unlabelled array, which are numbers."""
        return cast(tuple[int, ...], self.sample_dims)

    def free_name(self, name: str) -> str:
        """A name for a new dimension that no feature's dimension or coordinate has."""
        while any(name in grid.dims or name in grid.coords for grid in self.grids):
            name += "_"
        return name

    def split(self, per_feature: np.ndarray) -> list[np.ndarray]:
        """From (..., d) to one array (..., *shape) for each grid."""
        ends = np.cumsum(self.widths)[:-1]
        parts = zip(np.split(per_feature, ends, axis=-1), self.grids, strict=True)
        return [part.reshape((*part.shape[:-1], *grid.shape)) for part, grid in parts]

    def tables(self, table: np.ndarray) -> list[np.ndarray]:
        """From (d, m) to one array (*shape, m) for each grid."""
        return [np.moveaxis(part, 0, -1) for part in self.split(table.T)]

    def per_feature(self, values: np.ndarray, name: str, in_units: bool = False) -> Any:
        """Label (d,) or (q, d) numbers as the input was labelled."""
        leading = {COMPONENT: np.arange(len(values))} if values.ndim == 2 else {}
        return self.label(self.split(values), tuple(leading), leading, name, in_units)

    def label(
        self,
        arrays: Sequence[Any],
        leading: tuple[Hashable, ...],
        coords: Mapping[Any, Any],
        name: str | None = None,
        in_units: bool = True,
    ) -> Any:
        """Label one array for each grid. With no `name`, they are the variables themselves."""
        if self.kind == "array":
            if name is None and len(leading) == len(self.sample_dims):
                # With no names to go by, the samples must stand where the input had them.
                return np.moveaxis(arrays[0], tuple(range(len(leading))), self.sample_axes)
            return arrays[0]
        labelled = []
        for array, grid in zip(arrays, self.grids, strict=True):
            attrs = dict(grid.attrs) if name is None else _derived(grid, name, in_units)
            result = xr.DataArray(array, dims=(*leading, *grid.dims), attrs=attrs)
            labelled.append(truthful(with_coords(result, grid.coords, coords)))
        if self.kind == "dataarray":
            return labelled[0].rename(name or self.grids[0].name)
        return self.together([x.rename(g.name) for g, x in zip(self.grids, labelled, strict=True)])

    def together(self, arrays: list[xr.DataArray]) -> Any:
        """One result for each variable, held as the input's variables were."""
        if self.kind == "dataset":
            return xr.Dataset({g.name: x for g, x in zip(self.grids, arrays, strict=True)})
        return arrays if self.kind == "list" else arrays[0]


def with_coords(array: xr.DataArray, *coords: Mapping[Any, Any]) -> xr.DataArray:
    """Sharing them. DataArray's constructor would copy every label that is text, one at a time."""
    for some in filter(len, coords):
        array = array.assign_coords(some)
    return array


def coords_over(
    array: xr.DataArray, dims: Sequence[Hashable], scalars: Sequence[Hashable] = ()
) -> xr.Coordinates:
    """The coordinates that lie along some of these dimensions and no others, and these scalars."""
    others = [
        name
        for name, c in array.coords.items()
        if set(c.dims) - set(dims) or not (c.dims or name in scalars)
    ]
    return truthful(array.coords.to_dataset().drop_vars(others)).coords


def _derived(grid: Grid, name: str, in_units: bool) -> dict[str, Any]:
    subject = grid.attrs.get("long_name", grid.name)
    attrs = {"long_name": name.replace("_", " ") + (f" of {subject}" if subject else "")}
    if in_units and "units" in grid.attrs:
        attrs["units"] = grid.attrs["units"]
    return attrs | grid.references
