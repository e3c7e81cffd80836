"""The gap model, and the closed form of the covariance that it expects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import PPCA, FactorAnalysis
from ppca_dask.engine.stream import Stream
from ppca_dask.solvers.planning import planner
from tests.filling.made import covered, table
from tests.solvers import patterns
from tests.solvers.helpers import (
    covariance_of,
    field,
    observed_log_likelihood,
    stored,
    svd_fit,
    with_gaps,
)

# In these, the smallest component can join up with a twist around the ring of features.
TWISTED = [("runs", 100, seed) for seed in (8, 9, 20)]


@pytest.mark.parametrize("which", [*patterns.CASES[:12], *TWISTED], ids=str)
def test_patterned_gaps_do_not_trap_the_fit(which):
    case = patterns.case(*which)
    expected = svd_fit(case.complete, patterns.Q)[0]
    assert_allclose(PPCA(patterns.Q).fit(case.x).explained_variance_, expected, rtol=0.05)
    found = PPCA(patterns.Q, prior=None).fit(case.x).log_likelihood_
    assert found > patterns.likelihood_from_the_truth(case) - 5


def expected_covariance(x, model):
    """Of the complete data, by conditioning each sample on the gap model's dense covariance."""
    gap_model = model._fit.gap_model
    covariance = gap_model.loadings.T @ gap_model.loadings + np.diag(gap_model.noise)
    filled, spread = x.copy(), np.zeros_like(covariance)
    for row in filled:
        gap, seen = np.isnan(row), ~np.isnan(row)
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, gap)]).T
        row[gap] = gap_model.mean[gap] + gain @ (row - gap_model.mean)[seen]
        spread[np.ix_(gap, gap)] += covariance[np.ix_(gap, gap)] - gain @ covariance[seen][:, gap]
    spread += np.diag(np.isnan(x).sum(axis=0) * gap_model.uncertainty.mean_variance())
    return filled.mean(axis=0), np.cov(filled.T, ddof=0) + spread / len(x)


@pytest.mark.parametrize("gaps", [0.02, 0.3])
@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("side", [0, 1])
def test_the_model_is_the_closed_form_of_the_expected_covariance(side, compact, gaps, force_side):
    force_side(side)
    x = with_gaps(field(140, 28, rank=4, strength=1) * np.geomspace(0.5, 2, 28), gaps)
    x[:20, :9] = np.nan
    weights = np.linspace(1, 2, 28)
    model = PPCA(3, weights=weights, tol=1e-4).fit(sparse.csr_array(x) if compact else x)
    mean, covariance = expected_covariance(x, model)
    values = np.linalg.eigvalsh(covariance * np.outer(weights, weights))[::-1]
    assert_allclose(model.mean_, mean, rtol=1e-10)
    assert_allclose(model.explained_variance_, values[:3], rtol=1e-7)
    assert model.noise_variance_ == pytest.approx(values[3:].mean(), rel=1e-7)


def test_a_noisy_feature_is_a_component_though_it_has_no_loadings():
    truth = field(2000, 300, rank=2, strength=0.5)
    truth[:, 7] += 6 * np.random.default_rng(1).normal(size=2000)
    found = PPCA(2).fit(with_gaps(truth, 0.2)).explained_variance_
    assert_allclose(found, svd_fit(truth, 2)[0], rtol=0.03)


