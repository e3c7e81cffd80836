"""A weight of 2 counts a sample twice."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import PPCA, FactorAnalysis
from tests.solvers.helpers import field, with_gaps

SOLVERS = ["covariance", "gram", "krylov", "em"]
INPUTS = {
    "rows": lambda x: da.from_array(x, (10, -1)),
    "columns": lambda x: da.from_array(x, (-1, 10)),
    "csr": sparse.csr_array,
    "csc": sparse.csc_array,
}


def counts(n):
    weights = np.random.default_rng(0).integers(0, 4, n)
    weights[: n // 5] = 0  # The whole of the first strip.
    return weights


def weighted_spectrum(x, weights, q, scale=False):
    covariance = np.cov(x.astype(np.float64).T, aweights=weights, bias=True)
    if scale:
        covariance /= np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    values, axes = np.linalg.eigh(covariance)
    return values[::-1][:q], axes.T[::-1][:q], values[:-q].mean()


@pytest.mark.parametrize("shape", [(150, 40), (50, 120)])
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_weights_are_repeated_rows(solver, kind, shape, small_strips):
    x, weights = np.maximum(field(*shape, offset=0), 0), counts(shape[0])
    x[:, 0] += 1e4
    x[-3], x[:, 5] = np.nan, np.nan
    scale = "std" if kind in ("rows", "csc") else None
    model = PPCA(3, solver=solver, scale=scale, tol=1e-9)
    model.fit(INPUTS[kind](x), sample_weight=weights)
    expected = PPCA(3, solver="covariance", scale=scale).fit(x.repeat(weights, axis=0))
    for name in ("mean_", "loadings_", "noise_variance_", "log_likelihood_"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-7, atol=1e-8)
    assert_allclose(model.eigenvalue_errors(), expected.eigenvalue_errors())
    assert model.n_samples_ == np.count_nonzero(np.delete(weights, -3))


@pytest.mark.parametrize("total", [1, 1e-12, 1e14])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["rows", "columns"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_size_of_the_weights_does_not_matter(solver, kind, dtype, total, small_strips):
    x = field(140, 60, offset=1e3).astype(dtype)
    weights = np.random.default_rng(0).lognormal(size=140)
    weights *= total / weights.sum()
    model = PPCA(3, solver=solver, scale="std", tol=1e-6)
    model.fit(INPUTS[kind](np.c_[x, np.full(140, 0.1, dtype)]), sample_weight=weights)
    values, axes, noise = weighted_spectrum(x, weights, 3, scale=True)
    assert_allclose(model.explained_variance_, values, rtol=1e-5)
    assert_allclose(model.noise_variance_, noise, rtol=1e-5)
    assert_allclose(abs(model.components_[:, :-1] @ axes.T), np.eye(3), atol=1e-4)
    densities = model.score_samples(np.c_[x, np.zeros(140)])
    assert model.log_likelihood_ == pytest.approx(weights @ densities, rel=1e-5, abs=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("case", ["forgetting", "one heavy row"])
def test_very_uneven_weights(case, solver, dtype, small_strips):
    x = field(400, 30).astype(dtype)
    weights = 0.8 ** np.arange(400)[::-1] if case == "forgetting" else np.r_[np.ones(399), 1e9]
    model = PPCA(3, solver=solver).fit(x, sample_weight=weights)
    assert_allclose(model.explained_variance_, weighted_spectrum(x, weights, 3)[0], rtol=1e-5)


@pytest.mark.parametrize(("side", "kind"), [(0, "rows"), (1, "columns"), (0, "csr"), (1, "csc")])
@pytest.mark.parametrize(("gaps", "prior"), [(0.01, "auto"), (0.3, "auto"), (0.3, None), (0, None)])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_em_counts_repeated_rows(estimator, gaps, prior, side, kind, force_side):
    force_side(side)
    x, weights = with_gaps(field(90, 20, rank=2), gaps), counts(90)
    x[-3] = np.nan
    model, expected = (estimator(2, solver="em", prior=prior, tol=1e-7) for _ in range(2))
    model.fit(INPUTS[kind](x), sample_weight=weights)
    expected.fit(x.repeat(weights, axis=0))
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-8)
    assert_allclose(model.loadings_, expected.loadings_, atol=1e-5)
    assert_allclose(model.impute(x), expected.impute(x), rtol=1e-5)
    # Each calibrates its standard deviations on a hold-out of its own, so compare them before that.
    mine, theirs = model._gap_model, expected._gap_model
    assert_allclose(mine.noise, theirs.noise, rtol=1e-5)
    if prior and theirs.uncertainty:
        assert_allclose(mine.uncertainty.mean_variance(), theirs.uncertainty.mean_variance(), 1e-5)


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_normalised_weights_are_not_one_sample(estimator, gaps):
    x = with_gaps(field(60, 12, rank=2), gaps)
    if gaps:
        x[1:, 0], x[0, 0] = np.nan, 50
    plain = estimator(2, scale="std").fit(x)
    model = estimator(2, scale="std").fit(x, sample_weight=np.full(60, 1 / 60))
    assert_allclose(model.explained_variance_, plain.explained_variance_)
    assert_allclose(model.impute(x, True), plain.impute(x, True))
    assert_allclose(model.eigenvalue_errors(), plain.eigenvalue_errors())
    assert_allclose(60 * np.array(model.report_.objective), plain.report_.objective)


def test_a_feature_that_only_forgotten_samples_have():
    x = field(600, 40, rank=2)
    x[20:, 0] = np.nan
    model = PPCA(2).fit(x, sample_weight=0.9 ** np.arange(600)[::-1])
    assert np.isfinite(model.impute(x, True)).all()
    assert x[:20, 0].min() < model.mean_[0] < x[:20, 0].max()


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_rank_is_limited_by_the_rows_that_count(solver):
    x, weights = field(20, 30), np.r_[np.full(5, 100), np.zeros(15)]
    with pytest.raises(ValueError, match="too many for n_samples=5"):
        PPCA(5, solver=solver).fit(x, sample_weight=weights)
    model = PPCA(solver=solver).fit(x, sample_weight=weights)
    expected = PPCA().fit(x[:5].repeat(100, axis=0))
    assert_allclose(model.explained_variance_, expected.explained_variance_, atol=1e-9)
    assert_allclose(model.components_ @ model.components_.T, np.eye(10), atol=1e-9)


def test_samples_can_be_added_to_a_weighted_fit():
    x, weights = field(80, 10), np.r_[np.linspace(0.1, 3, 50), np.ones(30)]
    model = PPCA(2, solver="covariance").fit(x[:50], sample_weight=weights[:50]).partial_fit(x[50:])
    assert_allclose(model.explained_variance_, weighted_spectrum(x, weights, 2)[0])


@pytest.mark.parametrize("q", [0.8, "mle"])
def test_the_number_of_components_is_that_of_repeated_rows(q):
    x, weights = field(150, 20, strength=1.5), counts(150)
    expected = PPCA(q).fit(x.repeat(weights, axis=0)).n_components_
    assert PPCA(q).fit(x, sample_weight=weights).n_components_ == expected
