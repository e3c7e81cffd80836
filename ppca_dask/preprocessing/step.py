"""What every preprocessing step provides."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ppca_dask.engine.tile import Change, Tile
from ppca_dask.preprocessing.sums import Sums, Wanted

if TYPE_CHECKING:
    from ppca_dask.labels.layout import Layout
    from ppca_dask.preprocessing.data import Data

Scan = Callable[[Callable[[Tile, Any], Any], Any], Any]
"""Merges `function(tile, parameters)` over the training data, as the earlier steps leave it."""


@dataclass(frozen=True)
class Learnt:
    """All that a step keeps of the training data. It is saved with the model."""

    tables: dict[str, np.ndarray] = field(default_factory=dict)
    """Each is (d,) or (k, d)."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Whatever JSON can hold."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What holds of the training data alone. It lasts only as long as the fit."""

    def reordered(self, features: np.ndarray | None) -> "Learnt":
        """For data whose columns are these of the training data's features, or none (−1)."""
        if features is None:
            return self
        tables = {name: table[..., features] for name, table in self.tables.items()}
        for table in tables.values():
            table[..., features < 0] = 0
        return replace(self, tables=tables)


class Step:
    """A frozen dataclass of parameters. It needs only `change`, unless it learns something.

    It learns either from sums, by `wants` and `learn`, or from passes of its own, by `study`.
    """

    keeps_sparse: ClassVar[bool] = False
    keeps_packed: ClassVar[bool] = False
    additive: ClassVar[bool] = False
    """Whether its change can `correct` sums, which lets the next step learn in the same pass."""

    @property
    def most_kept(self) -> float:
        """How many features it leaves, as far as is known before it learns."""
        return np.inf

    @property
    def exact_in_batches(self) -> bool:
        """Whether what it studies has no bearing on complete data, as `partial_fit` needs."""
        return False

    def scans(self, data: "Data", before: "Step | None") -> int | None:
        """The passes that `study` takes after that step, if there are no gaps; None if unused."""
        return None

    def study(self, data: "Data", scan: Scan, before: Learnt) -> Learnt:
        raise NotImplementedError

    def wants(self, data: "Data") -> Wanted | None:
        """The sums over the training samples that `learn` needs."""
        return None

    def learn(self, data: "Data", sums: Sums | None) -> Learnt:
        return Learnt()

    def change(self, data: "Data", learnt: Learnt) -> Change:
        """What is done to each tile of this data, whose features `learnt` has in the same order."""
        raise NotImplementedError

    def describe(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """A variable's attributes, as they are true after the step."""
        return attrs

    def parameters(self) -> dict[str, Any]:
        """As JSON holds them."""
        return {k: v.item() if isinstance(v, np.generic) else v for k, v in vars(self).items()}

    @classmethod
    def restored(cls, parameters: dict[str, Any], learnt: Learnt, layout: "Layout") -> Self:
        return cls(**parameters)


def check_positive(name: str, value: Any) -> None:
    number = isinstance(value, Real) and not isinstance(value, bool)
    if value is not None and not (number and 0 < float(value) < np.inf):
        raise ValueError(f"{name}={value!r} must be a positive number, or None.")


def renamed(attrs: dict[str, Any], before: str, after: str, *untrue: str) -> dict[str, Any]:
    """The attributes of another quantity, whose long name has this one's between two texts."""
    subject = attrs.get("long_name") or attrs.get("standard_name") or "the data"
    kept = {key: value for key, value in attrs.items() if key not in ("standard_name", *untrue)}
    return kept | {"long_name": f"{before}{subject}{after}"}
