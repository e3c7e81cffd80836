"""Sparse blocks, whose inner products are split between BLAS and SciPy, against dense float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import PPCA
from ppca_dask.blocks.compressed import Shifted
from ppca_dask.blocks.prepare import prepare


def uneven(n, d, fullest, seed=0):
    """Columns that run from nearly empty to this full, in no order."""
    rng = np.random.default_rng(seed)
    fullness = rng.permutation(np.geomspace(1e-3, fullest, d))
    return (rng.random((n, d)) < fullness) * rng.gamma(2, size=(n, 1)) * rng.gamma(9, size=(n, d))


@pytest.mark.parametrize("fullest", [2e-3, 0.3, 1e3])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("f8", 1e-13)])
def test_products_at_any_fullness(fullest, container, dtype, tolerance):
    x, base = uneven(1100, 90, fullest), np.arange(90.0)
    block = prepare(Shifted(container(x), base), np.arange(1100), np.arange(90), np.dtype(dtype))
    assert block.dtype == dtype
    assert_allclose(block.mean, x.mean(axis=0) + base)
    scatter, factor = 1100 * np.cov(x.T, bias=True), np.linspace(1, 2, 90)
    assert_allclose(block.scatter(), scatter, atol=10 * tolerance * scatter.max())
    scaled = (x + base - block.origin) * factor
    gram = scaled @ scaled.T
    assert_allclose(block.gram(factor), gram, atol=10 * tolerance * gram.max())


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("zeros", [0, 1])
def test_float32_does_not_cancel_in_columns_far_from_zero(solver, zeros):
    x = uneven(4000, 200, 0.5).astype("f4")
    x[zeros:, :3] += 1e4
    expected = np.linalg.eigvalsh(np.cov(x.T.astype(float), bias=True))[::-1][:6]
    model = PPCA(6, solver=solver).fit(sparse.csr_array(x))
    assert_allclose(model.explained_variance_, expected, 1e-5)
