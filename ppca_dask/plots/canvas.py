"""Figures, and the text that goes on them."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise ImportError("Plots need matplotlib. Install it with: pip install 'ppca-dask[plot]'")


def new_figure(width: float, height: float, layout: str = "constrained") -> Figure:
    """A figure that pyplot knows of, so that notebooks and `show` display it."""
    require_matplotlib()
    return import_module("matplotlib.pyplot").figure(figsize=(width, height), layout=layout)


def axes_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    return new_figure(width, height).add_subplot() if ax is None else ax


def literal(name: object) -> str:
    """A user's name, escaped: matplotlib reads the text between two dollars as a formula."""
    return str(name).replace("$", r"\$")


def caption(array: xr.DataArray) -> str:
    """The name of a coordinate with its units, for an axis."""
    name = array.attrs.get("long_name", array.name)
    units = array.attrs.get("units")
    return literal(f"{name} [{units}]" if units else name)


def scale_label(pattern: xr.DataArray) -> str:
    """A pattern's units or, if it is a pure number, what it is."""
    units = str(pattern.attrs.get("units", ""))
    kind = str(pattern.attrs.get("long_name", "")).partition(" of ")[0]
    return literal(units if units not in ("", "1") else kind.replace("components", "loading"))
