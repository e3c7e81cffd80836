"""What a tile's observed entries say about each of its samples."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.prepare import prepare
from ppca_dask.blocks.slabs import shifted_times
from ppca_dask.engine.matrix import fits_float32
from ppca_dask.maths import packed
from ppca_dask.maths.posterior import FeatureTerms, RowSums

_FLOAT32_ENTRIES = 2**18  # smaller tiles cost too little for float32 to matter


@dataclass(frozen=True)
class Evidence:
    """Sums over each sample's observed features."""

    sums: RowSums
    seen: np.ndarray
    """Whether the sample has any of the model's features."""
    misfit: np.ndarray
    """`Σ (x − μ)² / ψ + ln 2πψ`, if asked for."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.sums + other.sums, self.seen | other.seen, self.misfit + other.misfit)

    def solve(self, prior_weight: float = 1.0, invert: bool = False) -> packed.Solution:
        """The posterior, under a standard normal prior of this weight."""
        q = len(self.sums.linear)
        precision = self.sums.precision + packed.pack(prior_weight * np.eye(q))[:, None]
        return packed.solve(precision, self.sums.linear, invert)

    def unless_masked(self, per_sample: np.ndarray) -> np.ndarray:
        """With the samples' axis moved first, and NaN for a sample that has nothing observed."""
        result = per_sample if self.seen.all() else np.where(self.seen, per_sample, np.nan)
        return np.ascontiguousarray(np.moveaxis(result, -1, 0))


def evidence_table(mean: np.ndarray, precision: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """For each feature: μ, 1/ψ (zero to ignore the feature) and w."""
    return np.column_stack([np.nan_to_num(mean), precision, loadings.T])


def weigh(
    tile: Any, table: np.ndarray, misfit: bool = False, exact: bool = False, bare: bool = False
) -> Evidence:
    """Sum over a tile, given its features' rows of an `evidence_table`.

    `exact` asks for float64. So does `bare`, if there are gaps: with no prior to steady it,
    a sample with few entries would magnify float32's rounding.
    """
    single = fits_float32(tile.dtype) and np.prod(tile.shape) > _FLOAT32_ENTRIES
    dtype = np.dtype(np.float32 if single and not (misfit or exact) else np.float64)
    if isinstance(tile, np.ndarray) and not misfit and (found := _if_complete(tile, table, dtype)):
        return found
    block = prepare(
        tile, np.arange(tile.shape[0]), np.arange(len(table)), dtype, origin=table[:, 0]
    )
    if bare and not block.mask.complete:
        block = replace(block, values=block.values.astype(np.float64, copy=False))
    mine = block.pick(table.T)
    centre, precision, loadings = mine[0], mine[1], mine[2:]
    slope = loadings * precision
    sums = RowSums.of(
        block, FeatureTerms(centre, slope, packed.outer(loadings * np.sqrt(precision)), 0 * slope)
    )
    seen = block.live
    if not precision.all():
        seen = block.mask.times((precision > 0)[None].astype(np.float32))[0][0] > 0
    return Evidence(sums, seen, _misfit(block, centre, precision) if misfit else np.zeros(1))


def _if_complete(tile: np.ndarray, table: np.ndarray, dtype: np.dtype) -> Evidence | None:
    """With no gaps, the samples share one precision, and need no mask or copy of the tile."""
    centre, precision, loadings = table[:, 0], table[:, 1], table[:, 2:].T
    slope, origin = loadings * precision, centre.astype(dtype)
    if (linear := shifted_times(tile, origin, slope, precision > 0)) is None:
        return None
    linear += (slope @ (origin - centre))[:, None]
    sums = RowSums(packed.pack(slope @ loadings.T)[:, None], linear)
    return Evidence(sums, np.array([precision.any()]), np.zeros(1))


def _misfit(block: Block, centre: np.ndarray, precision: np.ndarray) -> np.ndarray:
    shift = block.origin - centre
    constant = precision * shift**2 + np.log(2 * np.pi / np.where(precision, precision, 2 * np.pi))
    linear = block.times((2 * precision * shift)[None])[0]
    return block.squares_times(precision) + linear + block.mask.times(constant[None])[0][0]
