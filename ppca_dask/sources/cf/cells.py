"""The bounds of cells, which travel with their coordinates from an input to an output.

A DataArray has no room for the dimension of their corners, so they ride in each coordinate's
`encoding`. They are found again by label, and so are true of whatever has been selected since.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.attributes import named_by
from ppca_dask.sources.cf.times import CODING, decode_together

CELLS = "cells"
BOUNDING = ("bounds", "climatology")


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """The bounds variable called `name`, which a coordinate names in `attribute`."""

    attribute: str
    name: str
    dim: Hashable
    """That of the corners."""
    pieces: tuple[tuple[np.ndarray, Any, dict[str, Any]], ...]
    """From each file: labels (cells,), corners (cells, corners), and how their times are coded."""

    def __deepcopy__(self, memo: Any) -> "Cells":
        return self

    def flat(self) -> tuple[np.ndarray, Any]:
        """All the labels and all their corners, with times decoded."""
        pairs = (
            (xr.Variable("cell", labels, coding), xr.Variable(("cell", "corner"), corners, coding))
            for labels, corners, coding in self.pieces
        )
        decoded = [variable.data for variable in decode_together([*chain(*pairs)])]
        return np.asarray(np.concatenate(decoded[::2])), np.concatenate(decoded[1::2])


def attach(labels: xr.Variable, attribute: str, name: str, corners: xr.Variable) -> None:
    """Give a coordinate its bounds, if they fit it."""
    if corners.ndim == labels.ndim + 1 and labels.sizes.items() < corners.sizes.items():
        if corners.dims[:-1] != labels.dims:
            corners = corners.transpose(*labels.dims, ...)
        coding = {key: labels.attrs[key] for key in CODING if key in labels.attrs}
        piece = labels.data.ravel(), corners.data.reshape(labels.size, corners.shape[-1]), coding
        labels.encoding[CELLS] = Cells(attribute, name, corners.dims[-1], (piece,))


def joined_encoding(parts: Iterable[xr.Variable]) -> dict[str, Any]:
    """The encoding of a coordinate that is made of these."""
    first, *rest = parts
    found = list(dict.fromkeys(part.encoding.get(CELLS) for part in (first, *rest)))
    encoding = {key: value for key, value in first.encoding.items() if key != CELLS}
    if (cells := [each for each in found if each]) == found:
        pieces = tuple(piece for each in cells for piece in each.pieces)
        if len({corners.shape[-1] for _, corners, _ in pieces}) == 1:
            encoding[CELLS] = replace(cells[0], pieces=pieces)
    return encoding


def with_cells(dataset: xr.Dataset) -> xr.Dataset:
    """With its bounds attached, and its grid mappings and cell measures as coordinates."""
    dataset = dataset.copy()
    variables = dataset.variables

    def named(variable: xr.Variable, key: str) -> list[str]:
        names = named_by({**variable.encoding, **variable.attrs}, key)
        return [name for name in names if name in variables]

    spent, describing = set[str](), set[str]()
    for variable in variables.values():
        describing.update(named(variable, "grid_mapping"), named(variable, "cell_measures"))
        for key in BOUNDING:
            for name in named(variable, key):
                attach(variable, key, name, variables[name])
                spent.add(name)
    return dataset.set_coords(describing).drop_vars(spent)


def corners_of(coords: Mapping[Hashable, xr.Variable]) -> dict[Hashable, xr.Variable]:
    """The bounds of each coordinate that still has labels for which they are known."""
    together: dict[Any, dict[Hashable, xr.Variable]] = defaultdict(dict)
    for name, labels in coords.items():
        if CELLS in labels.encoding:
            together[labels.dims][name] = labels
    found = {}
    # On a curved grid, only latitude and longitude together tell the cells apart.
    for group in together.values():
        known, corners = zip(*(v.encoding[CELLS].flat() for v in group.values()), strict=True)
        if len(set(map(len, known))) > 1:
            continue
        among = pd.MultiIndex.from_arrays(known)
        distinct = np.flatnonzero(~among.duplicated())
        wanted = pd.MultiIndex.from_arrays([v.values.ravel() for v in group.values()])
        if ((at := among[distinct].get_indexer(wanted)) < 0).any():
            continue
        for (name, labels), table in zip(group.items(), corners, strict=True):
            values = table[distinct[at]]
            if labels.dims == (name,) and at.size and at[0] > at[-1]:
                values = values[:, ::-1]  # CF has them run the way that the labels do.
            dims = (*labels.dims, labels.encoding[CELLS].dim)
            found[name] = xr.Variable(dims, values.reshape(*labels.shape, table.shape[-1]))
    return found
