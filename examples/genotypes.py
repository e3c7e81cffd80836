"""Population structure from genotypes with missing calls, and new samples on the same axes.

python genotypes.py                # on a cohort that the example makes
python genotypes.py cohort.bed     # on your .bed, .pgen or VCF Zarr
"""

import sys

import numpy as np
import xarray as xr

from ppca_dask import PPCA, open_data, plots, write_plink


def make_cohort(n_samples=300, n_variants=3000):
    """Three populations whose allele frequencies have drifted apart; 2% of calls are missing."""
    random = np.random.default_rng(0)
    ancestral = random.uniform(0.1, 0.9, n_variants)
    frequencies = random.beta(20 * ancestral, 20 * (1 - ancestral), (3, n_variants))
    population = np.arange(n_samples) % 3
    dosage = random.binomial(2, frequencies[population]).astype("float32")
    dosage[random.random(dosage.shape) < 0.02] = np.nan
    coords = {
        "samples": [f"S{number}" for number in range(n_samples)],
        "population": ("samples", np.array(["north", "south", "west"])[population]),
        "variant_contig": ("variants", (1 + np.arange(n_variants) // 500).astype(str)),
        "variant_position": ("variants", 1 + 1000 * (np.arange(n_variants) % 500)),
    }
    return xr.DataArray(dosage, coords, ("samples", "variants")).chunk(variants=1000)


cohort = open_data(sys.argv[1]) if len(sys.argv) > 1 else make_cohort()

# Fit a reference panel, here every other sample, and then place everyone on its axes.
panel = cohort.isel(samples=slice(None, None, 2))
model = PPCA(n_components=4, scale="binomial").fit(panel)
print(model.summary())

write_plink(model, cohort, "cohort", overwrite=True)
color = "population" if "population" in cohort.coords else None
plots.summary(model, model.project(cohort), color=color).savefig("genotypes_summary.png")
print("Wrote cohort.eigenvec, cohort.eigenval and genotypes_summary.png")