@pytest.mark.parametrize("gaps", [0.005, 0.2])
def test_the_fill_ignores_weights_and_scale(gaps):
    x = with_gaps(field(200, 40, rank=6), gaps)
    weighted = PPCA(3, weights=np.geomspace(1e-3, 1, 40)).fit(x)
    other = PPCA(3, weights=np.geomspace(1, 0.1, 40), scale="std").fit(x)
    assert_allclose(weighted.impute(x), other.impute(x), atol=1e-8)


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("gaps", [1e-4, 0.3])
@pytest.mark.parametrize("q", [2, 14])
def test_a_fraction_of_the_variance(q, gaps, prior):
    truth = field(600, 50, rank=16, strength=30)
    shares = np.cumsum(svd_fit(truth, 50)[0]) / truth.var(axis=0).sum()
    model = PPCA(float(shares[q - 2 : q].mean()), prior=prior).fit(with_gaps(truth, gaps))
    assert model.n_components_ == q


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_a_feature_seen_once_is_not_known_exactly(estimator, prior):
    x = with_gaps(field(200, 12, rank=2), 0.1)
    x[:, 1] = x[:, 0]
    x[1:, 5], x[0, 5] = np.nan, 50
    assert estimator(2, prior=prior).fit(x).impute(x, return_std=True)[1][1:, 5].min() > 0.3


@pytest.fixture
def sharing(monkeypatch):
    monkeypatch.setattr(planner, "_MANY_SUMS", {True: 0, False: 0})
    monkeypatch.setattr(planner, "_WIDE", 0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("gaps", [0.02, 0.2])
@pytest.mark.parametrize("side", [0, 1])
def test_sharing_one_scatter_gives_the_same_answer(side, gaps, weighted, force_side, request):
    force_side(side)
    truth = field(210, 700, rank=4)
    x, counts = with_gaps(truth, gaps), 1 + np.arange(210) % 3 if weighted else None
    own = PPCA(3).fit(x, sample_weight=counts)
    request.getfixturevalue("sharing")
    shared = PPCA(3).fit(x, sample_weight=counts)
    assert shared.report_.objective != own.report_.objective
    assert_allclose(shared.explained_variance_, own.explained_variance_, rtol=1e-3)
    assert shared.noise_variance_ == pytest.approx(own.noise_variance_, rel=2e-3)
    errors = [np.std((model.impute(x) - truth)[np.isnan(x)]) for model in (shared, own)]
    assert errors[0] < 1.01 * errors[1]


@pytest.mark.parametrize("shape", [(3000, 20), (90, 300)])
@pytest.mark.parametrize("gaps", [1e-4, 0.005])
def test_few_gaps_give_the_likelihoods_maximum_in_a_few_passes(shape, gaps, monkeypatch):
    x = with_gaps(field(*shape, rank=3, strength=1), gaps)
    best, labels, reduce = PPCA(3, prior=None, tol=1e-7).fit(x), [], Stream.reduce
    monkeypatch.setattr(Stream, "reduce", lambda *given: labels.append(given[1]) or reduce(*given))
    model = PPCA(3).fit(x)
    assert "em" not in labels
    assert len(labels) <= 8
    assert_allclose(model.explained_variance_, best.explained_variance_, rtol=1e-3)
    expected = observed_log_likelihood(x[:90], model.mean_, covariance_of(model))
    assert model.score(x[:90]) * 90 == pytest.approx(expected)
    assert model.log_likelihood_ == pytest.approx(model.score(x) * len(x), rel=1e-10)


def test_wide_data_chunked_by_samples_is_read_a_few_times():
    truth = field(400, 30_000).astype(np.float32)
    store = stored(with_gaps(truth, 0.2), (10, 30_000))
    model = PPCA(10, memory_limit="64MB").fit(store)
    assert max(store.store.reads.values()) <= 13
    centred = truth - truth.mean(axis=0, dtype=float)
    expected = np.linalg.eigvalsh(centred @ centred.T)[::-1][:10] / 400
    assert_allclose(model.explained_variance_, expected, rtol=0.01)


def test_one_sample_with_many_gaps_does_not_make_a_component():
    truth = field(200, 400, rank=3, strength=30)
    x = truth.copy()
    x[7, :200] = np.nan
    model = PPCA(6).fit(x)
    assert_allclose(model.explained_variance_, svd_fit(truth, 6)[0], rtol=0.03)
    assert np.std((model.impute(x) - truth)[7, :200]) < 1.2


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("seed", range(4))
def test_loadings_that_start_near_zero_are_given_time_to_grow(seed, prior):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 6))
    model = PPCA(1, prior=prior).fit(with_gaps(truth, 0.7, seed))
    assert_allclose(model.explained_variance_, svd_fit(truth, 1)[0], rtol=0.2)


