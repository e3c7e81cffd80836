import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ppca_dask.blocks.prepare import prepare
from ppca_dask.blocks.residual import residual
from tests.sources.filesets import dosages
from tests.storage.test_calls import packed


def check(block, x, weights, rng, tolerance):
    """Every product against A, formed from its definition."""
    x = x[:, block.columns]
    seen, roots = ~np.isnan(x), np.sqrt(weights)[:, None]
    a, count = np.nan_to_num(x - block.origin) * roots, weights @ seen
    u, v = rng.normal(size=(2, len(x))), rng.normal(size=(2, x.shape[1]))
    mean = weights @ np.nan_to_num(x) / np.where(count > 0, count, 1)
    left = (a - u.T @ v) * seen
    pairs = [
        (block.times(v), v @ a.T),
        (block.t_times(u), u @ a),
        (block.squares_times(v[0]), a**2 @ v[0]),
        (block.count, count),
        (block.mean[count > 0], mean[count > 0]),
        (block.squares, weights @ np.nan_to_num(x - mean) ** 2),
        (block.gram(abs(v[0])), (a * v[0] ** 2) @ a.T),
        (block._column_products(), a.T @ a),
        (block.dense(), x),
        (0 * u + block.mask.times(v)[0], v @ seen.T),
        (0 * v + block.mask.t_times(u), u @ seen),
        (residual(block, u, v).times(v), v @ left.T),
        (residual(block, u, v).sums(), np.vstack([u @ left, (left**2).sum(axis=0)])),
    ]
    for found, expected in pairs:
        assert_allclose(found, expected, atol=tolerance * (1 + np.nanmax(abs(expected), initial=0)))
    assert block.n_entries == seen.sum()


@pytest.mark.parametrize("missing", [0, 0.01, 0.3])
@given(
    st.sampled_from([(3, 2), (32, 40), (77, 30), (1100, 7), (5, 600)]),
    st.sampled_from([("f4", 1e-5), ("f8", 1e-12)]),
    st.booleans(),
    st.integers(0, 2**31),
)
def test_products_are_those_of_the_dense_matrix(monkeypatch, missing, shape, kind, weighted, seed):
    monkeypatch.setattr("ppca_dask.blocks.decoding._WIDEST", 32)
    monkeypatch.setattr("ppca_dask.blocks.masks._TALL", 50)
    monkeypatch.setattr("ppca_dask.storage.calls._SLAB_BYTES", 2**9)
    x, rng = dosages(*shape, missing, seed).astype(float), np.random.default_rng(seed)
    x[0, 0] = 1
    if seed % 2:
        x[1], x[:, 1] = np.nan, np.nan
    weights = rng.uniform(0.5, 3, len(x)) if weighted else np.ones(len(x))
    dtype, given = np.dtype(kind[0]), weights if weighted else None
    block = prepare(packed(x), *map(np.arange, shape), dtype, weights=given)
    assert_array_equal(block.columns, np.flatnonzero(~np.isnan(x).all(axis=0)))
    assert_array_equal(block.live, ~np.isnan(x).all(axis=1))
    check(block, x, weights, rng, kind[1])

    hidden = rng.random(shape) < 0.1
    fewer = block.without(sparse.csr_array(hidden[:, block.columns]))
    check(fewer, np.where(hidden, np.nan, x), weights, rng, kind[1])
