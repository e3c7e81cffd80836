"""Every matrix of an AnnData store, in each of its layouts."""

from inspect import signature

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ppca_dask import PPCA, open_data
from ppca_dask.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2 data")

RAW = np.random.default_rng(0).poisson(3, (9, 6)).astype("f8")
X = np.log1p(RAW[:, :4])
MATRICES = {
    "X": ("X", X),
    "layers/X": ("layers.X", -X),
    "layers/counts": ("counts", RAW[:, :4]),
    "raw/X": ("raw.X", RAW),
    "obsm/X_pca": ("obsm.X_pca", X[:, :2]),
}


def number_the_keys(path):
    """Turn a store into the layout of AnnData 0.14, for versions that cannot write it."""
    root = zarr.open_group(path, use_consolidated=False)
    for key in "layers", "obsm", "obs", "var", "raw/var":
        attrs, is_table = root[key].attrs, key not in ("layers", "obsm")
        names = [attrs.pop("_index"), *attrs.pop("column-order")] if is_table else [*root[key]]
        for i, name in enumerate(names):
            (path / key / name).rename(path / key / f"{'column' if is_table else 'item'}_{i}")
        table = {"df:columns": ["", *names[1:]], "df:index": 0}
        attrs.update(table if is_table else {"dict:keys": names})


@pytest.fixture(params=["named", "numbered"])
def store(request, tmp_path):
    obs = pd.DataFrame(index=list("abcdefghi"))
    obs["dose"] = pd.Categorical([0.5, None, 2] * 3)
    obs["alive"] = pd.array([True, None, False] * 3, "boolean")
    cells = anndata.AnnData(sparse.csr_matrix(RAW), obs, pd.DataFrame(index=list("uvwxyz")))
    cells.raw = cells
    cells = cells[:, :4].copy()
    cells.X, cells.obsm["X_pca"] = sparse.csr_matrix(X), X[:, :2]
    cells.layers["X"], cells.layers["counts"] = -X, sparse.csc_matrix(RAW[:, :4])
    path = tmp_path / "cells.zarr"
    if request.param == "numbered" and "compat" in signature(cells.write_zarr).parameters:
        cells.write_zarr(path, compat="0.14")
    else:
        cells.write_zarr(path)
        if request.param == "numbered":
            number_the_keys(path)
    return path


def test_each_matrix_opens_by_its_path_and_by_the_name_that_it_is_given(store):
    for path, (name, values) in MATRICES.items():
        for matrix in open_data(store, path), open_data(store, name):
            assert matrix.name == name
            assert_array_equal(matrix, values)
            assert list(matrix.obs.values) == list("abcdefghi")
    assert_array_equal(open_data(store), X)
    assert_array_equal(matrix.dose[:3], [0.5, np.nan, 2])
    assert_array_equal(matrix.alive[:3], [1, np.nan, 0])
    assert matrix.dims == ("obs", "feature")
    assert list(open_data(store / "raw/X").indexes["var"]) == list("uvwxyz")
    (folder,) = (path for path in (store / "obsm").iterdir() if path.is_dir())
    assert open_data(folder).name == "obsm.X_pca"


def test_matrices_with_different_columns_open_together(store):
    together = open_data(store, list(MATRICES))
    assert dict(together.sizes) == {"obs": 9, "var": 4, "raw.X_var": 6, "obsm.X_pca_feature": 2}
    assert list(together.indexes["raw.X_var"]) == list("uvwxyz")


def test_a_model_of_raw_is_applied_to_raw(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    assert main(["fit", str(store), "--variable", "raw/X", "-k", "2", "-o", "m.zarr"]) == 0
    assert main(["transform", "m.zarr", str(store), "-o", "s.csv"]) == 0
    assert_allclose(pd.read_csv("s.csv")[["PC1", "PC2"]], PPCA(2).fit_transform(RAW), atol=1e-6)
