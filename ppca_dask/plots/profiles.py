"""One component along one list of features."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ppca_dask.plots.canvas import caption, literal, scale_label
from ppca_dask.plots.positions import along

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMED_FEATURES = 40
NAMED_LOADINGS = 5


def draw_profile(ax: Axes, pattern: xr.DataArray, marked: np.ndarray | None = None) -> None:
    """A line over numbers, bars over a few names, or points over many; and dots where `marked`."""
    dim = str(pattern.dims[0])
    labels, x, y = pattern[dim].values, along(pattern, dim), pattern.values
    if labels.dtype.kind in "iuf":
        ax.plot(x.values, y, linewidth=0.8, marker="." if x.size < 100 else "")
    elif labels.size <= MOST_NAMED_FEATURES:
        ax.bar(x.values, y)
        ax.set_xticks(x.values, [literal(label) for label in labels], rotation=90)
    else:
        # Named features have no order, so no line joins them.
        ax.plot(x.values, y, ".", markersize=3, rasterized=True)
        name_largest(ax, x.values, y, labels.__getitem__)
    if marked is not None:
        ax.scatter(x.values[marked], y[marked], s=8, color="black", zorder=3)
    ax.axhline(0, color="0.4", linewidth=0.6)
    ax.set(xlabel=caption(x), ylabel=scale_label(pattern))


def name_largest(ax: Axes, x: np.ndarray, y: np.ndarray, name: Callable[[int], object]) -> None:
    """Name the largest entries in a row above the points and one below, where none can overlap."""
    sizes = np.nan_to_num(abs(y))
    largest = sorted(np.argsort(-sizes)[: min(NAMED_LOADINGS, np.count_nonzero(sizes))])
    limit = 1.35 * sizes.max() or 1.0
    ax.set_ylim(-limit, limit)
    ax.scatter(x[largest], y[largest], s=9, color="C3", linewidths=0, zorder=3)
    for slot, at in enumerate(sorted(largest, key=lambda at: x[at])):
        ax.annotate(
            literal(name(at)),
            (x[at], y[at]),
            ((slot + 0.5) / len(largest), 0.94 if y[at] > 0 else 0.06),
            textcoords="axes fraction",
            ha="center",
            va="center",
            fontsize="x-small",
            arrowprops={"arrowstyle": "-", "color": "0.5", "linewidth": 0.4, "shrinkA": 0},
        )
