""".h5ad files and AnnData objects, against what anndata reads."""

import pickle

import anndata
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ppca_dask import PPCA, annotate, open_data
from ppca_dask.cli import main
from ppca_dask.preprocessing import HighlyVariable, LogNormalize, Standardize
from tests.preprocessing.cells import (
    annotated,
    counts,
    log_normalized,
    principal,
    standardized,
    variable_genes,
)

X = counts(60, 40).astype("f4")
CONTAINERS = [np.array, sparse.csr_matrix, sparse.csc_matrix]
RECIPE = [LogNormalize(1e4), HighlyVariable(15), Standardize(3)]
LOGGED = log_normalized(X.astype(float), 1e4)
GENES = variable_genes(LOGGED, 15)
VALUES, SCORES = principal(standardized(LOGGED[:, GENES], 3), 3)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr("ppca_dask.sources.sparse_reader._DENSE_BLOCK_BYTES", 4000)


def rich(container):
    cells = annotated(X, container)
    cells.obs["kind"] = pd.Categorical(["B", "γδ T", None] * 20)
    cells.obs["age"] = pd.array([1, None, 3] * 20, "Int64")
    cells.obs["alive"] = [True, False] * 30
    cells.raw = cells
    cells = cells[:, :30].copy()
    cells.layers["counts"], cells.obsm["X_umap"] = container(X[:, :30].astype("i8")), X[:, :2]
    cells.X = container(np.log1p(X[:, :30]))
    return cells


def assert_rich(source):
    expected = {None: np.log1p(X[:, :30]), "counts": X[:, :30], "raw/X": X, "obsm/X_umap": X[:, :2]}
    for name, values in expected.items():
        x = open_data(source, name)
        assert_array_equal(pickle.loads(pickle.dumps(x)), values)
        assert_array_equal(x[7:50:3, 1:], values[7:50:3, 1:])
    assert list(x.kind.values[:3]) == ["B", "γδ T", ""]
    assert_array_equal(x.age[:3], [1, np.nan, 3])
    assert list(x.alive.values[:2]) == [True, False]
    assert open_data(source, "raw/X").sel(obs="cell9", var="gene35") == X[9, 35]
    with pytest.raises(ValueError, match="Choose from: 'X', 'counts'"):
        open_data(source, "spliced")


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_matrix_of_a_file(tmp_path, container, compression):
    rich(container).write_h5ad(tmp_path / "a.h5ad", compression=compression)
    assert_rich(tmp_path / "a.h5ad")


