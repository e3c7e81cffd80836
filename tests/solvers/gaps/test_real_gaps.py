"""Real data whose gaps lead maximum likelihood astray."""

import numpy as np
import pytest
import xarray as xr
from sklearn.datasets import load_breast_cancer

from ppca_dask import PPCA, FactorAnalysis, open_data
from ppca_dask.preprocessing import Log
from tests.solvers.helpers import covariance_of, observed_log_likelihood, with_gaps


@pytest.fixture(scope="module")
def chlorophyll(data_dir):
    x = open_data(data_dir / "chlorophyll.nc").values.astype(float)
    x = x.reshape(len(x), -1)
    return x[:, ~np.isnan(x).all(axis=0)]


@pytest.mark.parametrize("q", [5, 10])
@pytest.mark.parametrize("log", [False, True])
def test_noisy_pixels_that_are_seldom_seen_do_not_run_away(chlorophyll, log, q):
    model = PPCA(q, preprocess=[Log()] if log else None).fit(chlorophyll)
    observed = np.nanvar(np.log(chlorophyll) if log else chlorophyll, axis=0).sum()
    assert 0.4 * observed < model.explained_variance_.sum() <= 1.2 * observed
    filled, most = model.impute(chlorophyll), np.nanmax(chlorophyll)
    assert filled.max() < 2 * most
    assert filled.min() > (np.nanmin(chlorophyll) / 2 if log else -most / 2)


def test_short_records_do_not_take_over_the_stations(data_dir):
    seen = xr.load_dataset(data_dir / "fill" / "stations.nc")["seen"].transpose("time", ...)
    anomalies = (seen.groupby("time.month") - seen.groupby("time.month").mean()).values
    anomalies = anomalies[:, ~np.isnan(anomalies).all(axis=0)]
    model = PPCA().fit(anomalies)
    assert np.sort(model.components_[:3] ** 2)[:, -5:].sum(axis=1).max() < 0.15
    assert abs(model.impute(anomalies)).max() <= 1.25 * np.nanmax(abs(anomalies))


@pytest.fixture(scope="module")
def hapmap(data_dir):
    return open_data(data_dir / "hapmap3.vcz").load()


def mean_filled_eigenvalues(dosages, q):
    p = np.nanmean(dosages, axis=0) / 2
    x = np.nan_to_num((dosages - 2 * p) / np.sqrt(2 * p * (1 - p)))
    return np.linalg.eigvalsh(x @ x.T)[::-1][:q] / len(x)


def test_hapmap_keeps_its_components_without_a_third_of_its_calls(hapmap):
    x = hapmap.copy(data=with_gaps(hapmap.values, 0.3))
    model = PPCA(6, scale="binomial").fit(x)
    expected = mean_filled_eigenvalues(hapmap.values.astype(float), 6)
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=0.15)
    eigenvectors = model.project(x) / np.sqrt(len(x) * model.explained_variance_)
    np.testing.assert_allclose(np.linalg.norm(eigenvectors, axis=0), 1, atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_few_genotypes_are_not_shrunk(hapmap, seed):
    rng = np.random.default_rng(seed)
    x = hapmap.values[rng.choice(len(hapmap), 90, replace=False)].astype(float)
    x = with_gaps(x[:, rng.choice(x.shape[1], 500, replace=False)], 0.1)
    x = x[:, np.nanstd(x, axis=0) > 0]
    # As PLINK has it: each pair's products, over the variants that both have.
    p, seen = np.nanmean(x, axis=0) / 2, 1.0 * ~np.isnan(x)
    z = np.nan_to_num((x - 2 * p) / np.sqrt(2 * p * (1 - p)))
    expected = np.linalg.eigvalsh(z @ z.T / (seen @ seen.T))[-1]
    found = PPCA(4, scale="binomial").fit(x).explained_variance_[0] * len(x) / x.shape[1]
    assert found == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize("where", [(0, 0), (0, 3), (0, 23), (461, 23), (212, 13)])
@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_one_gap_costs_breast_cancer_no_likelihood(estimator, prior, where):
    x = load_breast_cancer().data
    complete, unit = estimator(1).fit(x), x.std(axis=0) if estimator is FactorAnalysis else 1
    x[where] = np.nan
    model = estimator(1, prior=prior).fit(x)
    reachable, found = (
        observed_log_likelihood(x / unit, m.mean_ / unit, covariance_of(m) / np.outer(unit, unit))
        for m in (complete, model)
    )
    assert found > reachable - (1 if prior else 0.5)
