"""Whether two records of one site describe the same variant, and which way round."""

from typing import NamedTuple

DIFFERENT, SAME, SWAPPED = 0, 1, -1

# An allele that nobody carries, as VCF Zarr, VCF, PLINK 1, its `N` option and gVCF write it.
_UNSEEN = {"", ".", "0", "N", "<NON_REF>", "<*>"}
_COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A", "": ""}


class Alleles(NamedTuple):
    """A dosage counts the alternates together. Either field is empty if it is not known."""

    ref: str
    alts: frozenset[str]

    @classmethod
    def parse(cls, ref: str, alts: str) -> "Alleles":
        ref = ref.upper()
        return cls("" if ref in _UNSEEN else ref, frozenset(alts.upper().split(",")) - _UNSEEN)

    def doubt(self, other: "Alleles") -> int:
        """0 for the same record, and more for each allele that a match must take on trust."""
        return 0 if self == other else 1 + sum(not field for field in (*self, *other))

    def other_strand(self) -> "Alleles":
        """Only single bases keep their position there, so any others stay as they are."""
        if not {self.ref, *self.alts} <= _COMPLEMENT.keys():
            return self
        return Alleles(_COMPLEMENT[self.ref], frozenset(_COMPLEMENT[alt] for alt in self.alts))


def relation(a: Alleles, b: Alleles) -> int:
    """SAME if both count the same alleles, and SWAPPED if each counts the other's reference."""
    if a == b or (all((*a, *b)) and _trimmed(a) == _trimmed(b)):
        return SAME
    if a.ref not in b.alts and b.ref not in a.alts:
        agree = all(mine == theirs for mine, theirs in zip(a, b, strict=True) if mine and theirs)
        return SAME if agree else DIFFERENT
    # A count of several alternates cannot be turned round. Nor can a deletion, AT>A: A>AT is an
    # insertion, and A alone is the reference.
    alleles = {a.ref, *a.alts, b.ref, *b.alts} - {""}
    biallelic = len(alleles) <= 2 and all(len(x.alts) <= 1 and x.ref not in x.alts for x in (a, b))
    return SWAPPED if biallelic and len(set(map(len, alleles))) == 1 else DIFFERENT


def _trimmed(alleles: Alleles) -> Alleles:
    """ATT>AT, as splitting a multi-allelic site leaves it, is AT>A."""
    ref, alts = alleles
    while len(ref) > 1 and all(len(alt) > 1 and alt[-1] == ref[-1] for alt in alts):
        ref, alts = ref[:-1], frozenset(alt[:-1] for alt in alts)
    return Alleles(ref, alts)