@pytest.mark.parametrize("largest", [1e3, 1e4])
def test_a_tiny_noise_is_found_beside_a_huge_component(largest):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(500, 3)) * [largest, 100, 1] @ rng.normal(size=(3, 30))
    truth += 0.01 * rng.normal(size=truth.shape)
    assert PPCA(3).fit(with_gaps(truth, 0.3)).noise_variance_ == pytest.approx(1e-4, rel=0.2)


@pytest.mark.filterwarnings("ignore:.*no better")
@pytest.mark.parametrize("max_iter", [1, 2, 5])
@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_a_fit_that_is_cut_short_reports_its_last_step(estimator, prior, max_iter):
    with pytest.warns(match="did not converge"):
        model = estimator(5, prior=prior, max_iter=max_iter).fit(patterns.case("runs", 30, 0).x)
    assert 1 <= len(model.report_.objective) <= max_iter
    assert np.isfinite(model.report_.residual)


def test_features_seen_twice_have_honest_intervals():
    truth = field(300, 100, rank=2, strength=1.5)
    x = with_gaps(truth, 0.1)
    x[:, :30] = np.where(np.arange(300)[:, None] // 2 == np.arange(30), truth[:, :30], np.nan)
    filled, std = PPCA(2).fit(x).impute(x, return_std=True)
    assert np.mean((abs(filled - truth) <= 1.96 * std)[:, :30]) > 0.9


@pytest.mark.parametrize("side", [0, 1])
def test_a_component_that_some_samples_miss_altogether_keeps_its_size(side, force_side, sharing):
    force_side(side)
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(3, 200))
    loadings[0, 100:] = 0
    x = rng.normal(size=(1000, 3)) @ loadings + rng.normal(size=(1000, 200))
    x[:350, :100] = np.nan
    model = PPCA(3).fit(x)
    values = np.linalg.eigvalsh(expected_covariance(x, model)[1])[::-1]
    assert_allclose(model.explained_variance_, values[:3], rtol=2e-3)
    assert model.noise_variance_ == pytest.approx(values[3:].mean(), rel=5e-3)


@pytest.mark.parametrize("rank", [3, "cv"])
def test_tall_data_is_rehearsed_on_a_few_of_its_samples(rank, monkeypatch):
    truth = table(100_000, 24, gaps=0)[1].astype(np.float32)
    x = with_gaps(truth, 0.2)
    found, whole, reduce = [], [], Stream.reduce
    monkeypatch.setattr(
        Stream, "reduce", lambda *given: whole.append(given[0].matrix.lazy) or reduce(*given)
    )
    for chunks in (5000, 24), (12_500, 8):
        whole.clear()
        found.append(model := PPCA(rank, memory_limit="48MB").fit(stored(x, chunks)))
        assert sum(whole) <= 8
        assert_allclose(model.explained_variance_, svd_fit(truth, 3)[0], rtol=5e-3)
    assert found[0].validation_.rmse == pytest.approx(found[1].validation_.rmse, rel=1e-4)
    assert 0.94 < covered(model, x[:5000], truth[:5000]) < 0.96


def test_a_group_with_many_gaps_keeps_its_component():
    rng, group = np.random.default_rng(0), np.arange(300) < 20
    x = rng.normal(size=(300, 8000)) + 0.25 * np.outer(group, rng.normal(size=8000))
    x[rng.random(x.shape) < np.where(group, 0.6, 0.02)[:, None]] = np.nan
    scores = PPCA(1).fit(x).project(x)[:, 0]
    assert abs(np.corrcoef(scores, group)[0, 1]) > 0.8