@pytest.mark.parametrize("backed", [None, "r", "r+"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_matrix_of_an_object(tmp_path, container, backed):
    rich(container).write_h5ad(tmp_path / "a.h5ad")
    assert_rich(cells := anndata.read_h5ad(tmp_path / "a.h5ad", backed))
    scores = PPCA(2).fit(cells[10:40]).project(cells[10:40])
    assert list(scores.obs.values) == list(cells.obs_names[10:40])
    assert_allclose(abs(scores), principal(np.log1p(X[10:40, :30]), 2)[1], atol=1e-4)
    assert backed or scores.chunks is None


@pytest.mark.parametrize("shuffle", [False, True])
def test_compressed_chunks_of_any_shape_and_byte_order(tmp_path, shuffle):
    annotated(X, np.array).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        del file["X"]
        options = {"chunks": (7, 9), "compression": "gzip", "shuffle": shuffle}
        stored = file.create_dataset("X", data=X.astype(">f4"), **options)
        stored.id.write_direct_chunk((7, 9), X[7:14, 9:18].astype(">f4").tobytes(), 0b11)
    assert_array_equal(open_data(tmp_path / "a.h5ad")[3:, 5:], X[3:, 5:])


def test_categories_as_anndata_0_7_wrote_them(tmp_path):
    annotated(X).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        names = file["obs"].create_dataset("__categories/kind", data=["B", "T"])
        file["obs"].create_dataset("kind", data=[1, -1, 0] * 20).attrs["categories"] = names.ref
        file["obs"].attrs["column-order"] = ["kind"]
    assert list(open_data(tmp_path / "a.h5ad").kind.values[:3]) == ["T", "", "B"]


def test_attributes_as_r_writes_them(tmp_path):
    rich(sparse.csr_matrix).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        for path, key in ("X", "encoding-type"), ("obs", "_index"), ("obs", "column-order"):
            file[path].attrs[key] = np.array(file[path].attrs[key], "S", ndmin=1)
    assert_rich(tmp_path / "a.h5ad")


def test_a_url(tmp_path):
    rich(sparse.csr_matrix).write_h5ad(tmp_path / "a.h5ad", compression="gzip")
    fsspec.filesystem("memory").put(str(tmp_path / "a.h5ad"), "/cells/a.h5ad")
    assert_rich("memory://cells/a.h5ad")


@pytest.mark.parametrize("containers", [CONTAINERS, *([container] * 3 for container in CONTAINERS)])
def test_files_are_joined_by_cells_and_matched_by_genes(tmp_path, containers):
    rng = np.random.default_rng(0)
    for at, container in enumerate(containers):
        cells = annotated(np.hstack([X, X[:, :at]])[20 * at : 20 * at + 20], container, 20 * at)
        cells.obs["depth"], cells.obs[f"only_{at}"] = at, 0
        order = rng.permutation(40 + at) if at else slice(None)
        cells[:, order].copy().write_h5ad(tmp_path / f"donor{at}.h5ad")
    with pytest.warns(UserWarning, match="Only the 40 genes"):
        x = open_data(tmp_path / "donor*.h5ad")
    assert_array_equal(x, X)
    assert set(x.coords) == {"obs", "var", "file", "depth"}
    assert list(x.file.values[19:21]) == ["donor0", "donor1"]
    model = PPCA(3, preprocess=RECIPE).fit(x)
    assert_allclose(model.explained_variance_, VALUES, 1e-6)
    assert_allclose(abs(model.project(x)), SCORES, atol=1e-4)


@pytest.mark.parametrize(
    ("names", "message"),
    [([f"ENSG{j}" for j in range(40)], "No gene is in all"), (["gene0"] * 40, "'gene0' twice")],
)
def test_files_whose_genes_cannot_be_matched(tmp_path, names, message):
    (cells := annotated(X)).write_h5ad(tmp_path / "a.h5ad")
    cells.var_names = names
    cells.write_h5ad(tmp_path / "b.h5ad")
    with pytest.raises(ValueError, match=message):
        open_data([tmp_path / "a.h5ad", tmp_path / "b.h5ad"])


def cell_ranger(path, x, version):
    genes, matrix = np.array([f"gene{j}" for j in range(40)], "S"), sparse.csc_array(x.T)
    labels = {"gene_names": genes, "genes": b"ENSG" + genes}
    if version == 3:
        kinds = np.array(["Gene Expression"] * 37 + ["Antibody Capture"] * 3, "S")
        labels = {"name": genes, "id": b"ENSG" + genes, "feature_type": kinds}
        labels = {f"features/{key}": values for key, values in labels.items()}
    stored = {"data": matrix.data.astype("i4"), "indices": matrix.indices.astype("i8")}
    stored |= {"indptr": matrix.indptr, "shape": matrix.shape, **labels}
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix" if version == 3 else "GRCh38")
        group["barcodes"] = np.array([f"AC{i}-1" for i in range(len(x))], "S")
        for key, values in stored.items():
            group.create_dataset(key, data=values, compression="gzip", shuffle=True)


@pytest.mark.parametrize(("version", "genes"), [(2, 40), (3, 37)])
def test_cell_ranger(tmp_path, version, genes):
    cell_ranger(tmp_path / "a.h5", X[:25], version)
    cell_ranger(tmp_path / "b.h5", X[25:], version)
    x = open_data(tmp_path / "a.h5")
    assert_array_equal(x.values, X[:25, :genes], strict=True)
    assert x.sel(obs="AC3-1", var="gene7").gene_ids == "ENSGgene7"
    model = PPCA(3, preprocess=[LogNormalize(1e4)]).fit(open_data(tmp_path / "*.h5"))
    expected = principal(log_normalized(X[:, :genes].astype(float), 1e4), 3)[0]
    assert_allclose(model.explained_variance_, expected, 1e-6)


def test_an_h5_file_is_known_by_what_it_holds(tmp_path):
    annotated(X).write_h5ad(tmp_path / "cells.h5")
    assert open_data(tmp_path / "cells.h5").dims == ("obs", "var")
    with h5py.File(tmp_path / "field.h5", "w") as file:
        file["Grid/rain"], file.attrs["step"] = X, np.bytes_("0.1°".encode("latin-1"))
    assert_array_equal(open_data(tmp_path / "field.h5"), X)


def test_damaged_files(tmp_path):
    annotated(X).write_h5ad(path := tmp_path / "a.h5ad", compression="gzip")
    whole, x = path.read_bytes(), open_data(path)
    with h5py.File(path) as file:
        at = file["X/data"].id.get_chunk_info(0).byte_offset + 20
    path.write_bytes(whole[:at] + bytes(40) + whole[at + 40 :])
    with pytest.raises(OSError, match=r"Cannot read .*a\.h5ad"):
        x.compute()
    annotated(X[:50]).write_h5ad(path)
    with pytest.raises(OSError, match="changed since it was opened"):
        x.compute()
    path.write_bytes(whole[:-100])
    with pytest.raises(OSError, match="Check that the file is whole"):
        open_data(path)


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    annotated(X).write_h5ad("raw.h5ad")
    steps = "--log-normalize 1e4 --highly-variable 15 --clip 3"
    assert main(f"fit raw.h5ad -k 3 {steps} -o model.zarr".split()) == 0
    assert main(["transform", "model.zarr", "raw.h5ad", "-o", "scores.csv"]) == 0
    found = pd.read_csv("scores.csv")[["PC1", "PC2", "PC3"]].abs()
    assert_allclose(found / found.std(ddof=0), SCORES / SCORES.std(axis=0), atol=1e-4)


@pytest.mark.parametrize("variable", ["X", "counts", "raw/X"])
def test_annotate(tmp_path, variable):
    cells = annotated(X)
    cells.layers["counts"], cells.raw = cells.X, cells
    model = PPCA(3, preprocess=RECIPE).fit(open_data(cells, variable))
    order = np.arange(40)[::-1][: 25 if variable == "raw/X" else None]
    cells = cells[:, order].copy()
    cells.X = cells.X if variable == "X" else -cells.X
    annotate(model, cells)
    assert_allclose(model.project(cells), cells.obsm["X_pca"], atol=1e-5)
    cells.write_h5ad(tmp_path / "a.h5ad")
    cells = anndata.read_h5ad(tmp_path / "a.h5ad")

    analysed = standardized(LOGGED[:, GENES], 3)
    scores, axes = cells.obsm["X_pca"], np.zeros((40, 3))
    axes[GENES] = (analysed - analysed.mean(axis=0)).T @ scores / (60 * VALUES)
    assert_allclose(abs(scores), SCORES, atol=1e-4)
    assert_allclose(cells.varm["PCs"], axes[order], atol=1e-5)
    assert_allclose(cells.uns["pca"]["variance"], scores.var(axis=0, ddof=1), 1e-5)
    assert_allclose(cells.uns["pca"]["variance_ratio"], VALUES / analysed.var(axis=0).sum(), 1e-5)
