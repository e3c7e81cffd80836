"""Match one cohort's variants to another's: a key finds the site, and the alleles decide."""

import warnings

import numpy as np
import pandas as pd

from ppca_dask.labels.alleles import DIFFERENT, SWAPPED, Alleles, relation
from ppca_dask.labels.layout import Grid, Layout
from ppca_dask.labels.pairing import Pairing, Rules
from ppca_dask.labels.sites import CONTIG, ID, POSITION, Sites, is_text, keys, last_resort, texts

LEAST_OVERLAP = 0.1
"""The share of a model's variants that a cohort must have."""

_REF, _ALT = "variant_ref", "variant_alt"
_MOST_RECORDS = 64  # A key that more records share is a placeholder, and not a site.


def has_variants(grid: Grid) -> bool:
    names = set(grid.coords)
    named = {CONTIG, POSITION} <= names or bool({ID, _REF, _ALT} & names)
    return len(grid.dims) == 1 and (named or is_text(grid, "variants"))


def are_genotypes(layout: Layout, scale: str | None) -> bool:
    return scale == "binomial" or all(has_variants(g) or "ploidy" in g.attrs for g in layout.grids)


def match_variants(fitted: Grid, new: Grid, rules: Rules) -> Pairing:
    """Variants that the model lacks are ignored, and those that the cohort lacks are gaps."""
    ploidy, theirs = (grid.attrs.get("ploidy") for grid in (fitted, new))
    if ploidy and theirs and ploidy != theirs:
        raise ValueError(
            f"The cohort's dosages have ploidy {theirs}, but the model's have {ploidy}. Scale "
            f'them by {ploidy}/{theirs}, and set their "ploidy" attribute.'
        )
    if _same_labels(fitted, new) and not rules.flip_strands:
        return Pairing(np.arange(new.size))
    key, sites = _sites(fitted, new, rules.match_by)
    pairs = _compared(_pairs(sites), fitted, new)
    chosen = _one_to_one(pairs, fitted, new)
    flips = _one_to_one(_on_other_strand(_without(pairs, chosen)), fitted, new)
    # An A/T or C/G variant on the other strand passes for a swap, and only others can show it.
    unsure = (chosen["direct"] == -chosen["reverse"]) & (rules.flip_strands or len(flips) > 0)
    chosen, strands = chosen[~unsure], ""
    if rules.flip_strands:
        chosen = pd.concat([chosen, flips])
    elif len(flips):
        strands = (
            f"{len(flips)} of the cohort's variants are on the other strand from the model's. They "
            f"are left out, and so are {unsure.sum()} A/T and C/G variants, whose strand cannot be "
            "told. Align the strands, or give a model flip_strands=True."
        )
    if key is None and len(chosen) + unsure.sum() < max(fitted.size, new.size):
        raise ValueError(
            f"The cohort's variants differ from the model's, and their labels, {list(new.coords)} "
            f"against {list(fitted.coords)}, do not say how they pair. Give both {CONTIG} and "
            f"{POSITION}, or {ID}."
        )
    objection = ""
    if len(chosen) < LEAST_OVERLAP * fitted.size:
        builds = 'If their genome builds differ, set match_by="id". ' * (key != "ID")
        objection = (
            f"The cohort has only {len(chosen)} of the model's {fitted.size} variants, too little "
            f"overlap to project it: at least {LEAST_OVERLAP:.0%} must match in {key} and alleles. "
            + (strands or f"{builds}A model of the shared variants would serve.")
        )
    index, pivot = np.full(new.size, -1), np.zeros(new.size)
    index[chosen["cohort"]] = chosen["model"]
    pivot[chosen["cohort"]] = (chosen["direct"] == SWAPPED) * float(ploidy or theirs or 2)
    flipped = len(flips) if rules.flip_strands else 0
    return Pairing(index, pivot, int(unsure.sum()), flipped, objection, strands)


