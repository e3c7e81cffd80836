"""The variables of labelled input: a DataArray, a Dataset or a list of DataArrays."""

from collections.abc import Hashable, Sequence
from typing import Any

import xarray as xr

from ppca_dask.inputs.suspicions import GENOTYPES, check_decoded
from ppca_dask.labels.dimensions import sample_dimensions
from ppca_dask.labels.layout import Kind, Layout
from ppca_dask.sources.cf.cells import with_cells


def as_xarray(x: Any, fitted: Hashable = None) -> Any:
    """An AnnData object's matrix as a DataArray, and a Dataset with its cells as coordinates."""
    if isinstance(x, xr.Dataset):
        return with_cells(x)
    if hasattr(type(x), "obs_names"):
        from ppca_dask.sources.anndata import matrix_of

        return matrix_of(x, fitted)
    return x


def kind_of(x: Any) -> Kind:
    if isinstance(x, xr.DataArray | xr.Dataset):
        return "dataset" if isinstance(x, xr.Dataset) else "dataarray"
    if not (isinstance(x, list | tuple) and all(isinstance(v, xr.DataArray) for v in x)):
        return "array"
    # Vectors are the rows of one array, unless each is a variable with a name of its own.
    named = len({v.name for v in x} - {None}) == len(x) > 1
    return "list" if named or any(v.ndim > 1 for v in x) else "array"


def variables(x: Any, sample_dims: Any) -> list[xr.DataArray]:
    if not isinstance(x, xr.Dataset):
        return _listed(x)
    if GENOTYPES in x:
        check_decoded(x[GENOTYPES])
    arrays = [array for array in x.data_vars.values() if array.ndim]
    if not arrays:
        raise ValueError(f"The Dataset holds no data to fit: it has only {list(x.variables)}.")
    dims = sample_dimensions([max(arrays, key=lambda array: array.size)], sample_dims)
    if lacking := [array.name for array in arrays if not set(dims) <= set(array.dims)]:
        raise ValueError(
            f"The variables {lacking} lack the sample dimensions {dims}. Choose the variables "
            f"to fit: x[{[array.name for array in arrays if array.name not in lacking]}]."
        )
    return arrays


def fitted_variables(x: Any, fitted: Layout) -> list[xr.DataArray]:
    """By name or, failing that, in order."""
    names = [grid.name for grid in fitted.grids]
    given = [x[name] for name in x.data_vars] if isinstance(x, xr.Dataset) else _listed(x)
    held = [array.name for array in given]
    if len(set(names) - {None}) == len(names) and all(held.count(name) == 1 for name in names):
        return [given[held.index(name)] for name in names]
    in_order = len(held) == len(names) and not isinstance(x, xr.Dataset)
    if in_order and all(a == b or a not in names for a, b in zip(held, names, strict=True)):
        return given
    raise ValueError(
        f"The model was fitted on the variables {names}, but the data holds {held}. "
        "Pass a Dataset, or a list, that has them all."
    )


def check_same_samples(arrays: Sequence[xr.DataArray], dims: Sequence[Hashable]) -> None:
    """A Dataset's variables have them by construction, but not a list's."""
    for dim in dims:
        labels = [array.indexes[dim] for array in arrays if dim in array.indexes]
        sizes = [array.sizes[dim] for array in arrays]
        if len(set(sizes)) > 1 or not all(labels[0].equals(other) for other in labels[1:]):
            spans = "; ".join(f"{len(at)} from {at[0]} to {at[-1]}" for at in labels if len(at))
            raise ValueError(
                f"Variables that are fitted jointly need the same samples, but along {dim!r} "
                f"these have {spans or sizes}. Select the same ones, in the same order; or, to "
                f"join the samples, pass xarray.concat(arrays, {dim!r})."
            )


def _listed(x: Any) -> list[xr.DataArray]:
    return [x] if isinstance(x, xr.DataArray) else list(x)
