"""Loadings along the genome."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.plots.canvas import literal, new_figure, scale_label
from ppca_dask.plots.components import Components, choose, patterns_of, titles
from ppca_dask.plots.profiles import name_largest
from ppca_dask.text import component_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A contig shorter than this share of the genome has no room for its name.
SHORTEST_NAMED_CONTIG = 0.015
# A component follows a linkage block if a short run of variants has many times its share of it.
_RUNS, _SHORTEST_RUN, _TIMES = 200, 10, 8


def genome_loadings(source: Any, components: Components = None) -> Figure:
    """Draw each variant's entry in each component, against its place in the genome.

    A narrow peak shows a component that follows one region, and not ancestry. Such a block
    is shaded, and the largest entries are named.

    Parameters
    ----------
    source : fitted model or DataArray
        A model of genotypes stands for its ``components_``. An array needs the coordinates
        ``variant_contig`` and ``variant_position``.
    components : int or sequence of int, optional
        How many to draw, or which, counting from 0. The default is the first four.

    Returns
    -------
    matplotlib.figure.Figure
    """
    pattern = patterns_of(source)[0]
    if not is_genomic(pattern):
        raise ValueError(
            "Loadings along the genome need the coordinates 'variant_contig' and "
            f"'variant_position', as VCF Zarr gives them; got {list(pattern.coords)}."
        )
    chosen = choose(pattern, components, default=4)
    figure = new_figure(11, 0.5 + 2.1 * len(chosen))
    axes = figure.subplots(len(chosen), sharex=True, squeeze=False)[:, 0]
    genome = Genome.of(pattern)
    for ax, component in zip(axes, chosen, strict=True):
        genome.draw(ax, component)
        ax.label_outer()
    return figure


def is_genomic(pattern: xr.DataArray) -> bool:
    return {"variant_contig", "variant_position"} <= set(pattern.coords)


@dataclass(frozen=True)
class Genome:
    """Components with their variants in order, and the contigs end to end as they first appear."""

    pattern: xr.DataArray
    x: np.ndarray
    contig: np.ndarray
    ticks: dict[float, str]

    @classmethod
    def of(cls, pattern: xr.DataArray) -> Genome:
        contig, names = pd.factorize(pattern["variant_contig"].values)
        position = pattern["variant_position"].values.astype(np.int64)
        extent = pd.Series(position).groupby(contig).agg(["min", "max"])
        first = extent["min"].to_numpy()
        lengths = extent["max"].to_numpy() - first + 1
        starts = np.cumsum(lengths) - lengths
        x = starts[contig] + position - first[contig]
        named = lengths >= SHORTEST_NAMED_CONTIG * lengths.sum()
        labels = [literal(name).removeprefix("chr") for name in names[named]]
        ticks = dict(zip((starts + lengths / 2)[named], labels, strict=True))
        order = np.argsort(x, kind="stable")
        ordered = pattern.transpose("component", ...)[:, order].compute()
        return cls(ordered, x[order], contig[order], ticks)

    @property
    def _run(self) -> int:
        return min(max(_SHORTEST_RUN, len(self.x) // _RUNS), len(self.x))

    @cached_property
    def _shares(self) -> np.ndarray:
        """Of each component's sum of squares, in the run that starts at each variant."""
        sums = np.pad(np.nan_to_num(self.pattern.values) ** 2, [(0, 0), (1, 0)]).cumsum(axis=1)
        return (sums[:, self._run :] - sums[:, : -self._run]) / np.maximum(sums[:, -1:], 1e-300)

    @property
    def _notable(self) -> float:
        return _TIMES * self._run / len(self.x)

    def with_blocks(self) -> list[int]:
        """The components that follow a linkage block, the clearest first."""
        peaks = pd.Series(self._shares.max(axis=1), self.pattern["component"].values)
        return peaks[peaks > self._notable].sort_values(ascending=False).index.tolist()

    def draw(self, ax: Axes, component: int) -> None:
        at = self.pattern.indexes["component"].get_loc(component)
        y, (title,) = self.pattern.values[at], titles(self.pattern[at])
        for parity, colour in enumerate(("#1f4e79", "#7fb2dd")):
            shown = self.contig % 2 == parity
            ax.plot(self.x[shown], y[shown], ".", markersize=2, color=colour, rasterized=True)
        name_largest(ax, self.x, y, self._name)
        if component in self.with_blocks():
            start = int(self._shares[at].argmax())
            run = slice(start, start + self._run)
            ax.axvspan(*self.x[run][[0, -1]], color="C3", alpha=0.25, zorder=0)
            peak = self._place(start + int(np.nanargmax(abs(y[run]))))
            title += f": {self._shares[at, start]:.0%} of it lies in a block at {literal(peak)}"
        ax.set(title=title, ylabel=scale_label(self.pattern))
        self._frame(ax)

    def draw_blocks(self, ax: Axes) -> None:
        """A row for every component, dark where a short run of variants holds much of it."""
        edges = np.linspace(0, self.x[-1] + 1, 2 * _RUNS + 1)
        middles = self.x[self._run // 2 :][: self._shares.shape[1]]
        peaks = pd.DataFrame(self._shares.T).groupby(np.digitize(middles, edges) - 1).max()
        image = 100 * peaks.reindex(range(2 * _RUNS), fill_value=0).to_numpy().T
        rows, top = np.arange(len(image) + 1), 100 * min(2 * self._notable, 1)
        mesh = ax.pcolormesh(edges, rows, image, cmap="Reds", vmin=0, vmax=top, rasterized=True)
        step = -(-len(image) // 10)
        ax.set_yticks(rows[:-1:step] + 0.5, component_names(self.pattern)[::step], size="x-small")
        ax.set(title="Linkage blocks, in every component", ylim=(len(image), 0))
        label = f"% in {self._run:,} variants"
        ax.figure.colorbar(mesh, ax.inset_axes((1.01, 0, 0.015, 1)), label=label, extend="max")
        self._frame(ax)

    def _frame(self, ax: Axes) -> None:
        ax.set_xticks(list(self.ticks), list(self.ticks.values()), fontsize="x-small")
        ax.set(xlabel="Contig", xlim=np.array([-0.005, 1.005]) * (self.x[-1] + 1))

    def _place(self, at: int) -> str:
        return ":".join(
            str(self.pattern[f"variant_{k}"].values[at]) for k in ("contig", "position")
        )

    def _name(self, at: int) -> str:
        name = self.pattern["variant_id"].values[at] if "variant_id" in self.pattern.coords else ""
        return self._place(at) if name in ("", ".") else name
