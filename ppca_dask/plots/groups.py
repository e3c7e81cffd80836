"""Samples' labels, and the colours and legend that tell them apart."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.plots.canvas import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_GROUPS = 50
UNLABELLED = "(no label)"
_MARKERS = "o^sDv"
_GREY = (0.75, 0.75, 0.75)
# From linear RGB to OKLab (Ottosson, 2020), in which distances are about as the eye sees them.
_CONES = np.array([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]])
_LAB = np.array([[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]])


def labels_of(samples: list[xr.DataArray], color: Any) -> list[pd.Series]:
    """For each set of samples, a label for each, in the order of its flattened scores.

    Labels with names go to whichever samples they name, and others to the first set.
    """
    found = [_named(each, color) for each in samples]
    if isinstance(color, str) and all(labels is None for labels in found):
        raise ValueError(f"The scores have no coordinate {color!r}: {list(samples[0].coords)}.")
    if all(labels is None for labels in found):
        if np.size(color) != samples[0].size:
            raise ValueError(
                f"`color` has {np.size(color)} labels for {samples[0].size} samples. "
                "Give one for each."
            )
        found[0] = pd.Series(np.ravel(color), name=getattr(color, "name", None))
    elif all(labels is None or labels.isna().all() for labels in found):
        raise ValueError(
            "The index of `color` holds none of the samples' names. Index it by name, "
            "or pass its values to match them by position."
        )
    return [
        pd.Series(np.full(each.size, np.nan)) if labels is None else labels
        for each, labels in zip(samples, found, strict=True)
    ]


def _named(samples: xr.DataArray, color: Any) -> pd.Series | None:
    if isinstance(color, str):
        color = samples.coords.get(color)
    if isinstance(color, pd.Series) and samples.ndim == 1 and samples.dims[0] in samples.indexes:
        names = samples.indexes[samples.dims[0]]
        if color.index.nlevels == 2 and "family_id" in samples.coords:
            names = pd.MultiIndex.from_arrays([samples["family_id"].values, names])
        elif color.index.nlevels > names.nlevels:
            color = color.droplevel(0)
        return color if color.index.equals(names) else color.reindex(names)
    if not isinstance(color, xr.DataArray) or not set(color.dims) <= set(samples.dims):
        return None
    color = color.copy(data=np.asarray(color))  # xarray cannot reindex pandas' own text type.
    values = color.reindex_like(samples).variable.set_dims(samples.sizes).values
    return pd.Series(values.ravel(), name=color.name)


def group_styles(labels: list[pd.Series]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each label."""
    names = sorted({name for each in labels for name in each.dropna().astype(str)})
    if len(names) > MOST_GROUPS:
        raise ValueError(
            f"`color` has {len(names)} different labels, and at most {MOST_GROUPS} can be told "
            "apart. Merge some, or pass numbers."
        )
    markers = _MARKERS if len(names) > 10 else _MARKERS[0]
    styles = {
        name: {"color": colour, "marker": markers[at % len(markers)]}
        for at, (name, colour) in enumerate(zip(names, _palette(len(names)), strict=True))
    }
    return {UNLABELLED: {"color": _GREY, "marker": "o"}, **styles}


def _palette(count: int) -> list[tuple[float, ...]]:
    """Matplotlib's own, less its grey; then whichever colour is least like those before it."""
    from matplotlib import colormaps

    usual = np.delete(colormaps["tab10"](np.arange(10))[:, :3], 7, axis=0)
    taken = np.vstack([_GREY, (0, 0, 0), usual])
    options = np.vstack([taken, np.indices((11,) * 3).reshape(3, -1).T / 10])
    lab = np.cbrt(options**2.2 @ _CONES.T) @ _LAB.T
    visible, chosen = (lab[:, 0] > 0.33) & (lab[:, 0] < 0.88), list(range(len(taken)))
    while len(chosen) < count + 2:
        nearest = np.linalg.norm(lab[:, None] - lab[chosen], axis=2).min(axis=1)
        chosen.append(int(np.argmax(nearest * visible)))
    return [tuple(options[at]) for at in chosen[2 : count + 2]]


def draw_legend(ax: Axes, entries: dict[str, dict[str, Any]], title: object) -> None:
    from matplotlib.lines import Line2D

    legend = ax.legend(
        [Line2D([], [], **{"linestyle": "", "markersize": 5, **s}) for s in entries.values()],
        ["-"] * len(entries),
        title=literal(title or ""),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=ceil(len(entries) / 16),
        fontsize="small",
        frameon=False,
        handletextpad=0.3,
        columnspacing=0.8,
    )
    # Set afterwards, because a legend may drop a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set_text(literal(name))
