"""Several results as one Dataset, though their grids may differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.inputs.scores import labelled
from ppca_dask.labels.frames import column_labels, named_components
from ppca_dask.labels.layout import COMPONENT, SECOND_COMPONENT
from ppca_dask.sources.tables.table import DATA, FEATURE

_DEVIATION = "predictive standard deviation"
_SHARED = ("grid_mapping", "cell_measures")


def gathered(result: Any) -> xr.Dataset | None:
    """Labelled results, however they are grouped, as one Dataset; None for any others."""
    if isinstance(result, xr.Dataset):
        return result
    columns = column_labels(result) or ()
    if columns != tuple(range(len(columns))) and not named_components(result):
        table = labelled(result).rename({COMPONENT: FEATURE})
        return table.assign_coords({FEATURE: [*columns]}).to_dataset(name=DATA)
    if not (arrays := _arrays(result)) or not all(isinstance(x, xr.DataArray) for x in arrays):
        return None
    arrays = [x if x.name else x.rename(DATA) for x in arrays]
    filled, std = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    if len(filled) == len(std) and all(_DEVIATION in str(x.attrs.get("long_name")) for x in std):
        return side_by_side(filled, std)
    return together([x.to_dataset() for x in arrays])


def with_covariance(scores: Any, covariance: Any = None) -> xr.Dataset:
    """Scores of any type, which may be paired with their covariance."""
    if isinstance(scores, tuple) and len(scores) == 2 and covariance is None:
        scores, covariance = scores
    scores = labelled(scores)
    result = xr.Dataset({"scores": scores.variable}, scores.coords)
    if covariance is not None:
        if np.ndim(covariance) != scores.ndim + 1:
            raise ValueError(
                f"The covariance of these scores has {scores.ndim + 1} dimensions, but received "
                f"{np.ndim(covariance)}. Write a filled DataFrame and its deviations one by one."
            )
        result["covariance"] = (
            (*scores.dims, SECOND_COMPONENT),
            covariance.data if isinstance(covariance, xr.DataArray) else covariance,
        )
    return result


def _arrays(result: Any) -> list[Any]:
    parts = list(result.values()) if isinstance(result, xr.Dataset) else result
    if isinstance(parts, list | tuple):
        return [array for part in parts for array in _arrays(part)]
    return [result]


def side_by_side(filled: Sequence[xr.DataArray], std: Sequence[xr.DataArray]) -> xr.Dataset:
    """Each variable NAME beside its NAME_std."""
    pairs = []
    for array, deviation in zip(filled, std, strict=True):
        name = f"{array.name}_std"
        if any(name == other.name or name in other.coords for other in filled):
            raise ValueError(
                f"The input's {name!r} has the name of a standard deviation. Rename it."
            )
        attrs = deviation.attrs | {key: array.attrs[key] for key in _SHARED if key in array.attrs}
        if " " not in (quantity := array.attrs.get("standard_name", " ")):
            attrs["standard_name"] = f"{quantity} standard_error"
        if "temperature" in str(array.attrs.get("units_metadata")):
            attrs["units_metadata"] = "temperature: difference"
        pair = array.assign_attrs(ancillary_variables=name).to_dataset()
        pair[name] = xr.Variable(deviation.dims, deviation.data, attrs)
        pairs.append(pair)
    return together(pairs)


def together(parts: Sequence[xr.Dataset]) -> xr.Dataset:
    """A grid that clashes with an earlier one takes its variable's name before its own names."""
    result = xr.Dataset()
    for part in parts:
        if repeated := set(part) & set(result):
            raise ValueError(f"Two of the results are called {repeated.pop()!r}. Rename one.")
        result.update(_apart(part, result, str(next(iter(part)))))
    return result


def _apart(new: xr.Dataset, old: xr.Dataset, prefix: str) -> xr.Dataset:
    """With other names for the dimensions and coordinates that mean something else in `old`."""
    dims = {dim for dim, size in new.sizes.items() if old.sizes.get(dim, size) != size}
    shared = {key: new.variables[key] for key in new.coords if key in old.coords}
    differing = {key for key, labels in shared.items() if not labels.equals(old.variables[key])}
    dims |= {dim for key in differing for dim in shared[key].dims}
    clashing = dims | differing | {key for key in shared if dims & set(shared[key].dims)}
    names = {key: f"{prefix}_{key}" for key in clashing}
    new = new.rename(names)
    for variable in new.variables.values():
        for key in set(_SHARED) & set(variable.attrs):
            words = variable.attrs[key].split()
            variable.attrs = variable.attrs | {key: " ".join(names.get(w, w) for w in words)}
    return new
