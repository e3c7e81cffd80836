import sys

import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

from ppca_dask.sources.opening import open_data
from ppca_dask.storage.reader import Reader
from tests.sources.test_opening import is_bare_read

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2 data")

COUNTS = np.random.default_rng(0).poisson(0.5, (9, 6)).astype("f4")


def cells(path, container):
    obs = pd.DataFrame(
        {
            "kind": pd.Categorical(["B", "T", None] * 3),
            "total": COUNTS.sum(1),
            "age": pd.array([1, None, 3] * 3, "Int64"),
        },
        index=[f"cell{i}" for i in range(9)],
    )
    var = pd.DataFrame({"total": COUNTS.sum(0)}, index=list("abcdef"))
    layers = {"doubled": container(2 * COUNTS)}
    anndata.AnnData(container(COUNTS), obs, var, layers=layers).write_zarr(path)
    return path


def reader_of(data):
    (reader,) = (task for task in dict(data.data.dask).values() if isinstance(task, Reader))
    return reader


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_matrix_layers_and_labels(tmp_path, container):
    x = open_data(cells(tmp_path / "a", container))
    assert is_bare_read(x)
    assert (x.name, x.dims) == ("X", ("obs", "var"))
    assert_array_equal(x.values, COUNTS, strict=True)
    assert x.sel(obs="cell4", var="c") == COUNTS[4, 2]
    assert list(x.kind.values[:3]) == ["B", "T", ""]
    assert_array_equal(x.age[:3], [1, np.nan, 3])
    assert_array_equal(x.total, COUNTS.sum(1))
    assert_array_equal(x.var_total, COUNTS.sum(0))
    assert_array_equal(open_data(tmp_path / "a", "doubled"), 2 * COUNTS)
    assert open_data(tmp_path / "a/layers/doubled").sel(obs="cell4", var="c") == 2 * COUNTS[4, 2]
    with pytest.raises(ValueError, match="Choose from: 'X', 'doubled'"):
        open_data(tmp_path / "a", "counts")


@pytest.mark.parametrize(
    ("container", "chunks"),
    [(sparse.csr_matrix, ((4, 4, 1), (6,))), (sparse.csc_matrix, ((9,), (2, 2, 2)))],
)
def test_sparse_blocks_stay_sparse(tmp_path, monkeypatch, container, chunks):
    monkeypatch.setattr("ppca_dask.sources.sparse_reader._DENSE_BLOCK_BYTES", 100)
    reader = reader_of(open_data(cells(tmp_path / "a", container)))
    assert reader.chunks == chunks
    blocks = dask.array.from_array(COUNTS != 0, chunks).to_delayed().ravel()
    assert reader.density == max(block.compute().sum() for block in blocks) / reader.chunk_entries
    for box in np.s_[0:9, 0:6], np.s_[2:7, 1:4], np.s_[3:3, 0:6]:
        block = reader.read(box)
        assert isinstance(block, sparse.sparray)
        assert_array_equal(block.toarray(), COUNTS[box], strict=True)


@pytest.mark.parametrize("part", ["indices", "indptr"])
def test_corrupt_sparse_structure_is_refused(tmp_path, part):
    zarr.open_array(cells(tmp_path / "a", sparse.csr_matrix) / "X" / part, mode="r+")[3] = 1000
    with pytest.raises(OSError, match=f"{part} of the sparse matrix"):
        open_data(tmp_path / "a").compute()


def test_the_anndata_package_is_not_needed(tmp_path, monkeypatch):
    cells(tmp_path / "a", np.array)
    for module in "anndata", "anndata.io":
        monkeypatch.setitem(sys.modules, module, None)
    assert list(open_data(tmp_path / "a").indexes["var"]) == list("abcdef")


def test_real_cells(data_dir):
    x = open_data(data_dir / "pbmc_csr.zarr")
    expected = anndata.read_zarr(data_dir / "pbmc_csr.zarr")
    assert_array_equal(x.values, expected.X.toarray(), strict=True)
    assert list(x.bulk_labels.values) == list(expected.obs.bulk_labels)
    assert list(x.indexes["var"]) == list(expected.var_names)


@pytest.mark.parametrize("part", ["data", "indices"])
def test_a_lost_chunk_of_a_sparse_matrix_is_refused(tmp_path, part):
    anndata.AnnData(sparse.csr_matrix(np.ones((100, 50)))).write_zarr(tmp_path / "a")
    next(file for file in (tmp_path / "a" / "X" / part).rglob("0") if file.is_file()).unlink()
    with pytest.raises(OSError, match=rf"X/{part} is missing"):
        open_data(tmp_path / "a").compute()
