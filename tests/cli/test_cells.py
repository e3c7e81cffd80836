import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import PPCA, load, open_data
from ppca_dask.preprocessing import HighlyVariable, LogNormalize, Standardize


@pytest.mark.parametrize(
    ("flags", "target", "clip"),
    [("--log-normalize --clip inf", None, None), ("--log-normalize 1e4 --clip 3", 1e4, 3)],
)
def test_raw_counts_become_scores(run, flags, target, clip):
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(0.5, 2, (3, 120))[np.arange(90) % 3])
    anndata.AnnData(sparse.csr_matrix(counts, dtype="f4")).write_h5ad("raw.h5ad")
    run("fit raw.h5ad -k 2 --highly-variable 40 -o m.nc --classical --scores s.parquet", flags)
    steps = [LogNormalize(target), HighlyVariable(40), Standardize(clip=clip)]
    model = PPCA(2, preprocess=steps).fit(cells := open_data("raw.h5ad"))
    assert load("m.nc").preprocess == steps
    assert_allclose(pd.read_parquet("s.parquet")[["PC1", "PC2"]], model.project(cells), rtol=1e-5)


def test_a_cells_total_counts_the_genes_that_a_mask_leaves_out(run):
    random = np.random.default_rng(0)
    counts, chosen = random.poisson(random.gamma(2, 2, (40, 12))), np.arange(12) % 2 == 0
    cells = anndata.AnnData(sparse.csr_matrix(counts, dtype="f4"), var={"chosen": chosen})
    cells.write_h5ad("raw.h5ad")
    run("fit raw.h5ad -k 2 --mask chosen --log-normalize 100 -o m.nc")
    logs = np.log1p(100 * counts / counts.sum(axis=1, keepdims=True))[:, chosen]
    expected = np.linalg.eigvalsh(np.cov(logs.T, bias=True))[:-3:-1]
    assert_allclose(load("m.nc").explained_variance_, expected, rtol=1e-5)
