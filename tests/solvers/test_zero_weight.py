"""A feature of zero weight has no say in the fit, but the model still describes it."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from eofs.standard import Eof
from numpy.testing import assert_allclose

from ppca_dask import PPCA, FactorAnalysis, load
from tests.solvers.helpers import field, stored, with_gaps

SOLVERS = ["covariance", "gram", "krylov", "em"]


def weighted(x):
    """The last feature is in other units, and the last three have no weight."""
    x[:, -1] *= 1e-4
    return x, np.r_[np.linspace(0.5, 1, x.shape[1] - 3), 0, 0, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(300, 90), (90, 300)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_maps_are_those_of_the_scores(solver, shape, dtype, small_strips):
    x, weights = weighted(field(*shape).astype(dtype))
    array = stored(x, (30, 30))
    model = PPCA(3, solver=solver, weights=weights, tol=1e-6).fit(array)
    assert set(array.store.reads.values()) == {1}
    centred = x - x.mean(axis=0, dtype=np.float64)
    left, _, axes = np.linalg.svd(centred * weights, full_matrices=False)
    scores = left[:, :3] * np.sign(np.sum(axes[:3] * model.components_, axis=1))
    correlations = scores.T @ centred / np.linalg.norm(centred, axis=0)
    assert_allclose(model.correlation_maps(), correlations, atol=1e-5)
    assert_allclose(model.regression_maps() / centred.std(axis=0), correlations, atol=1e-5)


@pytest.mark.parametrize("rotation", [None, "varimax"])
def test_results_are_the_limit_of_a_small_weight(rotation, tmp_path):
    x, weights = weighted(field(200, 30))
    PPCA(3, weights=weights, rotation=rotation).fit(x).save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    centred = x - x.mean(axis=0)
    scores = centred * weights @ model.components_.T
    # W = U (Λ − σ² I)^½, where U λ is each feature's covariance with the scores.
    values = model.explained_variance_[:, None]
    loadings = scores.T @ centred / 200 / values * np.sqrt(values - model.noise_variance_)
    turn = model.to_dataset()["rotation"].values
    assert_allclose(model.loadings_, turn @ loadings)
    assert_allclose(model.regression_maps(), turn @ (scores.T @ centred / 200 / np.sqrt(values)))
    hidden = x.copy()
    hidden[:, -3:] = np.nan
    filled, std = (result[:, -3:] for result in model.impute(hidden, return_std=True))
    assert_allclose(filled, model.inverse_transform(model.transform(x))[:, -3:])
    assert_allclose((filled - x[:, -3:]).std(axis=0), std[0], rtol=0.05)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("gaps", "prior"), [(0, None), (0.2, None), (0.2, "auto")])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_em_describes_it_as_it_would_a_twin(estimator, gaps, prior, side, force_side):
    force_side(side)
    x = with_gaps(field(300, 60, rank=2), gaps)
    x[:, -1] = 1e3 * x[:, 0]
    x[:, 1] = 7.1
    weights = np.r_[np.ones(59), 0]
    model = estimator(2, solver="em", weights=weights, prior=prior, tol=1e-5)
    model.fit(da.from_array(x, (50, 20)))
    alone = estimator(2, solver="em", prior=prior, tol=1e-5).fit(x[:, :-1])
    assert_allclose(model.loadings_[:, :-1], alone.loadings_, atol=1e-3)
    assert_allclose(model.loadings_[:, -1] / 1e3, model.loadings_[:, 0], atol=0.02)
    assert_allclose(model.mean_[-1] / 1e3, model.mean_[0], atol=0.01)
    correlations = model.correlation_maps()
    assert_allclose(correlations[:, -1], correlations[:, 0], atol=0.03)
    assert np.isnan(correlations[:, 1]).all()
    filled, spread = model.impute(x), np.sqrt(model._gap_model.noise)
    assert_allclose(filled[:, -1] / 1e3, filled[:, 0], atol=0.05)
    assert_allclose(spread[-1] / 1e3, spread[0], rtol=0.1)


def test_a_component_that_ties_with_the_noise():
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], float)
    model = PPCA(1, weights=[1, 1, 0]).fit(np.c_[signs, signs.sum(axis=1)])
    regressions = model.regression_maps()[0]
    assert regressions[2] == pytest.approx(regressions[:2].sum())


@pytest.mark.parametrize("scale", [None, "std"])
def test_a_constant_feature_has_no_correlation(scale):
    x = field(50, 8)
    x[:, 2] = 0.1
    model = PPCA(2, scale=scale).fit(x)
    assert np.isnan(model.correlation_maps()).any(axis=0).tolist() == [i == 2 for i in range(8)]
    assert_allclose(model.regression_maps()[:, 2], 0, atol=1e-12)


def test_an_effective_size_for_each_component():
    model = PPCA(3).fit(field(50, 8))
    expected = model.explained_variance_ * np.sqrt(2 / np.array([10, 20, 40]))
    assert_allclose(model.eigenvalue_errors([10, 20, 40]), expected)
    for sizes in ([10, 20], [10, 0, 5], np.nan, "10"):
        with pytest.raises(ValueError, match="one for each of the 3 components"):
            model.eigenvalue_errors(sizes)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_poles_agree_with_eofs(solver):
    lat = np.linspace(-90, 90, 7)
    x = field(40, 7 * 6).reshape(40, 7, 6)
    sst = xr.DataArray(x, {"lat": ("lat", lat, {"units": "degrees_north"})}, ("time", "lat", "lon"))
    model = PPCA(3, weights="coslat", solver=solver, tol=1e-8).fit(sst)
    peer = Eof(x, weights=np.sqrt(np.cos(np.radians(lat)))[:, None])
    expected = peer.eofsAsCorrelation(neofs=3)
    signs = np.sign((expected * model.correlation_maps().values).sum(axis=(1, 2), keepdims=True))
    assert_allclose(model.correlation_maps(), signs * expected, atol=1e-6)


@pytest.mark.parametrize("weight", [1e-5, 1e-9, 1e-15])
@pytest.mark.parametrize("d", [60, 800])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_tiny_weight_is_like_none(solver, d, weight):
    x = field(200, d)
    tiny, none = (
        PPCA(3, solver=solver, weights=np.r_[np.ones(30), w, np.ones(d - 31)], tol=1e-6).fit(x)
        for w in (weight, 0)
    )
    assert_allclose(tiny.correlation_maps(), none.correlation_maps(), atol=1e-5)
