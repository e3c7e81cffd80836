"""Single cells from a file, on worker processes."""

import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import PPCA, open_data
from tests.preprocessing.cells import annotated, principal
from tests.preprocessing.test_cells import ANALYSED, RECIPE, X


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_matrix])
def test_raw_counts_to_scores(client, tmp_path, monkeypatch, container):
    monkeypatch.setattr("ppca_dask.sources.sparse_reader._DENSE_BLOCK_BYTES", 40_000)
    annotated(X, container).write_h5ad(tmp_path / "raw.h5ad", compression="gzip")
    cells = open_data(tmp_path / "raw.h5ad")
    model = PPCA(5, preprocess=RECIPE).fit(cells)
    values, scores = principal(ANALYSED, 5)
    assert_allclose(model.explained_variance_, values, 1e-9)
    assert_allclose(abs(model.project(cells)), scores, atol=1e-8)
