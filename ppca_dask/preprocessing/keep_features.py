"""Leave features out."""

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from ppca_dask.blocks.compressed import compressed
from ppca_dask.engine.tile import Change, Filter, Tile
from ppca_dask.preprocessing.step import Learnt, Step
from ppca_dask.preprocessing.sums import Sums, Wanted

if TYPE_CHECKING:
    from ppca_dask.labels.layout import Layout
    from ppca_dask.preprocessing.data import Data

_SLACK = 1e-12  # a share that equals its limit passes, however it was rounded


@dataclass(frozen=True, eq=False)
class KeepFeatures(Step):
    """Keep the features that pass every test that is given. The rest are left out, as by a mask.

    Parameters
    ----------
    where : array, optional
        True or 1 for a feature to keep; False, 0 or NaN for the others. It is matched to the
        features as `weights` is.
    max_missing : float, optional
        The largest share of the training samples in which a feature may be missing.
    min_maf : float, optional
        For dosages: the least frequency of the minor allele.
    """

    where: Any = None
    max_missing: float | None = None
    min_maf: float | None = None

    keeps_sparse = keeps_packed = additive = True

    def __post_init__(self) -> None:
        for name, most in (("max_missing", 1), ("min_maf", 0.5)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise ValueError(f"{name}={value!r} must be a share from 0 to {most}, or None.")

    def wants(self, data: "Data") -> Wanted | None:
        if self.max_missing is None and self.min_maf is None:
            return None
        ones = sparse.csc_array(np.ones((1, data.n_rows)))
        return Wanted(ones, ones)

    def learn(self, data: "Data", sums: Sums | None) -> Learnt:
        where = np.nan_to_num(data.per_feature(self.where, "the mask"))
        if not np.isin(where, (0, 1)).all():
            raise ValueError(
                f"The mask may hold 0, 1 and NaN, but has {np.setdiff1d(where, (0, 1))[0]:g}. "
                "Say which features to keep, as in mask == 1."
            )
        kept, ploidy = where == 1, data.samples.layout.ploidy
        if sums and self.max_missing is not None:
            kept &= 1 - sums.counts[0] / sums.wanted.counts.sum() <= self.max_missing + _SLACK
        if sums and self.min_maf is not None:
            if sums.low[kept].min(initial=0) < 0 or sums.high[kept].max(initial=0) > ploidy:
                raise ValueError(
                    f"min_maf needs dosages from 0 to the ploidy ({ploidy:g}), but the data "
                    f"runs from {sums.low[kept].min():g} to {sums.high[kept].max():g}."
                )
            frequency = sums.means()[0] / ploidy
            kept &= np.minimum(frequency, 1 - frequency) >= self.min_maf - _SLACK
        if not kept.any():
            raise ValueError(
                f"KeepFeatures leaves none of the {len(kept):,} features: the mask keeps "
                f"{int(where.sum()):,}, with max_missing={self.max_missing} and "
                f"min_maf={self.min_maf}. Loosen them."
            )
        return Learnt({"kept": kept} | ({} if self.where is None else {"where": where == 1}))

    def change(self, data: "Data", learnt: Learnt) -> Change:
        return Dropping(learnt.tables["kept"])

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"where": None}

    @classmethod
    def restored(cls, parameters: dict[str, Any], learnt: Learnt, layout: "Layout") -> Self:
        if "where" in learnt.tables:
            parameters = parameters | {"where": layout.per_feature(learnt.tables["where"], "mask")}
        return cls(**parameters)


@dataclass(frozen=True)
class Dropping(Filter):
    kept: np.ndarray

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        kept = np.flatnonzero(tile.pick(self.kept))
        if len(kept) == len(tile.columns):
            return tile
        values = compressed(tile.values) if sparse.issparse(tile.values) else tile.values
        return Tile(values[:, kept], tile.rows, tile.columns[kept])
