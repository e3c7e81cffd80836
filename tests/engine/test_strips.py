import dask.array as da
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ppca_dask.engine.matrix import COLUMNS, Field, TiledMatrix
from ppca_dask.engine.strips import Cut

axis = st.lists(st.integers(1, 6), min_size=1, max_size=4).map(tuple)


@settings(max_examples=150)
@given(
    st.lists(axis, min_size=1, max_size=3), st.integers(1, 99), st.integers(1, 99), st.booleans()
)
def test_strips_cover_each_line_once_and_stay_within_the_bound(chunks, wanted, most, lazy):
    shape = tuple(map(sum, chunks))
    data = da.zeros((2, *shape), chunks=((2,), *chunks)) if lazy else np.zeros((2, *shape))
    cut = Cut.of(TiledMatrix((Field.of(data),)), COLUMNS, wanted, most)
    taken = [np.arange(np.prod(shape)).reshape(shape)[strip.part].ravel() for strip in cut.strips()]
    np.testing.assert_array_equal(np.sort(np.concatenate(taken)), np.arange(np.prod(shape)))
    assert max(map(len, taken)) <= cut.lines <= most
    if not lazy or np.prod(list(map(max, chunks))) <= most:
        assert cut.rereads == 1