def pair_variants(known: Grid, new: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Each new variant's place among the known or −1, however few; and whether it is swapped."""
    found = match_variants(known, new, Rules())
    if found.caution:
        warnings.warn(found.caution, stacklevel=2)
    return found.index, np.broadcast_to(found.pivot, found.index.shape) > 0


def _sites(fitted: Grid, new: Grid, by: str) -> tuple[str | None, Sites]:
    """By the best key that is allowed, and that both sides have."""
    for key, sites in keys(fitted, new):
        if (by == "auto" or key.lower().endswith(by)) and all((s >= 0).any() for s in sites):
            return key, sites
    if by != "auto":
        raise ValueError(
            f"match_by={by!r} needs the {by} of variants in both the model and the cohort, but "
            'one of them gives none. Use match_by="auto".'
        )
    return None, last_resort(fitted, new)


def _same_labels(fitted: Grid, new: Grid) -> bool:
    shared = set(fitted.coords) & set(new.coords)
    telling = POSITION in shared or len(shared) == len(fitted.coords) == len(new.coords)
    return telling and all(np.array_equal(fitted.coords[n], new.coords[n]) for n in shared)


def _pairs(sites: Sites) -> pd.DataFrame:
    """Every record of the model beside every record of the cohort at the same site."""
    sides = []
    for name, site in zip(("model", "cohort"), sites, strict=True):
        codes = pd.factorize(site)[0]
        at = np.flatnonzero((site >= 0) & (np.bincount(codes)[codes] <= _MOST_RECORDS))
        sides.append(pd.DataFrame({"site": site[at], name: at}))
    return pd.merge(*sides, on="site")[["model", "cohort"]]


def _compared(pairs: pd.DataFrame, fitted: Grid, new: Grid) -> pd.DataFrame:
    """With each pair's relation as it stands, and were the cohort's on the other strand."""
    (mine, known), (theirs, given) = _alleles(fitted), _alleles(new)
    # However many the variants, they have few distinct alleles.
    codes, distinct = pd.factorize(mine[pairs["model"]] * len(given) + theirs[pairs["cohort"]])
    kinds = ((known[a], given[b]) for a, b in zip(*np.divmod(distinct, len(given)), strict=True))
    facts = [(relation(a, b), relation(a, b.other_strand()), a.doubt(b)) for a, b in kinds]
    direct, reverse, doubt = np.array(facts, np.int8).reshape(-1, 3)[codes].T
    return pairs.assign(direct=direct, reverse=reverse, doubt=doubt)


def _alleles(grid: Grid) -> tuple[np.ndarray, list[Alleles]]:
    (ref, refs), (alt, alts) = texts(grid, _REF), texts(grid, _ALT)
    codes, distinct = pd.factorize(ref * len(alts) + alt)
    found = zip(*np.divmod(distinct, len(alts)), strict=True)
    return codes, [Alleles.parse(refs[r], alts[a]) for r, a in found]


def _one_to_one(pairs: pd.DataFrame, fitted: Grid, new: Grid) -> pd.DataFrame:
    """Where records compete: the surest alleles, the same ID, the least choice, then in order."""
    pairs = pairs[pairs["direct"] != DIFFERENT]
    choice, rivals = (np.bincount(pairs[side])[pairs[side]] for side in ("cohort", "model"))
    settled = (choice == 1) & (rivals == 1)
    chosen, left = [pairs[settled]], pairs[~settled].assign(choice=choice[~settled], other_id=False)
    if ID in fitted.coords and ID in new.coords:
        mine, theirs = (np.asarray(grid.coords[ID]) for grid in (fitted, new))
        left["other_id"] = mine[left["model"]] != theirs[left["cohort"]]
    left = left.sort_values(["doubt", "other_id", "choice", "model", "cohort"])[pairs.columns]
    while len(left):
        chosen.append(left[~left.duplicated("model") & ~left.duplicated("cohort")])
        left = _without(left, chosen[-1])
    return pd.concat(chosen)


def _on_other_strand(pairs: pd.DataFrame) -> pd.DataFrame:
    """Those that match only there, with the relation that they then have."""
    # Two records that name one allele each may as well be fixed for different ones.
    pairs = pairs[(pairs["direct"] == DIFFERENT) & (pairs["doubt"] <= 2)]
    return pairs.assign(direct=pairs["reverse"])


def _without(pairs: pd.DataFrame, taken: pd.DataFrame) -> pd.DataFrame:
    return pairs[~pairs["model"].isin(taken["model"]) & ~pairs["cohort"].isin(taken["cohort"])]
