"""Match new data's features to a fitted model's, by label."""

import warnings
from collections.abc import Container, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.inference.features import Match
from ppca_dask.labels.frames import merely_numbered, plain_columns
from ppca_dask.labels.genes import has_genes, match_genes
from ppca_dask.labels.geography import ROUNDING, east_of, geographic, longitudes
from ppca_dask.labels.layout import Grid, Layout
from ppca_dask.labels.pairing import Pairing, Rules
from ppca_dask.labels.plain import plain_labels
from ppca_dask.labels.units import same_units
from ppca_dask.labels.variants import has_variants, match_variants

_TOLERANCE = 1e-6  # of a coordinate's magnitude: the same grid in float32 and in float64


def pair(fitted: Layout, new: Layout, estimator: str, rules: Rules) -> list[Pairing]:
    """For each variable, with the model's features numbered through all of them."""
    if "array" in (fitted.kind, new.kind):
        _check_shapes(fitted, new, estimator)
        return [Pairing(_match_columns(fitted, new))]
    pairings, start = [], 0
    for mine, theirs in zip(fitted.grids, new.grids, strict=True):
        if has_variants(mine) and has_variants(theirs):
            found = match_variants(mine, theirs, rules)
        elif has_genes(mine) and has_genes(theirs):
            found = match_genes(mine, theirs)
        else:
            found = Pairing(_match_grid(mine, theirs))
        pairings.append(replace(found, index=np.where(found.index < 0, -1, start + found.index)))
        start += mine.size
    return pairings


def match(pairings: list[Pairing], width: int) -> Match | None:
    """Where each of the new features stands among the fitted ones; None if in the same place."""
    for found in pairings:
        if found.objection:
            raise ValueError(found.objection)
        if found.caution:
            warnings.warn(found.caution, stacklevel=2)
    index = np.concatenate([found.index for found in pairings])
    if any(np.any(found.pivot) for found in pairings):
        pivots = [np.broadcast_to(found.pivot, found.index.shape) for found in pairings]
        return Match(index, np.concatenate(pivots))
    return None if np.array_equal(index, np.arange(width)) else Match(index)


def order_along(
    dim: Hashable, wanted: Mapping[Any, Any], among: Mapping[Any, Any], whose: str
) -> np.ndarray | None:
    """`locate` by the dimension's labels, or else by a coordinate of distinct names or numbers.

    Without either the order is taken as it stands, unless some coordinate contradicts it.
    """
    if dim in wanted and dim in among and wanted[dim].to_index().equals(among[dim].to_index()):
        return np.arange(wanted[dim].size)
    cyclic = {*longitudes(wanted), *longitudes(among)}
    shared = [n for n in among if n in wanted and among[n].dims == wanted[n].dims == (dim,)]
    keys = [dim] if dim in shared else [name for name in shared if among[name].dtype.kind != "f"]
    for key in keys:
        if key == dim or among[key].to_index().is_unique:
            return locate(wanted[key].to_index(), among[key].to_index(), key, whose, cyclic)
    for name in (name for name in among if name in cyclic and name in wanted):
        if (turned := _turned(dim, wanted[name], among[name])) is not None:
            return turned
    if differing := [key for key in keys if not wanted[key].variable.equals(among[key].variable)]:
        raise ValueError(
            f"The coordinates {differing} differ from {whose}, and {dim!r} has no distinct labels "
            "to match by. Put them in the same order."
        )
    return None


