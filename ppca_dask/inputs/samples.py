"""The user's data as a matrix, with what is needed to give results their labels back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.engine.matrix import COLUMNS, Field, TiledMatrix
from ppca_dask.inputs.arrays import unlabelled, values_of
from ppca_dask.inputs.suspicions import check_decoded, false_gaps
from ppca_dask.inputs.variables import (
    as_xarray,
    check_same_samples,
    fitted_variables,
    kind_of,
    variables,
)
from ppca_dask.labels.attributes import of_computed, truthful
from ppca_dask.labels.dimensions import sample_axes, sample_dimensions
from ppca_dask.labels.frames import column_labels
from ppca_dask.labels.layout import (
    COMPONENT,
    SECOND_COMPONENT,
    Grid,
    Layout,
    coords_over,
    with_coords,
)
from ppca_dask.labels.region import within
from ppca_dask.labels.roster import People

_ONLY_SAMPLE = "__sample__"  # stands in for the sample dimension of a single field
_PARTS = {"std": "predictive standard deviation", "low": "lower bound", "high": "upper bound"}


@dataclass(frozen=True, eq=False)
class Samples:
    matrix: TiledMatrix
    layout: Layout
    arrays: tuple[xr.DataArray, ...] = ()
    """The variables as they were given, if they were labelled."""
    outside: int = 0
    """How many of their features lay outside the model's region, and have been cut off."""

    @classmethod
    def to_fit(cls, x: Any, sample_dims: Any) -> "Samples":
        x = as_xarray(x)
        if kind_of(x) == "array":
            return cls._unlabelled(x, sample_dims)
        arrays = variables(x, sample_dims)
        if len(arrays) == 1 and arrays[0].ndim < 2:
            raise ValueError(
                f"Expected samples × features, but the data has only the dimensions "
                f"{arrays[0].dims}. Add a feature dimension with expand_dims."
            )
        if empty := [dim for array in arrays for dim, size in array.sizes.items() if not size]:
            raise ValueError(
                f"The data has no points along {empty[0]!r}, and so holds nothing to fit. Check "
                "any selection that was made from it: a slice must run the way that the labels do."
            )
        return cls._labelled(x, arrays, sample_dimensions(arrays, sample_dims))

    @classmethod
    def like(cls, x: Any, fitted: Layout) -> "Samples":
        """New data for a fitted model: every dimension that is not a feature's is a sample's."""
        x = as_xarray(x, fitted.grids[0].name)
        if kind_of(x) == "array":
            return cls._unlabelled(x, fitted.sample_dims if fitted.kind == "array" else None)
        if fitted.kind == "array":
            arrays = variables(x, None)
            by_position = len(arrays) == 1 and fitted.sample_dims != (0,)
            asked = [arrays[0].dims[axis] for axis in fitted.sample_axes] if by_position else None
            return cls._labelled(x, arrays, sample_dimensions(arrays, asked))
        arrays = fitted_variables(x, fitted)
        found = []
        for array, grid in zip(arrays, fitted.grids, strict=True):
            if lacking := [dim for dim in grid.dims if dim not in array.dims]:
                raise ValueError(
                    f"The data has the dimensions {array.dims}, and lacks {tuple(lacking)}: the "
                    f"model was fitted on ({grid.describe()}). Rename or regrid the data."
                )
            found.append([dim for dim in array.dims if dim not in grid.dims])
        if any(set(dims) != set(found[0]) for dims in found):
            raise ValueError(f"The variables must share their sample dimensions, but have {found}.")
        given = sum(prod(a.sizes[dim] for dim in a.dims if dim not in found[0]) for a in arrays)
        arrays = list(map(within, arrays, fitted.grids))
        dims = fitted.sample_dims if set(found[0]) == set(fitted.sample_dims) else tuple(found[0])
        if not dims:
            arrays, dims = [array.expand_dims(_ONLY_SAMPLE) for array in arrays], (_ONLY_SAMPLE,)
        samples = cls._labelled(x, arrays, dims)
        return replace(samples, outside=given - samples.layout.width)

    @classmethod
    def _unlabelled(cls, x: Any, sample_dims: Any) -> "Samples":
        data = unlabelled(x)
        field = Field.of(data, sample_axes(data.ndim, sample_dims))
        matrix = TiledMatrix((field,))
        if np.isnan(field.shape(COLUMNS)).any():
            matrix = matrix.with_known_sizes()
        grid = Grid(matrix.fields[0].shape(COLUMNS), columns=column_labels(x))
        return cls(matrix, Layout("array", (grid,), field.sample_axes))

    @classmethod
    def _labelled(
        cls, x: Any, arrays: Sequence[xr.DataArray], dims: tuple[Hashable, ...]
    ) -> "Samples":
        for array in arrays:
            _check_names(array)
            check_decoded(array)
        check_same_samples(arrays, dims)
        fields = tuple(Field.of(values_of(array), array.get_axis_num(dims)) for array in arrays)
        grids = tuple(Grid.of(array, dims) for array in arrays)
        return cls(TiledMatrix(fields), Layout(kind_of(x), grids, dims), tuple(arrays))

    @property
    def sources(self) -> list[str]:
        """The stores that the data came from, as far as is known."""
        found = (np.atleast_1d(array.encoding.get("source", [])) for array in self.arrays)
        return [str(source) for sources in found for source in sources]

    @property
    def gaps_objection(self) -> str | None:
        """Why this data's NaN may not be gaps at all."""
        return next(filter(None, map(false_gaps, self.arrays)), None)

    def people(self, x: Any, fitted: Layout) -> People | None:
        """The samples' IDs, if they have any. A lone sample's is under the model's dimension."""
        dims = self.layout.sample_dims
        if dims == (_ONLY_SAMPLE,):
            return People.of(self.arrays[0].squeeze(_ONLY_SAMPLE), fitted.sample_dims)
        return People.of(self.arrays[0] if self.arrays else x, dims)

    def per_sample(self, values: Any, name: str, trailing: tuple[str, ...] = (COMPONENT,)) -> Any:
        """Label an array over the samples, and then over the components."""
        if not self.arrays:
            return values
        dims = self.layout.sample_dims
        numbers = dict(zip(trailing, map(np.arange, values.shape[len(dims) :]), strict=True))
        result = xr.DataArray(values, numbers, (*dims, *trailing), name)
        result = with_coords(result, coords_over(self.arrays[0], dims))
        if _ONLY_SAMPLE in dims:
            given = self.arrays[0].coords.items()
            own = {key: c.variable for key, c in given if not c.ndim and key not in trailing}
            result = result.assign_coords(own)
        return _finished(result)

    def per_entry(self, values: Sequence[Any], part: str | None = None) -> Any:
        """Label arrays of the input's own shape: its values, or one of the `_PARTS` of a fill."""
        if not self.arrays:
            return values[0]
        results = []
        for array, data in zip(self.arrays, values, strict=True):
            result = xr.DataArray(data, None, array.dims, array.name, of_computed(array.attrs))
            result = with_coords(result, array.coords)
            results.append(_finished(_as_part(result, part) if part else result))
        return self.layout.together(results)


def _check_names(array: xr.DataArray) -> None:
    for name in (COMPONENT, SECOND_COMPONENT):
        if name in array.dims or (name in array.coords and array.coords[name].ndim):
            raise ValueError(
                f"The data has a dimension or coordinate called {name!r}, which the results need "
                f"for themselves. Rename it: x.rename({name}='part')."
            )


def _as_part(array: xr.DataArray, part: str) -> xr.DataArray:
    subject = array.attrs.get("long_name", array.name or "the data")
    if part == "std":
        array.attrs = {"units": array.attrs["units"]} if "units" in array.attrs else {}
    array.attrs["long_name"] = f"{_PARTS[part]} of {subject}"
    return array if array.name is None else array.rename(f"{array.name}_{part}")


def _finished(array: xr.DataArray) -> xr.DataArray:
    return truthful(array.squeeze(_ONLY_SAMPLE) if _ONLY_SAMPLE in array.dims else array)
