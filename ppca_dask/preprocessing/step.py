"""What every preprocessing step provides."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ppca_dask.engine.tile import Change
from ppca_dask.preprocessing.sums import Sums, Wanted

if TYPE_CHECKING:
    from ppca_dask.labels.layout import Layout
    from ppca_dask.preprocessing.data import Data


@dataclass(frozen=True)
class Learnt:
    """All that a step keeps of the training data. It is saved with the model."""

    tables: dict[str, np.ndarray] = field(default_factory=dict)
    """Each is (d,) or (k, d)."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Whatever JSON can hold."""

    def reordered(self, features: np.ndarray | None) -> "Learnt":
        """For data whose columns are these of the training data's features."""
        if features is None:
            return self
        return Learnt(
            {name: table[..., features] for name, table in self.tables.items()}, self.facts
        )


class Step:
    """A frozen dataclass of parameters. It needs only `change`, unless it learns something."""

    keeps_sparse: ClassVar[bool] = False
    additive: ClassVar[bool] = False
    """Whether its change can `correct` sums, which lets the next step learn in the same pass."""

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
        return dict(vars(self))

    @classmethod
    def restored(cls, parameters: dict[str, Any], learnt: Learnt, layout: "Layout") -> Self:
        return cls(**parameters)


def renamed(attrs: dict[str, Any], before: str, after: str, *untrue: str) -> dict[str, Any]:
    """The attributes of another quantity, whose long name has this one's between two texts."""
    subject = attrs.get("long_name") or attrs.get("standard_name") or "the data"
    kept = {key: value for key, value in attrs.items() if key not in ("standard_name", *untrue)}
    return kept | {"long_name": f"{before}{subject}{after}"}
