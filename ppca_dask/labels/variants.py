"""Match one cohort's variants to another's: by contig, position and alleles."""

import numpy as np
import pandas as pd

from ppca_dask.labels.layout import Grid

LEAST_OVERLAP = 0.1
"""The share of a model's variants that a cohort must have."""

_SITE = ("variant_contig", "variant_position")
_ALLELES = ("variant_ref", "variant_alt")


def has_variants(grid: Grid) -> bool:
    return len(grid.dims) == 1 and all(name in grid.coords for name in _SITE)


def match_variants(fitted: Grid, new: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's place in the model or −1, and the ploidy where its alleles are swapped.

    Variants that the model lacks are ignored, and those that the cohort lacks are gaps.
    """
    ploidy, theirs = (grid.attrs.get("ploidy") for grid in (fitted, new))
    if ploidy and theirs and ploidy != theirs:
        raise ValueError(
            f"The cohort's dosages have ploidy {theirs}, but the model's have {ploidy}. Scale "
            f'them by {ploidy}/{theirs}, and set their "ploidy" attribute.'
        )
    names = [n for n in (*_SITE, *_ALLELES) if n in fitted.coords and n in new.coords]
    if all(np.array_equal(fitted.coords[n].values, new.coords[n].values) for n in names):
        return np.arange(new.size), np.zeros(new.size)
    known, cohort = _keys(fitted, names), _keys(new, names)
    index = _lookup(cohort, known)
    flipped = np.zeros(new.size, bool)
    if set(_ALLELES) <= set(names):
        ref, alt = _ALLELES
        swap = {ref: alt, alt: ref}
        # With several alternates, the count of non-reference alleles cannot be turned round.
        single = cohort[~cohort[alt].str.contains(",", regex=False)]
        # A cohort that was called on its own names no alternate where nobody carries one.
        blank = cohort[cohort[alt].isin(["", "."])].drop(columns=alt)
        for keys, swapped in ((single, True), (blank, False), (blank, True)):
            left = keys[index[keys.index] < 0].rename(columns=swap if swapped else {})
            index[left.index] = _lookup(left, known.drop(index[index >= 0])[left.columns])
            flipped[left.index] = swapped & (index[left.index] >= 0)
    if (shared := int((index >= 0).sum())) < LEAST_OVERLAP * fitted.size:
        raise ValueError(
            f"The cohort has only {shared} of the model's {fitted.size} variants, too little "
            f"overlap to project it: at least {LEAST_OVERLAP:.0%} must match in contig, position "
            "and alleles. Check that both use the same genome build, or fit on the shared variants."
        )
    return index, flipped * float(ploidy or theirs or 2)


def _keys(grid: Grid, names: list[str]) -> pd.DataFrame:
    keys = pd.DataFrame({name: np.asarray(grid.coords[name].values) for name in names})
    for name in set(names) - {"variant_position"}:
        codes, labels = pd.factorize(keys[name], use_na_sentinel=False)
        keys[name] = labels.astype(str).str.upper().str.removeprefix("CHR")[codes]
    return keys


def _lookup(wanted: pd.DataFrame, known: pd.DataFrame) -> np.ndarray:
    """The index in `known` of each wanted row, or −1. Repeated rows pair off in order."""
    names = list(known.columns)
    wanted, known = (x.assign(nth=x.groupby(names).cumcount()) for x in (wanted, known))
    found = wanted.merge(known.reset_index(names="at"), how="left", on=[*names, "nth"])
    return found["at"].fillna(-1).to_numpy(np.int64, copy=True)
