import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group

from ppca_dask.blocks.prepare import prepare
from ppca_dask.maths import packed
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.rotation import varimax
from ppca_dask.maths.subspace import leading_eigenpairs

seeds = st.integers(0, 10**6)


@given(seeds, st.lists(st.integers(1, 30), min_size=3, max_size=3))
def test_moments_merge_associatively(seed, heights):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(height, 5)) + 1e6 + 10 * rng.normal() for height in heights]
    a, b, c = (
        Moments.of(prepare(x.copy(), np.arange(len(x)), np.arange(5), x.dtype), 5) for x in parts
    )
    whole = np.concatenate(parts)
    for merged in ((a + b) + c, a + (b + c), (c + a) + b):
        assert merged.n_samples == len(whole)
        np.testing.assert_allclose(merged.stats.mean, whole.mean(axis=0), rtol=1e-14)
        np.testing.assert_allclose(
            merged.scatter / len(whole), np.cov(whole.T, bias=True), atol=1e-7
        )


@given(seeds, st.integers(1, 12) | st.integers(28, 45), st.sampled_from([1, 7, 3000]))
def test_packed_solve_matches_lapack(seed, q, batch):
    rng, batch = np.random.default_rng(seed), batch if q <= 12 else min(batch, 150)
    roots = rng.normal(size=(batch, q, q + 2))
    matrices, vectors = roots @ roots.transpose(0, 2, 1) + np.eye(q), rng.normal(size=(q, batch))
    found = packed.solve(packed.pack(matrices.transpose(1, 2, 0)), vectors, invert=True)
    inverse = np.linalg.inv(matrices)
    np.testing.assert_allclose(packed.unpack(found.inverse), inverse.transpose(1, 2, 0), atol=1e-12)
    np.testing.assert_allclose(found.vectors, np.einsum("bij,jb->ib", inverse, vectors), atol=1e-11)
    np.testing.assert_allclose(found.log_det, np.linalg.slogdet(matrices)[1], atol=1e-11)
    plain = packed.solve(packed.pack(matrices.transpose(1, 2, 0)), vectors)
    np.testing.assert_allclose(plain.vectors, found.vectors, atol=1e-11)


@pytest.mark.parametrize("spectrum", ["decaying", "flat", "tied", "low rank"])
def test_leading_eigenpairs_of_a_large_matrix(spectrum):
    values = {
        "decaying": 1 + 1e4 / np.arange(1, 801) ** 2,
        "flat": np.linspace(2, 1, 800),
        "tied": np.repeat([5.0, 3, 1], [4, 30, 766]),
        "low rank": np.repeat([5.0, 0], [3, 797]),
    }[spectrum]
    axes = ortho_group.rvs(800, random_state=0)
    matrix = (axes * values) @ axes.T
    found, vectors = leading_eigenpairs(matrix, 6)
    np.testing.assert_allclose(found, values[:6], rtol=1e-11, atol=1e-13)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(6), atol=1e-11)
    np.testing.assert_allclose(vectors @ matrix, found[:, None] * vectors, atol=1e-9 * values[0])


@given(seeds, st.integers(2, 5))
def test_varimax_finds_a_simple_structure(seed, q):
    simple = np.kron(np.eye(q), np.random.default_rng(seed).uniform(0.5, 2, 4))
    turn = ortho_group.rvs(q, random_state=seed)
    mix = abs(varimax(turn @ simple) @ turn)
    np.testing.assert_allclose(np.sort(mix, axis=1), np.eye(q)[[-1] * q], atol=1e-6)
