import dask
from numpy.testing import assert_allclose

from ppca_dask import PPCA, open_data
from tests.sources.filesets import dosages, write_bed


def test_packed_calls_give_the_same_model_and_scores_on_workers(client, tmp_path):
    data = open_data(write_bed(tmp_path / "a", dosages(1500, 6000, 0.005)))[1:]
    found = PPCA(2, scale="binomial", memory_limit="30MB").fit(data)
    scores = found.project(data).values
    with dask.config.set(scheduler="threads"):
        expected = PPCA(2, scale="binomial").fit(data)
        assert_allclose(scores, expected.project(data), atol=0.05)
    assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-3)
