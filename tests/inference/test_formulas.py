"""Inference under weights, scale, rotation, the prior and degenerate data."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from ppca_dask import PPCA, FactorAnalysis
from ppca_dask.filling.validation import Checks
from tests.inference.dense import Dense, counting, draw

both = pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])


def results(model, x):
    named = dict(zip(("transform", "covariance"), model.posterior(x), strict=True))
    named["filled"], named["std"] = model.impute(x, return_std=True)
    named["project"], named["reconstruct"] = model.project(x), model.reconstruct(x)
    return {**named, "density": model.score_samples(x)}


@both
@pytest.mark.parametrize("rotation", [None, "varimax"])
def test_weighted_model_of_complete_data_on_gappy_data(estimator, rotation):
    x, new, weights = draw(), draw(holes="gappy"), np.linspace(0.5, 3, 12)
    new[1, 2:] = np.nan  # Fewer entries than components.
    new[1, :2] = x[1, :2]
    model = estimator(3, weights=weights, scale="std", rotation=rotation).fit(x)
    answers = Dense.of(model, weights / x.std(0)).answers(new)
    for name, result in results(model, new).items():
        assert_allclose(result[2:], answers[name][2:], 1e-8, 1e-8, err_msg=name)
        assert_allclose(result[:2], answers[name][:2], 1e-4, 1e-4, err_msg=name)
    assert model.score_samples(x).sum() == pytest.approx(model.log_likelihood_)


def with_rare_features():
    x = draw(n=200, d=30, holes="gappy")
    x[8:, 7] = x[:190, 20] = np.nan
    return x


@both
@pytest.mark.parametrize("lazy", [False, True])
def test_deviation_includes_what_is_not_known_of_the_model(estimator, lazy):
    x = with_rare_features()
    data = da.from_array(x, (90, 11)) if lazy else x
    plain, rotated = (estimator(3, rotation=name).fit(x) for name in (None, "varimax"))
    for model in (plain, rotated):
        gaps, model._checks = model._gap_model, Checks()  # Without the calibration.
        doubt, q = gaps.uncertainty, gaps.q
        noise = np.where(np.isnan(gaps.mean), np.nan, gaps.noise)
        answers = Dense(gaps.mean, gaps.loadings, noise, gaps.loadings, np.ones(30)).answers(x)
        assert {7, 20} <= set(doubt.features)
        spread, centre = doubt.shared[:, None, None] * np.eye(q), np.zeros((30, q))
        rows, columns = np.tril_indices(q)
        for at, feature in enumerate(doubt.features):
            own = np.zeros((q, q))
            own[rows, columns] = own[columns, rows] = doubt.covariance[:, at]
            spread[feature], centre[feature] = spread[feature] + own, doubt.centre[:, at]
        mean, covariance = answers["transform"], answers["covariance"]
        mean[0], covariance[0] = 0, np.eye(q)
        away = mean[:, None] - centre
        extra = doubt.variance + np.einsum("jab,iab->ij", spread, covariance)
        extra += np.einsum("ija,jab,ijb->ij", away, spread, away)
        expected = np.sqrt(answers["std"] ** 2 + extra * np.isnan(x))
        assert_allclose(model.impute(data, return_std=True)[1], expected, 1e-9)
        assert np.nanmax(expected / np.where(np.isnan(x), answers["std"], np.nan)) > 1.1
    assert_allclose(rotated.impute(x, True), plain.impute(x, True), 1e-9, 1e-9)


def test_large_single_precision_tiles_far_from_zero():
    x = (draw(n=3000, d=100, holes="gappy") + 1e4).astype("f4")
    model = PPCA(3, prior=None).fit(x)
    answers = Dense.of(model).answers(x[:20])
    for name, result in results(model, x).items():
        assert_allclose(result[:20], answers[name], 1e-6, 1e-4, err_msg=name)
    filled = model.impute(x)
    assert filled.dtype == x.dtype
    assert_array_equal(filled[~np.isnan(x)].view("u4"), x[~np.isnan(x)].view("u4"))


def test_as_many_components_as_features_is_the_sample_gaussian():
    x = draw(d=5)
    model = PPCA(5).fit(x)
    gaussian = multivariate_normal(x.mean(0), np.cov(x.T, bias=True))
    assert_allclose(model.score_samples(x), gaussian.logpdf(x), 1e-9)
    assert_allclose(model.reconstruct(x), x, 1e-9)


def test_exact_low_rank_is_recovered_through_gaps():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 2)) @ rng.normal(size=(2, 9))
    gappy = np.where(rng.random(x.shape) < 0.15, np.nan, x)
    filled, std = PPCA(2).fit(x).impute(gappy, return_std=True)
    assert_allclose(filled, x, atol=1e-8)
    assert std.max() < 1e-5


@both
def test_features_that_are_left_out_stay_finite(estimator):
    x, weights = draw(), np.ones(12)
    x[:, 0], weights[1] = 7, 0
    model = estimator(2, scale="std", weights=weights).fit(x)
    kept = estimator(2, scale="std").fit(x[:, 2:])
    x[3, :2] = np.nan
    found = results(model, x)
    assert all(np.isfinite(result).all() for result in found.values())
    assert found["filled"][3, 0] == 7
    assert_allclose(found["density"], kept.score_samples(x[:, 2:]), atol=1e-4)


@both
@pytest.mark.parametrize("chunks", [None, 7000, (7000, 5), "auto"])
def test_draws_have_the_models_distribution(estimator, chunks):
    model = estimator(2, weights=np.linspace(1, 2, 12), rotation="varimax").fit(draw())
    dense = Dense.of(model, model.weights)
    with counting() as calls:
        draws = model.sample(40_000, random_state=1, chunks=chunks)
    assert (isinstance(draws, da.Array), calls) == (chunks is not None, [])
    root = np.linalg.cholesky(dense.loadings.T @ dense.loadings + np.diag(dense.noise))
    white = np.linalg.solve(root, (np.asarray(draws) - dense.mean).T)
    assert_allclose(white @ white.T / 40_000, np.eye(12), atol=0.03)
    assert len(np.unique(white[-1])) == 40_000
    assert_array_equal(draws, model.sample(40_000, random_state=1, chunks=chunks))
