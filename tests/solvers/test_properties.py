"""What must hold for any data."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ppca_dask import PPCA, FactorAnalysis, load
from tests.solvers.helpers import covariance_of, field, svd_fit, with_gaps

pytestmark = pytest.mark.usefixtures("small_strips")

seeds = st.integers(0, 10**6)
sizes = st.integers(8, 70)
solvers = st.sampled_from(["covariance", "gram", "krylov", "em"])


@given(seeds, sizes, sizes, st.tuples(st.integers(3, 70), st.integers(3, 70)), solvers)
def test_chunks_order_shift_and_solver_do_not_matter(seed, n, d, chunks, solver):
    x, rng = field(n, d, seed), np.random.default_rng(seed)
    rows, columns, shift = rng.permutation(n), rng.permutation(d), rng.normal(size=d) * 1e4
    moved = da.from_array((x + shift)[rows][:, columns], chunks)
    model = PPCA(3, solver=solver, tol=1e-9).fit(moved)
    values, axes, noise = svd_fit(x, 3)
    expected = (axes.T * (values - noise)) @ axes + noise * np.eye(d)
    np.testing.assert_allclose(covariance_of(model), expected[np.ix_(columns, columns)], atol=1e-6)


@given(seeds, st.sampled_from([PPCA, FactorAnalysis]), st.sampled_from(["auto", None]))
def test_order_and_shift_do_not_matter_with_gaps(seed, estimator, prior):
    x, rng = with_gaps(field(120, 14, seed, rank=2), 0.2), np.random.default_rng(seed)
    rows, columns, shift = rng.permutation(120), rng.permutation(14), rng.normal(size=14) * 1e4
    model = estimator(2, prior=prior, tol=1e-6)
    expected = covariance_of(model.fit(x))[np.ix_(columns, columns)]
    model.fit((x + shift)[rows][:, columns])
    np.testing.assert_allclose(covariance_of(model), expected, atol=1e-2)


@given(seeds, st.integers(-20, 20), solvers, st.sampled_from([None, "std"]), st.booleans())
def test_the_fit_scales_with_float32_data(seed, power, solver, scale, wide):
    x = (field(*((40, 90) if wide else (90, 40)), seed) * 10.0**power).astype(np.float32)
    model = PPCA(3, solver=solver, scale=scale).fit(x)
    analysed = x / x.std(axis=0, dtype=float) if scale else x
    np.testing.assert_allclose(model.explained_variance_, svd_fit(analysed, 3)[0], rtol=1e-5)


@given(seeds, st.integers(-20, 20), st.booleans())
@example(0, 19, False)
@example(0, -20, False)
@example(0, 20, True)
def test_the_fit_scales_with_gappy_float32_data(seed, power, wide):
    x = with_gaps(field(*((40, 90) if wide else (90, 40)), seed, rank=3), 0.1)
    scaled = PPCA(3).fit((x * 10.0**power).astype(np.float32))
    values = scaled.explained_variance_ / 100.0**power
    np.testing.assert_allclose(values, PPCA(3).fit(x).explained_variance_, rtol=5e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    seeds,
    sizes,
    sizes,
    st.floats(0, 0.6),
    st.sampled_from([PPCA, FactorAnalysis]),
    st.sampled_from(["auto", None]),
)
def test_the_objective_never_falls(seed, n, d, gaps, estimator, prior):
    x = with_gaps(field(n, d, seed), gaps, seed)
    objective = estimator(2, solver="em", prior=prior, max_iter=25).fit(x).report_.objective
    assert np.isfinite(objective).all()
    assert np.all(np.diff(objective) >= -1e-12 * np.abs(objective[1:]))


@given(seeds, st.sampled_from([0, 0.2]), st.sampled_from([None, "varimax"]))
def test_a_saved_model_gives_identical_results(tmp_path_factory, seed, gaps, rotation):
    x = with_gaps(field(40, 12, seed, rank=2), gaps)
    model = PPCA(2, rotation=rotation, scale="std").fit(x)
    path = tmp_path_factory.mktemp("model") / "model.zarr"
    model.save(path)
    loaded, x = load(path), with_gaps(x, 0.1, 2)
    np.testing.assert_array_equal(loaded.transform(x), model.transform(x))
    np.testing.assert_array_equal(loaded.impute(x, True), model.impute(x, True))
