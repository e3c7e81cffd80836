"""Components drawn over their features: on a grid, at stations, or as profiles."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ppca_dask.plots import globe
from ppca_dask.plots.canvas import caption, literal, new_figure, scale_label
from ppca_dask.plots.components import Components, choose, patterns_of, titles
from ppca_dask.plots.positions import in_one_piece, long_dims, on_globe, plane, sites
from ppca_dask.plots.profiles import draw_profile

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SIGNIFICANT = 0.05
_MOST_DOTS = 70  # of stippling, across a map
_MOST_STATIONS = 2000  # more points than this are the cells of a mesh
_MARKED = "__stipple__"


def component_maps(
    source: Any,
    components: Components = None,
    *,
    ax: Any = None,
    projection: Any = None,
    coastlines: bool | str = False,
    stipple: xr.DataArray | xr.Dataset | None = None,
) -> Figure:
    """Draw a panel for each component, and for each variable of a joint fit.

    A grid makes a map, on which masked cells are grey. Stations and the cells of a mesh are drawn
    at their positions, and other features as a profile.

    Parameters
    ----------
    source : fitted model, DataArray or Dataset
        A model stands for its principal axes: as ``regression_maps()`` if the data had units, and
        else as ``components_``. Pass any of its maps to draw those. The result of ``regress``
        stands for its slope, stippled where p < 0.05.
    components : int or sequence of int, optional
        How many to draw, or which, counting from 0. The default is four, or as many as fill `ax`.
    ax : Axes or sequence of Axes, optional
        One for each panel. They may have a cartopy projection. The default is a new figure.
    projection : cartopy.crs.Projection or str, optional
        A name, such as "Robinson", is centred on the data.
    coastlines : bool or {"110m", "50m", "10m"}
        Cartopy fetches their data on first use.
    stipple : DataArray of bool, optional
        Where to put dots, such as ``result.p_value < 0.01``. It is matched by label.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if isinstance(source, xr.Dataset) and {"slope", "p_value"} <= set(source):
        source = source.compute()
        stipple = source["p_value"] < SIGNIFICANT if stipple is None else stipple
        source = source["slope"]
    patterns = [_marked(pattern, stipple) for pattern in patterns_of(source)]
    for pattern in patterns:
        if len(long_dims(pattern)) > 2:
            first, *_ = dims = long_dims(pattern)
            raise ValueError(
                f"A map has two dimensions, but the features have {dims}. Choose a slice, "
                f"as in component_maps(model.components_.isel({first}=0))."
            )
    axes = [] if ax is None else list(np.ravel(ax))
    chosen = choose(patterns[0], components, default=ceil(len(axes) / len(patterns)) or 4)
    panels = [panel for row in Panel.table(patterns, chosen) for panel in row]
    if not axes:
        columns = len(patterns) if len(patterns) > 1 else 1 if len(panels) in (1, 3) else 2
        rows, views = (
            ceil(len(panels) / columns),
            [p.projection(projection, coastlines) for p in panels],
        )
        width, height = np.max(list(map(Panel.size, panels, views)), axis=0)
        figure = new_figure(width * columns, height * rows, "compressed")
        axes = [
            figure.add_subplot(rows, columns, at, projection=view)
            for at, view in enumerate(views, start=1)
        ]
    elif len(axes) != len(panels) or projection is not None:
        raise ValueError(
            f"`ax` must hold one Axes for each of the {len(panels)} panels, made with any "
            f"projection, but it holds {len(axes)} and projection={projection!r:.40}."
        )
    for each, panel in zip(axes, panels, strict=True):
        panel.draw(each, coastlines)
    return axes[0].figure.figure


def _marked(pattern: xr.DataArray, stipple: Any) -> xr.DataArray:
    """With the stippling as a coordinate, which then moves wherever the values do."""
    if stipple is None:
        return pattern
    stipple = stipple[pattern.name] if isinstance(stipple, xr.Dataset) else stipple
    if not (isinstance(stipple, xr.DataArray) and stipple.dtype == bool):
        raise ValueError("stipple must be a DataArray of booleans, such as result.p_value < 0.05.")
    shared = {dim for dim in stipple.indexes if dim in pattern.indexes}
    if set(stipple.dims) - set(pattern.dims) or not all(
        pattern.indexes[dim].isin(stipple.indexes[dim]).any() for dim in shared
    ):
        raise ValueError(
            f"stipple, on {stipple.dims}, must have the labels of the maps, on {pattern.dims}."
        )
    marks = stipple.reindex_like(pattern, fill_value=False).variable.set_dims(pattern.sizes)
    return pattern.assign_coords({_MARKED: marks})


