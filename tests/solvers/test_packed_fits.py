"""Fits of packed calls, against the same values as a float64 array."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from ppca_dask import PPCA, FactorAnalysis, open_data
from ppca_dask.preprocessing import KeepFeatures, Standardize
from ppca_dask.solvers.spectral import refill
from tests.memory import peak_growth
from tests.sources.filesets import dosages, write_bed


def in_memory(data):
    return data.copy(data=data.values.astype(np.float64))


@pytest.mark.parametrize(
    ("missing", "options"),
    [
        (0, {"solver": "covariance"}),
        (0, {"solver": "gram"}),
        (0, {"solver": "krylov"}),
        (0.005, {}),
        (0.005, {"prior": None}),
        (0.005, {"preprocess": [KeepFeatures(min_maf=0.2, max_missing=0.02)]}),
        (0, {"preprocess": [Standardize(clip=2)], "scale": None}),
        (0.3, {"tol": 1e-3}),
    ],
)
def test_a_selection_fits_and_projects_as_its_values_do(tmp_path, missing, options):
    data = open_data(write_bed(tmp_path / "a", dosages(101, 400, missing)))
    data = data.isel(samples=np.arange(101) % 7 > 0).isel(variants=np.arange(400) % 5 > 0)
    found, expected = (
        PPCA(2, **{"scale": "binomial", **options}).fit(x) for x in (data, in_memory(data))
    )
    assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-3)
    assert_allclose(found.components_, expected.components_, atol=2e-3)
    for method in ("project", "transform", "score_samples", "reconstruct"):
        packed, dense = (getattr(found, method)(x) for x in (data, in_memory(data)))
        assert_allclose(packed, dense, atol=1e-4, rtol=1e-5)


def test_weights_and_factors(tmp_path):
    data = open_data(write_bed(tmp_path / "a", dosages(90, 40, 0.02)))
    found, expected = (
        FactorAnalysis(2, prior=None).fit(x, sample_weight=np.arange(90) % 3)
        for x in (data, in_memory(data))
    )
    assert_allclose(found.noise_variance_, expected.noise_variance_, rtol=1e-2)


def test_calls_that_are_too_many_as_numbers_stay_in_the_cache(tmp_path):
    x = np.tile(dosages(2000, 500, 0), 12)
    model = PPCA(2, solver="em", memory_limit="30MB").fit(open_data(write_bed(tmp_path / "a", x)))
    assert model.report_.passes == 1
    expected = 12 * np.linalg.eigvalsh(np.cov(x[:, :500].T, bias=True))[:-3:-1]
    assert_allclose(model.explained_variance_, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "case", ["scattered", "poor samples", "poor variants", "weights", "dense", "many", "uneven"]
)
@pytest.mark.parametrize("solver", ["krylov", "gram"])
def test_the_last_pass_finds_the_maximum_and_its_likelihood(tmp_path, monkeypatch, case, solver):
    monkeypatch.setattr(refill, "_LARGE", 0)
    x, rng = dosages(300, 3000, 0.005, groups=4), np.random.default_rng(1)
    x[:, -40:] = 0 * x[:, -40:] + np.arange(40) % 3  # Constants, and singletons.
    x[7], x[np.arange(10, 20), np.arange(-30, 0, 3) + 2] = np.nan, 1
    if case == "poor samples":
        x[:6][rng.random((6, 3000)) < 0.2] = np.nan
    if case == "poor variants":
        x[:200:4, :60] = np.nan  # Most of one population.
    if case == "many":
        x[rng.random(x.shape) < 0.05] = np.nan
    if case == "uneven":
        x[rng.random(x.shape) < 0.04 * np.outer(*map(rng.standard_exponential, x.shape))] = np.nan
    weights = rng.integers(4, size=300) if case == "weights" else np.ones(300)
    data = open_data(write_bed(tmp_path / "a", x))
    if case == "dense":
        data = data.copy(data=x).chunk(variants=500)
    results, real = [], refill.refill
    monkeypatch.setattr(refill, "refill", lambda *a: results.append(real(*a)) or results[-1])
    monkeypatch.setattr("ppca_dask.solvers.planning.planner._EXACTNESS", 100 * (solver == "gram"))
    given = weights if case == "weights" else None
    found = PPCA(3, scale="binomial", memory_limit="40MB").fit(data, sample_weight=given)
    assert results[0] is not None
    assert found.report_.solver == solver

    best = PPCA(3, scale="binomial", prior=None, tol=1e-6).fit(in_memory(data), None, given)
    assert_allclose(found.explained_variance_, best.explained_variance_, rtol=1e-3)
    assert_allclose(found.noise_variance_, best.noise_variance_, rtol=1e-3)
    assert abs(xr.dot(found.components_, best.components_, dim="variants")).min() > 0.999
    likelihood = np.nansum(weights * found.score_samples(in_memory(data)).values)
    assert_allclose(found.report_.objective[-1], likelihood, rtol=1e-6)


@pytest.mark.parametrize(
    "case", ["a population lacks variants", "samples lack nearly all", "rare alleles seldom called"]
)
def test_gaps_that_leave_something_unknown_do_not_distort_the_fit(tmp_path, monkeypatch, case):
    monkeypatch.setattr(refill, "_LARGE", 0)
    monkeypatch.setattr("ppca_dask.solvers.planning.planner._EXACTNESS", 0)
    whole, rng = dosages(400, 3000, 0, groups=4).astype(float), np.random.default_rng(1)
    x = np.where(rng.random(whole.shape) < 0.02, np.nan, whole)
    if case == "samples lack nearly all":
        x[:40][rng.random((40, 3000)) < 0.995] = np.nan
    elif case == "a population lacks variants":
        x[::4, ::25] = np.nan
    else:
        whole[:, :60] = x[:, :60] = np.arange(400)[:, None] == np.arange(60)
        x[:, :60][(rng.random((400, 60)) > np.geomspace(0.003, 0.5, 60)) & (x[:, :60] == 0)] = (
            np.nan
        )
    model = PPCA(3, scale="binomial").fit(open_data(write_bed(tmp_path / "a", x)))
    p = whole.mean(axis=0) / 2
    scaled = (whole - 2 * p)[:, p > 0] / np.sqrt(2 * p * (1 - p))[p > 0]
    expected = np.linalg.eigvalsh(scaled @ scaled.T)[:-4:-1] / 400
    assert_allclose(model.explained_variance_, expected, rtol=0.04)


@pytest.mark.parametrize("missing", [0.008, 0.025, 0.05])
def test_many_people_keep_to_the_limit(tmp_path, missing):
    write_bed(tmp_path / "a", dosages(12_000, 1200, missing, groups=6))
    data = open_data(tmp_path / "a.bed")
    model = PPCA(5, scale="binomial", memory_limit="40MB")
    assert peak_growth(lambda: model.fit(data).project(data).load())[0] < 40e6


def test_a_fill_keeps_to_a_limit_that_cuts_the_files_chunks(tmp_path):
    data = open_data(write_bed(tmp_path / "a", np.tile(dosages(2001, 500, 0.002), 16)))
    filled = PPCA(2, memory_limit="30MB").fit(data).impute(data)
    assert all(len(set(sizes[:-1])) <= 1 for sizes in filled.chunks)
    assert peak_growth(lambda: filled.sum().load())[0] < 30e6
