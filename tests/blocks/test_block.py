import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ppca_dask.blocks.prepare import prepare


@settings(max_examples=120)
@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 9, 150, 2100]),
    st.sampled_from([0, 0.01, 0.4, 1]),
    st.booleans(),
    st.sampled_from([np.array, np.asfortranarray, sparse.csr_array, sparse.csc_array]),
)
def test_a_block_holds_the_observed_values_and_their_mask(seed, n, gaps, masks, convert):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random((n, 30)) < gaps, np.nan, rng.poisson(0.5, (n, 30)))
    if masks:
        x[rng.random(n) < 0.2], x[:, rng.random(30) < 0.2] = np.nan, np.nan
    block = prepare(convert(x.copy()), np.arange(n), np.arange(30), x.dtype)

    np.testing.assert_array_equal(block.columns, np.flatnonzero(~np.isnan(x).all(axis=0)))
    np.testing.assert_array_equal(block.rows, np.arange(n))
    x = x[:, block.columns]
    seen = ~np.isnan(x)
    np.testing.assert_array_equal(block.live, seen.any(axis=1))
    assert block.mask.complete == seen[block.live].all()
    np.testing.assert_array_equal(block.count, seen.sum(axis=0))
    np.testing.assert_allclose(block.mean, np.nanmean(x, axis=0), atol=1e-12)
    np.testing.assert_allclose(block.squares, np.nanvar(x, axis=0) * block.count, atol=1e-9)

    across, down = rng.normal(size=(3, x.shape[1])), rng.normal(size=(3, n))
    shifted = np.nan_to_num(x - block.origin)
    for found, expected in [
        (block.times(across), across @ shifted.T),
        (block.t_times(down), down @ shifted),
        (block.mask.times(across)[0], across @ seen.T),
        (block.mask.t_times(down), down @ seen),
    ]:
        np.testing.assert_allclose(np.broadcast_to(found, expected.shape), expected, atol=1e-9)