@dataclass(frozen=True)
class Panel:
    """One component, or one sample, of one variable."""

    pattern: xr.DataArray
    title: str
    where: tuple[xr.DataArray, xr.DataArray] | None
    """The horizontal and vertical coordinates, if it is a map."""

    @classmethod
    def table(cls, patterns: list[xr.DataArray], chosen: list[int]) -> list[list[Panel]]:
        """A row for each component, and a column for each variable."""
        patterns = [pattern.sel(component=chosen).compute() for pattern in patterns]
        return [
            [cls._titled(pattern.isel(component=at), len(patterns) > 1) for pattern in patterns]
            for at in range(len(chosen))
        ]

    @classmethod
    def _titled(cls, pattern: xr.DataArray, joint: bool) -> Panel:
        panel = cls.of(pattern, "")
        (title,) = titles(pattern, as_maps=bool(panel.where) or len(long_dims(pattern)) > 2)
        return replace(panel, title=f"{literal(pattern.name)}: {title}" if joint else title)

    @classmethod
    def of(cls, pattern: xr.DataArray, title: str) -> Panel:
        pattern = in_one_piece(pattern.squeeze())
        where = (
            plane(pattern) if pattern.ndim == 2 else sites(pattern) if pattern.ndim == 1 else None
        )
        if pattern.ndim == 2 and where:
            x, y = where
            pattern = pattern.transpose(*(x.dims if x.ndim == 2 else (*y.dims, *x.dims)))
        elif pattern.ndim != 1:
            flat = pattern.values.ravel()
            pattern = xr.DataArray(flat, dims="feature", attrs=pattern.attrs)
        return cls(pattern, title, where)

    @property
    def _centres(self) -> tuple[np.ndarray, np.ndarray]:
        """The two coordinates, for every value."""
        assert self.where
        x, y = (c.variable.set_dims(self.pattern.sizes).values for c in self.where)
        return x, y

    @property
    def _on_globe(self) -> bool:
        return self.where is not None and on_globe(*self.where)

    def size(self, projection: Any) -> tuple[float, float]:
        """In inches, with its title, ticks and colour bar."""
        shape = 0.6
        if self._on_globe:
            shape = float(np.clip(globe.shape(*self._centres, projection), 0.3, 1.4))
        width = min(4.2, 3.2 / shape)
        return width + 1.5, width * shape + 0.7

    def projection(self, asked: Any, coastlines: bool | str) -> Any:
        if asked is None and not coastlines:
            return None
        if not self._on_globe:
            raise ValueError(
                "A projection or coastlines need a longitude and a latitude for each feature, but "
                f"the coordinates are {list(self.pattern.coords)}."
            )
        return globe.projection_over(asked or "PlateCarree", *self._centres)

    def draw(self, ax: Axes, coastlines: bool | str = False, **colours: Any) -> None:
        """The `colours` are matplotlib's `cmap` and `norm`. By default they are about zero."""
        ax.set_title(self.title)
        values, marked = self.pattern.values, None
        if _MARKED in self.pattern.coords:
            marked = self.pattern[_MARKED].values & ~np.isnan(values)
        if self.where is None:
            draw_profile(ax, self.pattern, marked)
            return
        (x, y), (across, up), placed = self.where, self._centres, globe.placement(ax)
        limit, extend = (0.0, "neither") if colours else _colour_limit(values)
        style = (colours or {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}) | placed
        drawn: Any
        if values.ndim == 2:
            corners = x.values, y.values
            if placed and x.ndim == 1:
                # A projection drops the cells that reach past a pole.
                corners = _edges(x.values), _edges(y.values).clip(-90, 90)
                # It cuts those that touch its seam one by one, which takes seconds.
                corners[0][[0, -1]] += 1e-3 * (corners[0][[1, -2]] - corners[0][[0, -1]])
            drawn = ax.pcolormesh(*corners, values, shading="auto", rasterized=True, **style)
        else:
            mesh = values.size > _MOST_STATIONS
            drawn = ax.scatter(
                *(across, up, np.clip((6e4 if mesh else 1e4) / values.size, 1, 60), values),
                marker="s" if mesh else "o",
                edgecolors="0.2",
                linewidths=0 if mesh else 0.3,
                rasterized=mesh,
                **style,
            )
        if marked is not None:
            dots = marked & _lattice(values.shape)
            ax.scatter(across[dots], up[dots], 1.5, "black", linewidths=0, **placed)
        ax.set_facecolor("0.8" if values.ndim == 2 or values.size > _MOST_STATIONS else "white")
        if self._on_globe:
            globe.frame(ax, across, up, coastlines, margin=0.03 * (values.ndim == 1))
        else:
            ax.set(xlabel=caption(x), ylabel=caption(y))
        label = scale_label(self.pattern)
        ax.figure.colorbar(drawn, ax=ax, label=label, extend=extend, shrink=0.9, pad=0.03)


def _edges(centres: np.ndarray) -> np.ndarray:
    padded = np.pad(centres.astype(float), 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def _colour_limit(values: np.ndarray) -> tuple[float, str]:
    """Symmetric, since a component's sign is arbitrary. A few wild cells do not pale the rest."""
    sizes = abs(values[np.isfinite(values)])
    if not sizes.any():
        return 1.0, "neither"
    most = np.quantile(sizes, 0.99)
    return (most, "both") if 0 < 2 * most < sizes.max() else (sizes.max(), "neither")


def _lattice(shape: tuple[int, ...]) -> np.ndarray:
    """Which cells may have a dot: on a fine grid, dots on them all would hide the map."""
    lattice = np.zeros(shape, bool)
    if len(shape) == 1:
        lattice[:: ceil(shape[0] / _MOST_DOTS**2)] = True
    else:
        step = ceil(max(shape) / _MOST_DOTS)
        lattice[::step, ::step] = True
    return lattice
