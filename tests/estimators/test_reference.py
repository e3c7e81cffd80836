"""Real data, against stored answers and against other programs."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from eofs.standard import Eof
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from sklearn.neighbors import NearestCentroid

from ppca_dask import PPCA, FactorAnalysis, open_data

BINOMIAL = {"scale": "binomial"}


def complete_variants(path):
    dosage = open_data(path)
    return dosage.isel(variants=dosage.notnull().all("samples").values)


def mean_filled(path):
    dosage = open_data(path)
    return dosage.fillna(dosage.mean("samples"))


CASES = {
    "pacific_sst.nc": (open_data, {}),
    'pacific_sst.nc, weights="coslat"': (open_data, {"weights": "coslat"}),
    "storm_temperature.nc": (open_data, {}),
    "storm_pressure.nc": (open_data, {}),
    'hapmap3.vcz, variants with no missing call, scale="binomial"': (complete_variants, BINOMIAL),
    'hapmap3.vcz, missing calls set to the mean, scale="binomial"': (mean_filled, BINOMIAL),
    "pbmc_csr.zarr": (open_data, {}),
    "tobamovirus.csv": (pd.read_csv, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_closed_form(data_dir, reference, name):
    cases = reference["closed_form"]["cases"]
    assert cases.keys() == CASES.keys()
    opener, options = CASES[name]
    model = PPCA(cases[name]["n_components"], **options).fit(opener(data_dir / name.split(",")[0]))
    for key, expected in cases[name].items():
        assert_allclose(getattr(model, f"{key}_"), expected, 1e-5, err_msg=key)


def test_varimax_loadings(data_dir, reference):
    case = reference["factor_analysis"]["cases"][0]
    x = pd.read_csv(data_dir / case["file"])
    model = FactorAnalysis(3, rotation="varimax", scale="std").fit(x)
    found, expected = model.loadings_ / x.std(ddof=0).values, np.array(case["varimax_loadings"])
    _, order = linear_sum_assignment(-abs(expected @ found.T))
    assert_allclose(aligned(found[order], expected), expected, atol=2e-3)
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=0.05)


def aligned(found, expected):
    """With the sign of each row chosen to agree."""
    found = np.asarray(found).reshape(len(found), -1)
    return found * np.sign(np.nansum(found * expected, axis=1, keepdims=True))


@pytest.fixture(scope="module")
def pacific(data_dir):
    sst = open_data(data_dir / "pacific_sst.nc").astype(float).load()
    return sst, PPCA(5, weights="coslat").fit(sst)


def test_beside_eofs(pacific):
    sst, model = pacific
    weights = np.sqrt(np.cos(np.deg2rad(sst["latitude"].values.astype(float))))[:, None]
    peer, bessel = Eof(sst.values, weights=weights), 50 / 49
    for ours, theirs in [
        (model.components_, peer.eofs(neofs=5)),
        (model.project(sst).T, peer.pcs(npcs=5).T),
        (model.correlation_maps(), peer.eofsAsCorrelation(neofs=5)),
        (model.regression_maps() * weights * bessel**0.5, peer.eofs(eofscaling=2, neofs=5)),
        (model.regression_maps() * bessel**0.5, peer.eofsAsCovariance(neofs=5)),
    ]:
        theirs = theirs.reshape(5, -1)
        assert_allclose(aligned(ours, theirs), theirs, atol=1e-9)
    assert_allclose(model.explained_variance_ * bessel, peer.eigenvalues(5), 1e-10)
    assert_allclose(model.eigenvalue_errors() * bessel, peer.northTest(5), 1e-10)
    anomalies = model.reconstruct(sst, [0, 2]) - model.mean_
    assert_allclose(anomalies, peer.reconstructedField([1, 3]), atol=1e-9)


def test_beside_xeofs(pacific):
    xeofs = pytest.importorskip("xeofs", reason="xeofs is not installed")
    sst, model = pacific
    peer = xeofs.single.EOF(n_modes=5, use_coslat=True, solver="full").fit(sst, dim="time")
    assert_allclose(model.explained_variance_ratio_, peer.explained_variance_ratio(), 1e-6)
    assert_allclose(model.explained_variance_ * 50 / 49, peer.explained_variance(), 1e-6)
    for ours, theirs in [
        (model.components_, peer.components()),
        (model.project(sst), peer.scores()),
    ]:
        theirs = theirs.transpose("mode", ...).values.reshape(5, -1)
        assert_allclose(aligned(ours.transpose("component", ...), theirs), theirs, atol=1e-5)


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_beside_plink(data_dir, tmp_path):
    dosage = complete_variants(data_dir / "hapmap3.vcz").load()
    n, d = dosage.shape
    codes = np.pad(np.array([3, 2, 0], "u1")[dosage.values.T.astype(int)], [(0, 0), (0, -n % 4)])
    packed = (codes.reshape(d, -1, 4) << np.array([0, 2, 4, 6], "u1")).sum(-1, dtype="u1")
    (tmp_path / "x.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    (tmp_path / "x.bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(d)))
    (tmp_path / "x.fam").write_text("".join(f"0 s{i} 0 0 0 -9\n" for i in range(n)))
    command = ["plink2", "--bfile", "x", "--pca", "5", "--threads", "1", "--memory", "1000"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    model = PPCA(5, **BINOMIAL).fit(dosage)
    assert_allclose(
        model.explained_variance_ * n / d, np.loadtxt(tmp_path / "plink2.eigenval"), 1e-5
    )
    theirs = pd.read_table(tmp_path / "plink2.eigenvec").iloc[:, -5:].values.T
    ours = model.project(dosage) / np.sqrt(n * model.explained_variance_)
    assert_allclose(aligned(ours.T, theirs), theirs, atol=1e-5)


def test_hapmap_separates_the_continents(data_dir):
    dosage = open_data(data_dir / "hapmap3.vcz")
    model = PPCA(**BINOMIAL).fit(dosage)
    assert (model.report_.solver, model.report_.converged) == ("krylov", True)
    scores = model.transform(dosage).to_pandas()
    population = pd.read_table(data_dir / "hapmap3_populations.tsv", index_col=0)["population"]
    groups = {"Africa": "YRI LWK MKK ASW", "Europe": "CEU TSI", "East Asia": "CHB CHD JPT"}
    continent = population.map({p: c for c, names in groups.items() for p in names.split()})
    continent = continent.reindex(scores.index).dropna()
    leading = scores.loc[continent.index, [0, 1]].values
    assert len(continent) > 700
    assert NearestCentroid().fit(leading, continent).score(leading, continent) > 0.99


def test_storm_variables_fitted_jointly(data_dir):
    storm = xr.merge([open_data(data_dir / f"storm_{n}.nc") for n in ("temperature", "pressure")])
    model = PPCA(5, scale="std", weights="coslat").fit(storm)
    filled = model.impute(storm).compute()
    # One step has pressure and no temperature: a gap, which the pressure helps to fill.
    assert (model.n_samples_, model.n_features_fitted_) == (64, 2 * 964)
    for name in storm:
        assert (filled[name].count(["lat", "lon"]) == 964).all()
