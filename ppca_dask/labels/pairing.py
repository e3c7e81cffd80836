"""How new data's features pair with a model's: the settings, the outcome and its counts."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.text import text_table


@dataclass(frozen=True)
class Rules:
    """For variants. `ppca_dask.PPCA` describes them."""

    match_by: str = "auto"
    flip_strands: bool = False

    def __post_init__(self) -> None:
        if self.match_by not in ("auto", "position", "id"):
            raise ValueError(
                f'match_by={self.match_by!r} is not known. Use "auto", "position" or "id".'
            )
        if not isinstance(self.flip_strands, bool | np.bool_):
            raise ValueError(f"flip_strands={self.flip_strands!r} must be True or False.")


@dataclass(frozen=True)
class Pairing:
    """Of one variable."""

    index: np.ndarray
    """For each of the data's features: the model's feature, or −1 if it has none."""
    pivot: np.ndarray | float = 0.0
    """The ploidy, where a variant counts the other allele."""
    ambiguous: int = 0
    flipped: int = 0
    objection: str = ""
    """Why the model must not be applied."""
    caution: str = ""


@dataclass(frozen=True, repr=False)
class Counts:
    """What became of a model's features in new data. Each is matched, ambiguous or absent.

    Attributes
    ----------
    matched : int
        Found in the data, and used.
    swapped, flipped : int
        Of those, the variants that count the other allele, and that are on the other strand.
    ambiguous : int
        A/T and C/G variants that are left out, because their strand cannot be told.
    absent : int
        Not found, or found with other alleles. They are gaps.
    unused : int
        The data's own features that are not matched.
    """

    matched: int
    swapped: int
    flipped: int
    ambiguous: int
    absent: int
    unused: int
    of_variants: bool

    @classmethod
    def of(cls, pairings: list[Pairing], width: int, of_variants: bool) -> "Counts":
        matched = sum(int(np.sum(part.index >= 0)) for part in pairings)
        swapped = sum(int(np.count_nonzero(part.pivot)) for part in pairings)
        flipped = sum(part.flipped for part in pairings)
        ambiguous = sum(part.ambiguous for part in pairings)
        unused = sum(len(part.index) for part in pairings) - matched
        absent = width - matched - ambiguous
        return cls(matched, swapped, flipped, ambiguous, absent, unused, of_variants)

    def __getitem__(self, name: str) -> int:
        return vars(self)[name]

    def __repr__(self) -> str:
        alleles = {
            "swapped": "of those count the other allele",
            "flipped": "of those are on the other strand",
            "ambiguous": "are A/T or C/G, and left out",
        }
        notes = {
            "matched": f"of the model's {self.matched + self.ambiguous + self.absent:,}",
            **(alleles if self.of_variants else {}),
            "absent": "are not in the data",
            "unused": "of the data's are not used",
        }
        width = len(f"{max(vars(self).values()):,}")
        rows = [(name, f"{self[name]:>{width},}", note) for name, note in notes.items()]
        return text_table("Variants" if self.of_variants else "Features", rows)
