"""A cluster holds out the entries that threads hold out."""

import dask.array as da
import pytest

from ppca_dask import PPCA
from tests.filling.made import table


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_the_rank_and_the_validation_are_those_of_threads(client, gaps):
    x, _ = table(gaps=gaps)
    found, expected = (PPCA("cv").fit(data) for data in (da.from_array(x, (150, 15)), x))
    assert found.n_components_ == expected.n_components_ == 3
    for name, value in vars(expected.validation_).items():
        assert found.validation_[name] == pytest.approx(value, 2e-3)
