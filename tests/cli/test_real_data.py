import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from ppca_dask import load

COMMAND = Path(sysconfig.get_path("scripts"), "ppca-dask")


def test_pacific_from_chunked_zarr_to_scores_by_the_installed_command(
    data_dir, reference, tmp_path
):
    expected = reference["closed_form"]["cases"]["pacific_sst.nc"]
    source = xr.load_dataset(data_dir / "pacific_sst.nc")
    source.drop_encoding().chunk(time=12, latitude=9).to_zarr(tmp_path / "sst.zarr")
    for words in ("fit sst.zarr -k 5 --output m.zarr", "transform m.zarr sst.zarr --output s.zarr"):
        done = subprocess.run(
            [COMMAND, *words.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")

    model = load(tmp_path / "m.zarr")
    assert (model.n_samples_, model.n_features_fitted_, model.report_.passes) == (50, 450, 1)
    for name in (
        "explained_variance",
        "explained_variance_ratio",
        "noise_variance",
        "log_likelihood",
    ):
        assert_allclose(getattr(model, f"{name}_"), expected[name], rtol=1e-7)
    assert (model.components_.isnull() == source["sst"].isnull().all("time")).all()

    scores = xr.open_zarr(tmp_path / "s.zarr")["scores"]
    assert scores.dims == ("time", "component")
    assert scores.indexes["time"].equals(source.indexes["time"])
    # Posterior means are uncorrelated, with variance 1 - σ²/λ.
    shrinkage = 1 - expected["noise_variance"] / np.array(expected["explained_variance"])
    assert_allclose(np.cov(scores.values.T, bias=True), np.diag(shrinkage), atol=1e-7)


def test_hapmap_to_plink_files(run, data_dir):
    store = data_dir / "hapmap3.vcz"
    run("fit", store, "-k 2 --scale binomial --slice variants=:4000 -o m.zarr")
    run("transform m.zarr", store, "-o pcs.eigenvec")
    vectors = pd.read_table("pcs.eigenvec", index_col="#IID")
    populations = pd.read_table(data_dir / "hapmap3_populations.tsv", index_col=0)["population"]
    assert_allclose(np.linalg.norm(vectors, axis=0), 1, atol=0.01)
    within = vectors - vectors.groupby(populations).transform("mean")
    assert (within.var() < 0.1 * vectors.var()).all()
    assert np.loadtxt("pcs.eigenval").shape == (2,)


def test_single_cells_to_a_table_with_their_labels(run, data_dir, reference):
    run("fit", data_dir / "pbmc_csr.zarr", "-k 5 -o m.zarr")
    run("transform m.zarr", data_dir / "pbmc_csr.zarr", "-o cells.csv --classical")
    table = pd.read_csv("cells.csv", index_col="obs")
    assert table.pop("bulk_labels")["AAAGCCTGGCTAAC-1"] == "CD14+ Monocyte"
    expected = reference["closed_form"]["cases"]["pbmc_csr.zarr"]["explained_variance"]
    assert list(table.var(ddof=0)) == pytest.approx(expected, rel=1e-4)
