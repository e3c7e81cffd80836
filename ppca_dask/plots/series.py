"""Scores drawn along their samples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ppca_dask.inputs.scores import labelled
from ppca_dask.labels.dimensions import time_dimensions
from ppca_dask.plots.canvas import caption, literal, new_figure
from ppca_dask.plots.components import Components, choose, titles

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_DOTS = 100


def score_series(scores: Any, components: Components = None) -> Figure:
    """Draw each component's scores against time, with a line for each ensemble member.

    Parameters
    ----------
    scores : array
        The result of ``transform`` or ``project``. Lazy scores are computed.
    components : int or sequence of int, optional
        How many to draw, or which, counting from 0. The default is the first four.

    Returns
    -------
    matplotlib.figure.Figure
    """
    scores = labelled(scores)
    chosen = choose(scores, components, default=4)
    scores = scores.sel(component=chosen).compute()
    figure = new_figure(9, 0.6 + 1.7 * len(chosen))
    axes = figure.subplots(len(chosen), sharex=True, squeeze=False)[:, 0]
    for place, (ax, name) in enumerate(zip(axes, titles(scores), strict=True)):
        draw_series(ax, scores.isel(component=place))
        ax.set_ylabel(name)
        ax.label_outer()
    return figure


def draw_series(ax: Axes, scores: xr.DataArray) -> None:
    """Draw the scores of one component."""
    dim = (time_dimensions(scores) or scores.dims[::-1])[0]
    x, label = scores[dim], caption(scores[dim])
    if isinstance(scores.indexes.get(dim), xr.CFTimeIndex):
        # matplotlib knows only the standard calendar.
        x, label = x.dt.decimal_year, f"Year ({x.dt.calendar} calendar)"
        ax.ticklabel_format(axis="x", useOffset=False)
    elif x.dtype.kind == "m":
        x, label = x / np.timedelta64(1, "D"), f"{literal(dim)} [days]"
    elif x.dtype.kind not in "iufM":
        x = xr.DataArray(np.arange(x.size))
    lines = scores.transpose(dim, ...).values.reshape(x.size, -1)
    # Dots show a lone sample, and where a line only bridges the months that were left out.
    style = "C0.-" if x.size <= _MOST_DOTS else "C0-"
    ax.plot(x.values, lines, style, linewidth=1, alpha=1 if lines.shape[1] == 1 else 0.5)
    ax.axhline(0, color="0.4", linewidth=0.6)
    if x.dtype.kind == "M":
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        ax.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_xlabel(label)
