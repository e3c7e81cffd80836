"""Scores drawn along their samples, or against one another."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.inputs.scores import labelled
from ppca_dask.labels.dimensions import time_dimensions
from ppca_dask.plots.canvas import axes_or_new, caption, literal, new_figure
from ppca_dask.plots.components import Components, choose
from ppca_dask.text import component_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MARKERS = "o^sDv"
COLOURS = 10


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
    for place, (ax, name) in enumerate(zip(axes, component_names(scores), strict=True)):
        draw_series(ax, scores.isel(component=place))
        ax.set_ylabel(name)
        ax.label_outer()
    return figure


def score_scatter(
    scores: Any, color: Any = None, components: Sequence[int] = (0, 1), *, ax: Axes | None = None
) -> Axes:
    """Draw the samples in the plane of two components.

    Parameters
    ----------
    scores : array
        The result of ``transform`` or ``project``. Lazy scores are computed.
    color : str, Series, DataArray or array, optional
        The name of a coordinate of the scores, or a label for each sample. A Series or a
        DataArray is matched by sample name. Text gets a legend, and numbers a colour bar.
    components : pair of int
        The horizontal and the vertical component, counting from 0.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    scores = labelled(scores)
    chosen = choose(scores, components, default=2)
    if len(chosen) != 2:
        raise ValueError(f"A scatter needs two components, got {chosen}.")
    labels = None if color is None else _labels(scores.isel(component=0, drop=True), color)
    x, y = scores.sel(component=chosen).values.reshape(-1, 2).T
    ax = axes_or_new(ax, 7, 5)
    style: dict[str, Any] = {
        "s": float(np.clip(15_000 / len(x), 1, 25)),
        "linewidths": 0,
        "alpha": 0.8,
        "rasterized": len(x) > 5_000,
    }
    if labels is None:
        ax.scatter(x, y, **style)
    elif labels.dtype.kind in "iuf":
        points = ax.scatter(x, y, c=labels.to_numpy(float, na_value=np.nan), **style)
        ax.figure.colorbar(points, ax=ax, label=literal(labels.name or ""))
    else:
        _draw_groups(ax, x, y, labels, style)
    across, up = component_names(scores.sel(component=chosen))
    ax.set(xlabel=across, ylabel=up)
    return ax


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
    ax.plot(x.values, lines, color="C0", linewidth=1, alpha=1 if lines.shape[1] == 1 else 0.5)
    ax.axhline(0, color="0.4", linewidth=0.6)
    if x.dtype.kind == "M":
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        ax.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_xlabel(label)


def _labels(samples: xr.DataArray, color: Any) -> pd.Series:
    """One label for each sample, in the order of the flattened scores."""
    if isinstance(color, str):
        if color not in samples.coords:
            raise ValueError(f"The scores have no coordinate {color!r}: {list(samples.coords)}.")
        color = samples[color]
    elif isinstance(color, pd.Series) and samples.ndim == 1 and samples.dims[0] in samples.indexes:
        names = samples.indexes[samples.dims[0]]
        if not names.isin(color.index).any():
            raise ValueError(
                "The index of `color` holds none of the samples' names. Index it by name, "
                "or pass its values to match them by position."
            )
        return color.reindex(names)
    if isinstance(color, xr.DataArray):
        color = color.copy(data=np.asarray(color))  # xarray cannot reindex pandas' own text type.
        color = color.reindex_like(samples).broadcast_like(samples).transpose(*samples.dims)
    values = np.ravel(color)
    if values.size != samples.size:
        raise ValueError(
            f"`color` has {values.size} labels for {samples.size} samples. Give one for each."
        )
    return pd.Series(values, name=getattr(color, "name", None))


def _draw_groups(
    ax: Axes, x: np.ndarray, y: np.ndarray, labels: pd.Series, style: dict[str, Any]
) -> None:
    groups, names = pd.factorize(labels.astype("string").fillna("(no label)"), sort=True)
    if len(names) > COLOURS * len(MARKERS):
        raise ValueError(
            f"`color` has {len(names)} different labels, and at most {COLOURS * len(MARKERS)} "
            "can be told apart. Merge some, or pass numbers."
        )
    handles = [
        ax.scatter(
            x[groups == group],
            y[groups == group],
            color=f"C{group % COLOURS}",
            marker=MARKERS[group // COLOURS],
            **style,
        )
        for group in range(len(names))
    ]
    legend = ax.legend(
        handles,
        ["-"] * len(names),
        title=literal(labels.name or ""),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=ceil(len(names) / 20),
        markerscale=(30 / style["s"]) ** 0.5,
        fontsize="small",
        frameon=False,
    )
    # Set afterwards, because a legend may drop a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(literal(name))
