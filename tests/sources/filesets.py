"""PLINK's filesets, written from the format's description."""

import numpy as np

_BITS = {2: (0, 0), -1: (1, 0), 1: (0, 1), 0: (1, 1)}


def dosages(n, d, missing=0.05, seed=0, groups=3):
    """Samples × variants from a few populations, with NaN for a missing call."""
    rng = np.random.default_rng(seed)
    frequency = rng.uniform(0.1, 0.9, d) + rng.normal(0, 0.15, (groups, d))
    x = rng.binomial(2, frequency.clip(0, 1)[np.arange(n) % groups]).astype(np.float32)
    x[rng.random(x.shape) < missing] = np.nan
    return x


def write_bed(prefix, x, people=None, sites=None):
    """`people` are (FID, IID), and `sites` are (contig, position, counted allele, other)."""
    n, d = x.shape
    bits = np.array([_BITS[k] for k in (0, 1, 2, -1)], bool)[np.nan_to_num(x.T, nan=3).astype(int)]
    packed = np.packbits(bits.reshape(d, 2 * n), axis=1, bitorder="little")
    people = people or [(f"f{i // 2}", f"p{i}") for i in range(n)]
    sites = sites or [("1", 10 * j + 5, "C", "A") for j in range(d)]
    bed, bim, fam = (prefix.parent / f"{prefix.name}.{end}" for end in ("bed", "bim", "fam"))
    bed.write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    fam.write_text("".join(f"{family} {name} 0 0 0 -9\n" for family, name in people), "utf-8")
    bim.write_text("".join(f"{c}\t{c}:{at}\t0\t{at}\t{a}\t{b}\n" for c, at, a, b in sites))
    return bed
