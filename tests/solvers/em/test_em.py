"""EM with gaps, and factor analysis."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.linalg import subspace_angles
from scipy.optimize import minimize
from sklearn import decomposition
from sklearn.datasets import load_breast_cancer

from ppca_dask import PPCA, FactorAnalysis, open_data
from ppca_dask.solvers.em import climb as em
from ppca_dask.solvers.em import iteration, step
from ppca_dask.solvers.em.step import Step
from tests.solvers.helpers import covariance_of, field, observed_log_likelihood, svd_fit, with_gaps
from tests.solvers.patterns import case as patterned

MODELS = {"PPCA": PPCA, "FactorAnalysis": FactorAnalysis}


@pytest.mark.parametrize("index", range(4))
def test_missing_value_references(index, data_dir, reference):
    case = reference["missing_values"]["cases"][index]
    table = pd.read_csv(data_dir / case["file"])
    model = MODELS[case["model"]](case["n_components"], prior=None).fit(table)
    limit = 0.02 if case["model"] == "PPCA" else 0.05
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=limit)
    if "noise_variance" in case:
        assert model.noise_variance_ == pytest.approx(case["noise_variance"], rel=1e-3)


@pytest.mark.parametrize("solver", ["covariance", "em"])
@pytest.mark.parametrize("index", range(2))
def test_factor_analysis_references(index, solver, data_dir, reference):
    case = reference["factor_analysis"]["cases"][index]
    table = pd.read_csv(data_dir / case["file"])
    model = FactorAnalysis(case["n_components"], solver=solver).fit(table)
    assert model.report_.solver == solver
    uniquenesses = model.noise_variance_ / table.var(ddof=0)
    np.testing.assert_allclose(uniquenesses, case["uniquenesses"], atol=0.002)
    if "log_likelihood" in case:
        assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=0.05)


@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_a_general_optimiser_cannot_better_the_fit(estimator):
    x = with_gaps(field(40, 4, rank=1, strength=1.5), 0.2)
    model = estimator(1, prior=None).fit(x)

    def loss(theta):
        covariance = np.outer(theta[4:8], theta[4:8]) + np.eye(4) * np.exp(theta[8:])
        return -observed_log_likelihood(x, theta[:4], covariance)

    start = np.r_[model.mean_, model.loadings_[0], np.log(model.noise_variance_)]
    assert -loss(start) == pytest.approx(model.log_likelihood_, rel=1e-10)
    assert loss(start) - minimize(loss, start, options={"maxiter": 5}).fun < 1e-3


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_the_log_likelihood_is_in_the_inputs_units(estimator, prior):
    x = with_gaps(field(80, 9, rank=2) * np.geomspace(0.1, 10, 9), 0.25)
    weights = np.linspace(0.5, 2, 9)
    model = estimator(2, prior=prior, scale="std", weights=weights).fit(x)
    factor = weights / np.nanstd(x, axis=0)
    covariance = model.loadings_.T @ model.loadings_ + np.diag(model.noise_variance_ / factor**2)
    expected = observed_log_likelihood(x, model.mean_, covariance)
    assert model.log_likelihood_ == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("gaps", [0.01, 0.3])
@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_rows_and_columns_give_the_same_model(estimator, prior, gaps, force_side):
    x = with_gaps(field(150, 60, rank=3), gaps)
    x[7], x[:, 11], x[:40, :20] = np.nan, np.nan, np.nan
    fits = []
    for side, chunks in [(0, (20, -1)), (1, (-1, 7)), (0, (33, 13)), (1, (33, 13))]:
        force_side(side)
        fits.append(estimator(3, prior=prior, tol=1e-7).fit(da.from_array(x, chunks)))
    for other in fits[1:]:
        np.testing.assert_allclose(other.loadings_, fits[0].loadings_, atol=1e-4)
        np.testing.assert_allclose(other.noise_variance_, fits[0].noise_variance_, rtol=1e-5)
        assert other.report_.objective[-1] == pytest.approx(
            fits[0].report_.objective[-1], rel=1e-10
        )
        stds = [fit.impute(x, return_std=True)[1] for fit in (other, fits[0])]
        np.testing.assert_allclose(*stds, rtol=1e-4)


@pytest.mark.parametrize("shape", [(3000, 120), (120, 3000)])
def test_chunks_do_not_matter_under_default_settings(shape):
    x = with_gaps(field(*shape), 0.2)
    fits = [
        PPCA(4, memory_limit="20MB").fit(da.from_array(x, chunks))
        for chunks in [(40, -1), (-1, 40), (50, 50)]
    ]
    for other in fits[1:]:
        np.testing.assert_allclose(other.explained_variance_, fits[0].explained_variance_, 1e-4)
        np.testing.assert_allclose(other.components_, fits[0].components_, atol=2e-4)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_no_plain_step_lowers_the_objective(estimator, prior, side, force_side, monkeypatch):
    force_side(side)
    monkeypatch.setattr(iteration, "_SLOW", np.inf)
    x = with_gaps(field(40, 25, rank=6), np.linspace(0.02, 0.8, 25))
    gains, conclude = [], Step.conclude

    def spy(step, *arguments):
        state = conclude(step, *arguments)
        gains.append(state.objective - step.state.objective)
        return state

    monkeypatch.setattr(Step, "conclude", spy)
    with pytest.warns(match="did not converge"):
        estimator(3, prior=prior, tol=0, max_iter=40).fit(x)
    assert len(gains) > 40
    assert min(gains) >= 0  # At the maximum itself, a step gains nothing.


@pytest.mark.filterwarnings("ignore:.*no better")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_a_broken_step_is_not_called_convergence(
    estimator, prior, dtype, small_strips, monkeypatch
):
    regress = step.regress

    def broken(*arguments):
        best = regress(*arguments)
        return replace(best, coefficients=np.roll(best.coefficients, 1, axis=1))

    monkeypatch.setattr(step, "regress", broken)
    with pytest.warns(match="did not converge"):
        model = estimator(3, prior=prior).fit(with_gaps(field(200, 20, rank=3), 0.2).astype(dtype))
    assert not model.report_.converged


def test_sparse_input_with_gaps_matches_dense():
    x = with_gaps(np.where(field(200, 30, offset=0) > 3, 1.0, 0.0), 0.05)
    x[3], x[:, 4] = np.nan, np.nan
    dense, compact = (PPCA(2, tol=1e-7).fit(data) for data in (x, sparse.csr_array(x)))
    np.testing.assert_allclose(compact.loadings_, dense.loadings_, atol=1e-5)


@pytest.mark.parametrize("gaps", [0.005, 0.3])
@pytest.mark.parametrize("side", [0, 1])
def test_float32_products_on_a_large_offset(side, gaps, force_side):
    force_side(side)
    x = with_gaps(field(500, 200, offset=1e5), gaps).astype(np.float32)
    single, double = (PPCA(4).fit(x.astype(dtype)) for dtype in ("float32", "float64"))
    np.testing.assert_allclose(single.explained_variance_, double.explained_variance_, rtol=1e-3)
    assert single.log_likelihood_ == pytest.approx(double.log_likelihood_, rel=1e-6)


@pytest.mark.parametrize("q", [3, 6])
def test_clouds_over_the_alboran_sea(q, data_dir):
    truth = open_data(data_dir / "alboran_sst.nc").values
    x = truth.copy()
    x[:2][np.isnan(truth[4:6])] = np.nan
    hidden = np.isnan(x) & ~np.isnan(truth) & ~np.isnan(x).all(axis=0)
    filled, std = PPCA(q).fit(x).impute(x, return_std=True)
    error = (filled - truth)[hidden]
    assert np.sqrt(np.mean(error**2)) <= 0.47
    assert np.mean(abs(error) <= 1.96 * std[hidden]) >= 0.9


@pytest.mark.parametrize("where", [(0, 0), (17, 200), (49, 449)])
def test_one_gap_barely_moves_the_pacific(where, data_dir):
    x = open_data(data_dir / "pacific_sst.nc").values.reshape(50, -1)
    x = x[:, ~np.isnan(x[0])]
    values = svd_fit(x, 5)[0]
    x[where] = np.nan
    np.testing.assert_allclose(PPCA(5).fit(x).explained_variance_, values, rtol=0.002)


@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
@pytest.mark.parametrize("mechanism", ["at random", "by a column"])
def test_the_truth_is_recovered_with_honest_intervals(mechanism, estimator):
    rng = np.random.default_rng(5)
    loadings, mean = rng.normal(size=(3, 30)), rng.normal(size=30)
    truth = rng.normal(size=(3000, 3)) @ loadings + mean + 0.7 * rng.normal(size=(3000, 30))
    chance = 0.3 if mechanism == "at random" else np.where(truth[:, :1] > mean[0], 0.55, 0.05)
    x = with_gaps(truth, chance)
    x[:, 0] = truth[:, 0]
    model = estimator(3).fit(x)
    assert np.degrees(subspace_angles(model.loadings_.T, loadings.T).max()) < 2
    np.testing.assert_allclose(model.mean_, truth.mean(axis=0), atol=0.05)
    filled, std = model.impute(x, return_std=True)
    assert 0.93 < np.mean((abs(filled - truth) <= 1.96 * std)[np.isnan(x)]) < 0.97


def awkward(case):
    truth = field(300, 40, rank=3)
    x = with_gaps(truth, 0.95 if case == "95% gaps" else 0.1)
    if case == "feature seen once":
        x[1:, 5], x[0, 5] = np.nan, truth[0, 5]
    elif case == "sample with one entry":
        x[4, 1:], x[4, 0] = np.nan, truth[4, 0]
    elif case == "missing chunk":
        x[:100, :20] = np.nan
    return truth, x


@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
@pytest.mark.parametrize(
    "case", ["feature seen once", "sample with one entry", "missing chunk", "95% gaps"]
)
def test_awkward_gaps_give_sensible_results(case, estimator):
    truth, x = awkward(case)
    model = estimator(3).fit(da.from_array(x, (100, 20)))
    filled, std = model.impute(x, return_std=True)
    gaps = np.isnan(x)
    assert np.isfinite([filled, std]).all()
    baseline = np.sqrt(np.mean((np.nanmean(x, axis=0) - truth)[gaps] ** 2))
    assert np.sqrt(np.mean((filled - truth)[gaps] ** 2)) < baseline
    assert np.mean((abs(filled - truth) <= 1.96 * std)[gaps]) > 0.85


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("q", [2, 3])
def test_exact_low_rank_is_completed(q, dtype, prior, small_strips):
    rng = np.random.default_rng(0)
    truth = (rng.integers(-5, 5, (120, 2)) @ rng.integers(-5, 5, (2, 30))).astype(dtype)
    x = with_gaps(truth, 0.2)
    np.testing.assert_allclose(PPCA(q, prior=prior).fit(x).impute(x), truth, atol=1e-3)


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("copy", [False, True])
def test_a_noise_variance_that_heads_to_zero(copy, gaps):
    rng = np.random.default_rng(2)
    z = rng.normal(size=(300, 1))
    x = z * [1, 1, 0.8, 0.7, 0.6] + rng.normal(size=(300, 5)) * [0, 0 if copy else 0.5, 1, 1, 1]
    x = with_gaps(x, gaps)
    model = FactorAnalysis(1, prior=None).fit(x)
    assert 0 < model.noise_variance_[0] < 0.05
    assert np.all(np.diff(model.report_.objective) >= 0)
    expected = observed_log_likelihood(x, model.mean_, covariance_of(model))
    assert model.log_likelihood_ == pytest.approx(expected, rel=1e-6)


def test_factor_analysis_does_not_depend_on_units():
    x, units = with_gaps(field(200, 12, rank=2), 0.1), np.geomspace(1e-6, 1e6, 12)
    plain, scaled = FactorAnalysis(2).fit(x), FactorAnalysis(2).fit(x * units)
    np.testing.assert_allclose(scaled.noise_variance_ / units**2, plain.noise_variance_, rtol=1e-6)
    np.testing.assert_allclose(abs(scaled.loadings_ / units), abs(plain.loadings_), atol=1e-6)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_a_solver_for_complete_data_refuses_gaps(solver):
    x = field(50, 20)
    x[3, 4] = np.nan
    with pytest.raises(ValueError, match=r'1 scattered missing.*solver="em"'):
        PPCA(2, solver=solver).fit(x)


def test_minkas_rank_with_gaps_names_the_alternative():
    with pytest.raises(ValueError, match="held-out"):
        PPCA("mle").fit(with_gaps(field(50, 20), 0.1))


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("seed", range(3))
def test_two_cohorts_that_share_few_features_are_joined(seed, prior):
    truth = field(600, 100, seed, rank=3, strength=3)
    x = truth.copy()
    x[:300, :40], x[300:, 60:] = np.nan, np.nan
    error = (PPCA(3, prior=prior).fit(x).impute(x) - truth)[np.isnan(x)]
    assert np.sqrt(np.mean(error**2)) < 1.1


@pytest.mark.parametrize(("n", "q"), [(12, 3), (12, 10), (30, 10)])
def test_intervals_are_honest_with_few_samples_and_few_gaps(n, q):
    truth = field(n, 2000, rank=q)
    x = with_gaps(truth, 0.02)
    filled, std = PPCA(q).fit(x).impute(x, return_std=True)
    assert np.mean((abs(filled - truth) <= 1.96 * std)[np.isnan(x)]) > 0.9


@pytest.mark.parametrize("q", [10, 12])
def test_factor_analysis_does_not_stop_below_scikit_learn(q):
    x = load_breast_cancer().data
    x = x / x.std(axis=0)
    peer = decomposition.FactorAnalysis(q, svd_method="lapack", max_iter=5000).fit(x)
    assert FactorAnalysis(q).fit(x).score(x) > peer.score(x) - 1e-3


def steep(case):
    rng = np.random.default_rng(0)
    if case == "geometric":
        axes = np.linalg.qr(rng.normal(size=(40, 40)))[0]
        return (rng.normal(size=(300, 40)) * 0.4 ** np.arange(40)) @ axes, 10
    x, large = field(500, 20, rank=3), rng.normal(size=(500, 1))
    return x + large * (1e6 * np.eye(20)[0] if case == "one column" else 1e4 * x[0] / 50), 4


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("gaps", [0, 0.02, 0.2, 0.5])
@pytest.mark.parametrize("case", ["one column", "one factor", "geometric"])
def test_small_components_survive_beside_large_ones(case, gaps, prior):
    truth, q = steep(case)
    values, _, noise = svd_fit(truth, q)
    x = with_gaps(truth, gaps)
    x[3, 5] = np.nan
    model = PPCA(q, prior=prior).fit(x)
    np.testing.assert_allclose(model.explained_variance_, values, rtol=0.01 + gaps / 10)
    assert model.noise_variance_ == pytest.approx(noise, rel=0.01 + gaps / 5)


@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
@pytest.mark.parametrize("noise", [0.03, 0.1, 0.2])
def test_float32_does_not_end_the_climb_early(noise, estimator):
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(4000, 5)) * [2, 1, 0.5, 0.3, 0.2] @ rng.normal(size=(5, 200))
    x = with_gaps(signal + noise * rng.normal(size=signal.shape) + 280, 0.2).astype(np.float32)
    single, double = (estimator(6).fit(x.astype(dtype)) for dtype in ("float32", "float64"))
    error = abs(single.explained_variance_ / double.explained_variance_ - 1)
    assert error[:5].max() < 1e-4
    if estimator is PPCA:
        assert error[5] < 0.02, "the sixth lies among the noise's own eigenvalues"
    else:
        assert 0.95 < single.explained_variance_[5] / noise**2 < 1.15, "the prior wears it away"
    assert single.log_likelihood_ == pytest.approx(double.log_likelihood_, abs=5)


@pytest.mark.parametrize("q", [3, 4, 7])
def test_one_gap_or_streaming_does_not_send_factor_analysis_to_a_lower_maximum(q):
    x = load_breast_cancer().data
    complete, streamed = FactorAnalysis(q).fit(x), FactorAnalysis(q, solver="em").fit(x)
    assert streamed.log_likelihood_ == pytest.approx(complete.log_likelihood_, abs=0.5)
    x[0, 0] = np.nan
    reachable = observed_log_likelihood(x / x[1:].std(axis=0), *standardised(complete, x))
    found = observed_log_likelihood(
        x / x[1:].std(axis=0), *standardised(FactorAnalysis(q).fit(x), x)
    )
    assert found > reachable - 0.5


def standardised(model, x):
    deviation = x[1:].std(axis=0)
    return model.mean_ / deviation, covariance_of(model) / np.outer(deviation, deviation)


@pytest.mark.filterwarnings("ignore:.*no better")
@pytest.mark.parametrize("max_iter", [2, 12])
@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_max_iter_bounds_every_climb_together(estimator, prior, max_iter, monkeypatch):
    steps, advance = [], em.advance
    monkeypatch.setattr(em, "advance", lambda *arguments: steps.append(1) or advance(*arguments))
    with pytest.warns(match="did not converge"):
        estimator(5, prior=prior, max_iter=max_iter).fit(patterned("cohorts", 30, 0).x)
    assert len(steps) == max_iter


def test_extended_precision_is_imputed_in_float64():
    x = with_gaps(field(30, 5), 0.1)
    model = PPCA(2).fit(x)
    np.testing.assert_allclose(model.impute(x.astype(np.longdouble), True), model.impute(x, True))
