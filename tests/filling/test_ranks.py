"""n_components="cv"."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from ppca_dask import PPCA, FactorAnalysis
from tests.filling.made import covered, rmse, table

SHAPES = [(300, 40, 7), (100, 200, 7), (600, 20, 5), (60, 30, 4)]


@pytest.mark.parametrize("gaps", [0, 0.25])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_it_finds_the_true_rank(estimator, gaps):
    right = 0
    for seed in range(20):
        (n, d, most), rng = SHAPES[seed % 4], np.random.default_rng(seed)
        q, noise = 1 + seed // 2 % most, rng.uniform(0.4, 1.6, d) if estimator is not PPCA else 1
        right += estimator("cv").fit(table(n, d, q, gaps, seed, noise)[0]).n_components_ == q
    assert right >= 18


@pytest.mark.parametrize(("gaps", "q"), [(0, 45), (0.002, 12), (0.2, 18)])
def test_it_goes_beyond_its_first_guess(gaps, q):
    assert PPCA("cv").fit(table(500, 120, q, gaps)[0]).n_components_ == q


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_complete_data_gets_the_plain_fit_for_three_times_its_reads(solver):
    x = da.from_array(table(400, 60, 4, gaps=0)[0], (100, 20))
    chosen, plain = (PPCA(q, solver=solver).fit(x) for q in ("cv", 4))
    assert_allclose(chosen.components_, plain.components_, atol=1e-9)
    assert chosen.report_.passes <= 3 * plain.report_.passes
    assert chosen.validation_.rmse == pytest.approx(1, abs=0.15)
    assert clone(chosen).n_components == "cv"
    assert chosen.plan(x).passes >= chosen.report_.passes


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_it_goes_by_the_analysed_data(gaps):
    x = table(gaps=gaps)[0] * np.geomspace(1e-3, 1e3, 30)
    x[:, 3], x[:, 4], x[7] = 1, np.nan, np.nan
    assert FactorAnalysis("cv").fit(x).n_components_ == 3
    assert PPCA("cv", weights=np.geomspace(1e3, 1e-3, 30)).fit(x).n_components_ == 3


def test_exact_maximum_likelihood_and_sparse_data_can_choose_too():
    x, truth = table()
    assert PPCA("cv", prior=None).fit(x).n_components_ == 3
    assert PPCA("cv").fit(sparse.csr_array(truth)).n_components_ == 3


def test_data_without_noise_gets_its_exact_rank():
    assert PPCA("cv").fit(table(gaps=0, noise=0)[0]).n_components_ == 3


@pytest.mark.filterwarnings("ignore:Filling does no better")
@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("shape", [(2, 5), (3, 2), (4, 3), (5, 40), (9, 4), (40, 1), (40, 2)])
def test_tiny_tables_get_a_rank_that_fits(shape, gaps):
    for estimator in (PPCA, FactorAnalysis):
        x, _ = table(*shape, 1, gaps)
        assert 1 <= estimator("cv").fit(x).n_components_ <= max(1, min(shape) - 1)


def test_partial_fit_refuses():
    with pytest.raises(ValueError, match="partial_fit cannot"):
        PPCA("cv").partial_fit(table(gaps=0)[0])


@pytest.mark.parametrize(("n", "d", "q", "gaps"), [(500, 300, 3, 0.9), (1000, 100, 3, 0.9)])
def test_it_finds_the_rank_of_data_that_is_mostly_gaps(n, d, q, gaps):
    x, truth = table(n, d, q, gaps)
    model = PPCA("cv").fit(x)
    assert model.n_components_ == q
    assert 0.93 < covered(model, x, truth) < 0.97


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n", "d", "q"), [(50, 12, 4), (25, 8, 3), (100, 4, 2)])
def test_a_small_table_is_filled_as_well_as_with_its_true_rank(n, d, q, seed):
    x, truth = table(n, d, q, 0.1, seed, noise=0.1)
    chosen = PPCA("cv").fit(x)
    errors = [rmse(m.impute(x), truth, np.isnan(x)) for m in (chosen, PPCA(q).fit(x))]
    assert errors[0] < 1.1 * errors[1]
    assert chosen.validation_.rmse < 0.9 * chosen.validation_.baseline_rmse
