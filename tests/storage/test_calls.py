import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ppca_dask.storage.calls import Calls, codes_of
from tests.sources.filesets import dosages


def packed(x):
    return Calls.of_codes(codes_of(np.nan_to_num(x.T, nan=-9).astype(np.int8)))


@given(st.integers(1, 80), st.integers(1, 9), st.integers(0, 2**31), st.data())
def test_calls_are_indexed_placed_and_swapped_as_an_array_is(n, d, seed, data):
    x, rng = dosages(n, d, 0.2, seed), np.random.default_rng(seed)
    calls, order = packed(x), rng.permutation(n + 40)[:n]
    for rows in (data.draw(st.slices(n)), rng.random(n) < 0.5, rng.integers(n, size=7)):
        columns = data.draw(st.slices(d))
        assert_array_equal(calls[rows, columns].toarray(), x[rows][:, columns], strict=True)
        assert_array_equal(calls[rows].bits, packed(x[rows]).bits)

    whole, expected = Calls.missing(n + 40, d), np.full((n + 40, d), np.nan)
    swapped = rng.random(d) < 0.5
    calls.swap(swapped)
    whole.put(order, slice(None), calls)
    expected[order] = np.where(swapped, 2 - x, x)
    assert_array_equal(np.asarray(whole, float), expected, strict=True)