def _turned(dim: Hashable, wanted: xr.DataArray, among: xr.DataArray) -> np.ndarray | None:
    """The order along `dim`, if these are the same longitudes from another starting point."""
    if dim not in wanted.dims or wanted.sizes != among.sizes:
        return None
    row = {other: size // 2 for other, size in wanted.sizes.items() if other != dim}
    mine, theirs = wanted.variable[row].values, among.variable[row].values
    start = np.nan_to_num(abs(east_of(theirs, mine[0])), nan=180).round(3).argmin()
    order = np.roll(np.arange(len(theirs)), -start)
    return order if start and (abs(east_of(theirs[order], mine)) < ROUNDING).all() else None


def locate(
    wanted: pd.Index, among: pd.Index, dim: Hashable, whose: str, cyclic: Container[Hashable] = ()
) -> np.ndarray:
    """The position in `among` of each wanted label. `cyclic` has the names of longitudes."""
    if wanted.equals(among):
        return np.arange(len(wanted))
    if not among.is_unique:
        raise ValueError(
            f"The labels of {dim!r} differ from {whose}, and cannot be matched because "
            f"{_some(among[among.duplicated()])} occur twice. Put them in the same order."
        )
    found = _find(wanted, among, dim, cyclic)
    if (found < 0).any():
        raise ValueError(
            f"{int((found < 0).sum())} of the data's {len(wanted)} labels along {dim!r} are not "
            f"among {whose}: the data has {_some(wanted[found < 0])}, against {_some(among)}. "
            "Select or regrid so that they agree."
        )
    return found


def _find(
    wanted: pd.Index, among: pd.Index, name: Hashable, cyclic: Container[Hashable]
) -> np.ndarray:
    """Positions, with −1 for a label that is absent."""
    if isinstance(among, pd.MultiIndex):
        if not isinstance(wanted, pd.MultiIndex) or wanted.nlevels != among.nlevels:
            return among.get_indexer(wanted)
        codes = []
        for mine, theirs, at in zip(wanted.levels, among.levels, wanted.codes, strict=True):
            found = _find(mine, theirs, theirs.name, cyclic)
            # The code −1 stands for NaN, which an absent label must not match.
            codes.append(np.append(np.where(found < 0, -2, found), -1)[at])
        return pd.MultiIndex.from_arrays(among.codes).get_indexer(pd.MultiIndex.from_arrays(codes))
    kinds = {wanted.dtype.kind, among.dtype.kind}
    if kinds <= set("iuf") and ("f" in kinds or name in cyclic):
        return _nearest(wanted.to_numpy(np.float64), among.to_numpy(np.float64), name in cyclic)
    # As a saved model holds them: labels that Zarr has no type for are text.
    plain = [pd.Index(plain_labels(np.asarray(labels))) for labels in (among, wanted)]
    return plain[0].get_indexer(plain[1])


def _nearest(wanted: np.ndarray, among: np.ndarray, cyclic: bool) -> np.ndarray:
    """Equal but for rounding, which is never allowed a tenth of the spacing."""
    order = np.argsort(among)[: np.count_nonzero(~np.isnan(among))]
    known = among[order]
    spacing = np.diff(known).min(initial=np.inf)
    tolerance = min(_TOLERANCE * np.abs(known).max(initial=360 * cyclic), spacing / 10)
    found = np.full(len(wanted), -1)
    for turn in (0, 360, -360) if cyclic else (0,):
        near = pd.Index(known).get_indexer(wanted + turn, "nearest", tolerance=tolerance)
        found = np.where(found < 0, near, found)
    return np.append(order, -1)[found]


def _check_shapes(fitted: Layout, new: Layout, estimator: str) -> None:
    if new.width != fitted.width:
        raise ValueError(
            f"X has {new.width} features, but {estimator} is expecting {fitted.width} features "
            f"as input. Its samples were taken to lie along {new.sample_dims}: transpose it, or "
            "select the model's features."
        )
    shapes = [[grid.shape for grid in layout.grids] for layout in (fitted, new)]
    if shapes[0] != shapes[1] and [(new.width,)] not in shapes:
        raise ValueError(
            f"The data's features have the shape {shapes[1]}, but the model's have {shapes[0]}. "
            "Transpose the data, or label it so that it can be matched."
        )


def _match_columns(fitted: Layout, new: Layout) -> np.ndarray:
    """With a DataFrame on either side: by label, unless one side is merely numbered from 0."""
    among, wanted = fitted.grids[0].labels, new.grids[0].labels
    if among is None or wanted is None or min(len(among), len(wanted)) < fitted.width:
        return np.arange(fitted.width)
    among, wanted = (pd.Index(plain_columns(labels)) for labels in (among, wanted))
    if wanted.equals(among) or merely_numbered(among, wanted) or merely_numbered(wanted, among):
        return np.arange(fitted.width)
    return _once_each(locate(wanted, among, "columns", "the model's"), "columns")


def _once_each(found: np.ndarray, dim: Hashable) -> np.ndarray:
    if len(np.unique(found)) < len(found):
        raise ValueError(
            f"The data repeats labels along {dim!r}, and the model does not. Drop the repeats."
        )
    return found


def _match_grid(fitted: Grid, new: Grid) -> np.ndarray:
    numbers = xr.Variable(fitted.dims, np.arange(fitted.size).reshape(fitted.shape))
    numbers = numbers.transpose(*new.dims)
    for dim, size in zip(new.dims, new.shape, strict=True):
        if size != numbers.sizes[dim]:
            raise ValueError(
                f"The data has {size} points along {dim!r}, but the model was fitted on "
                f"{numbers.sizes[dim]} ({fitted.describe()}){_lacking(dim, fitted, new)}. Select "
                "or regrid so that they agree; reindex, or an empty column in a table, marks what "
                "the data lacks as missing."
            )
        if (found := order_along(dim, new.coords, fitted.coords, "the model's")) is not None:
            numbers = numbers.isel({dim: _once_each(found, dim)})
    index = numbers.values.ravel()
    check_positions(fitted, new, "the model's", index)
    units = [grid.attrs.get("units") for grid in (fitted, new)]
    if all(units) and not same_units(*units):
        raise ValueError(
            f"The data is in {units[1]!r}, but the model was fitted on data in {units[0]!r}. "
            f"Convert it if need be, and then set its attribute `units` to {units[0]!r}."
        )
    return index


def _lacking(dim: Hashable, fitted: Grid, new: Grid) -> str:
    if dim not in fitted.coords or dim not in new.coords:
        return ""
    mine, theirs = (grid.coords[dim].to_index() for grid in (fitted, new))
    lacking = mine[~mine.isin(theirs)]
    return f", of which the data lacks {_some(lacking)}" if len(lacking) else ""


def check_positions(known: Grid, new: Grid, whose: str, index: Any = slice(None)) -> None:
    """Refuse a latitude or longitude, not itself a dimension, that contradicts the match."""
    for name in geographic(known.coords, "latitude") + geographic(known.coords, "longitude"):
        if name not in new.coords or name in known.dims:
            continue
        theirs = known.flat(known.coords[name].variable)[index]
        mine = new.flat(new.coords[name].variable)
        differ = (abs(east_of(mine, theirs)) > 360 * _TOLERANCE) | (
            np.isnan(mine) ^ np.isnan(theirs)
        )
        if differ.any():
            raise ValueError(
                f"The coordinate {name!r} differs from {whose} at {int(differ.sum())} points, "
                f"such as {mine[differ][0]:g} against {theirs[differ][0]:g}. Reorder or regrid "
                "so that they agree."
            )


def _some(labels: pd.Index) -> str:
    return ", ".join(map(repr, labels[:3].tolist())) + (", ..." if len(labels) > 3 else "")
