"""Every solver against a dense float64 SVD."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from ppca_dask import PPCA
from tests.solvers.helpers import field, stored, svd_fit

SOLVERS = ["covariance", "gram", "krylov", "em"]
SHAPES = [(420, 90), (90, 420)]


def unknown_sizes(x):
    padded = da.from_array(np.concatenate([x, x[:9]]), (50, 40))
    return padded[da.arange(len(x) + 9, chunks=50) < len(x)]


INPUTS = {
    "numpy": lambda x: x,
    "fortran": np.asfortranarray,
    "sparse": sparse.csr_array,
    "rows": lambda x: da.from_array(x, (25, -1)),
    "columns": lambda x: da.from_array(x, (-1, 25)),
    "both": lambda x: da.from_array(x, (40, 35)),
    "uneven": lambda x: da.from_array(x, ((1, 0, 30, len(x) - 31), (x.shape[1] - 8, 7, 1))),
    "unknown": unknown_sizes,
    "zarr rows": lambda x: stored(x, (25, x.shape[1])),
    "zarr both": lambda x: stored(x, (40, 35)),
    "xarray": lambda x: xr.DataArray(
        x.reshape(len(x), 3, -1).transpose(1, 0, 2), dims=("y", "time", "x")
    ).chunk(time=30, y=2, x=20),
}


def tolerance(solver, dtype):
    return 1e-4 if solver in ("krylov", "em") else 1e-5 if dtype == "float32" else 1e-10


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_matches_the_svd(solver, kind, shape, dtype, small_strips):
    offset = 1e5 if dtype == "float32" and kind != "sparse" else 50
    x = field(*shape, offset=offset).astype(dtype)
    original = x.copy()
    values, axes, noise = svd_fit(x, 5)
    model = PPCA(5, solver=solver).fit(INPUTS[kind](x))
    limit = tolerance(solver, dtype)
    assert model.report_.solver == solver
    np.testing.assert_allclose(model.explained_variance_, values, rtol=limit)
    np.testing.assert_allclose(model.noise_variance_, noise, rtol=limit)
    np.testing.assert_allclose(np.ravel(model.mean_), x.mean(axis=0, dtype=float), atol=1e-5)
    components = np.reshape(np.asarray(model.components_), (5, -1))
    np.testing.assert_allclose(abs(components @ axes.T), np.eye(5), atol=10 * limit)
    assert (components[range(5), abs(components).argmax(axis=1)] > 0).all()
    np.testing.assert_array_equal(x, original)


@pytest.mark.parametrize("chunks", [(100, -1), (-1, 100)])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("solver", ["krylov", "em"])
def test_pure_noise_gets_the_passes_it_needs(solver, dtype, chunks, small_strips):
    x = np.random.default_rng(3).normal(size=(900, 700)).astype(dtype)
    model = PPCA(10, solver=solver).fit(da.from_array(x, chunks))
    assert model.n_iter_ > 5
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, 10)[0], rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_masks_weights_and_scale(solver, shape, small_strips):
    x = field(*shape) * np.geomspace(1e-3, 1e3, shape[1])
    weights = np.random.default_rng(0).uniform(0.5, 2, shape[1])
    x[:, 3], weights[4] = 7.1, 0
    x[:30], x[:, 20:50], x[-1] = np.nan, np.nan, np.nan
    kept = np.setdiff1d(np.arange(shape[1]), [3, 4, *range(20, 50)])
    part = x[30:-1, kept]
    values, _, noise = svd_fit(part / part.std(axis=0) * weights[kept], 4)
    model = PPCA(4, solver=solver, weights=weights, scale="std").fit(da.from_array(x, 10))
    np.testing.assert_allclose(model.explained_variance_, values, rtol=tolerance(solver, "float64"))
    np.testing.assert_allclose(model.noise_variance_, noise, rtol=tolerance(solver, "float64"))
    assert (model.n_samples_, model.n_features_fitted_) == part.shape
    assert np.isnan(model.loadings_[:, 20:50]).all()
    assert (model.loadings_[:, 3] == 0).all()
    assert (model.components_[:, 3:5] == 0).all()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("noise", [1e-1, 1e-2, 1e-3])
def test_a_steep_spectrum_is_right_in_float32(solver, noise, small_strips):
    rng = np.random.default_rng(0)
    signal = (rng.normal(size=(600, 6)) * np.geomspace(1, noise, 6)) @ rng.normal(size=(6, 150))
    x = (signal + noise * rng.normal(size=signal.shape)).astype(np.float32)
    values, _, sigma = svd_fit(x, 8)
    model = PPCA(8, solver=solver).fit(x)
    np.testing.assert_allclose(model.explained_variance_, values, rtol=tolerance(solver, "float32"))
    np.testing.assert_allclose(model.noise_variance_, sigma, rtol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("solver", ["krylov", "em"])
def test_a_direction_that_the_first_strip_lacks_is_found(solver, transposed, small_strips):
    x = field(700, 300, offset=0)
    x[:, 200:] = 0
    x[400:, :200] = 0
    x[400:, 200:] = 5 * field(300, 100, seed=1, offset=0)
    x = x.T.copy() if transposed else x
    model = PPCA(6, solver=solver).fit(da.from_array(x, (-1, 50) if transposed else (50, -1)))
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, 6)[0], rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_tied_eigenvalues(solver):
    rng = np.random.default_rng(0)
    left = np.linalg.qr(np.column_stack([np.ones(200), rng.normal(size=(200, 80))]))[0][:, 1:]
    values = np.array([9, 9, 9, 4, 4, 4] + [1] * 74, float)
    x = left * np.sqrt(200 * values) @ np.linalg.qr(rng.normal(size=(80, 80)))[0]
    model = PPCA(5, solver=solver).fit(x)
    np.testing.assert_allclose(model.explained_variance_, values[:5], rtol=1e-8)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("q", [3, 6])
@pytest.mark.parametrize("solver", SOLVERS)
def test_exact_low_rank(solver, q, dtype, small_strips):
    rng = np.random.default_rng(0)
    x = (rng.integers(-5, 5, (80, 3)) @ rng.integers(-5, 5, (3, 60))).astype(dtype)
    model = PPCA(q, solver=solver).fit(x)
    assert model.report_.converged
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, q)[0], rtol=1e-8, atol=1e-9)
    assert 0 < model.noise_variance_ < 1e-9
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(q), atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(model.transform(x)), x, atol=1e-6)
    assert np.isfinite(model.score_samples(x)).all()


@pytest.mark.parametrize(
    ("n", "d", "q"),
    [(2, 1, 1), (2, 5, 1), (3, 2, 2), (30, 1, 1), (8, 40, 7), (40, 8, 7), (40, 8, 8)],
)
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_smallest_shapes_and_the_most_components(solver, n, d, q):
    x = field(n, d)
    model = PPCA(q, solver=solver).fit(x)
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, q)[0], rtol=1e-8)
    assert np.isfinite([model.log_likelihood_, model.score(x)]).all()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int64", "bool", "float16", ">f4"])
def test_other_types_do_not_overflow(solver, dtype, small_strips):
    x = (field(200, 50, offset=0) * 5).clip(-127, 127)
    x = (x > 0 if dtype == "bool" else x + 127 * (dtype == "uint8")).astype(dtype)
    model = PPCA(3, solver=solver).fit(x)
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, 3)[0], rtol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("fraction", [0.5, 0.97])
def test_a_fraction_takes_the_fewest_components_that_reach_it(solver, fraction):
    x = field(300, 120)
    values = svd_fit(x, 120)[0]
    model = PPCA(fraction, solver=solver).fit(x)
    assert model.n_components_ == np.argmax(values.cumsum() >= fraction * values.sum()) + 1
    np.testing.assert_allclose(model.explained_variance_, values[: model.n_components_], rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_minka_agrees_with_scikit_learn(seed):
    x = field(150, 25, seed, strength=1.5)
    assert PPCA("mle").fit(x).n_components_ == PCA("mle").fit(x).n_components_


def test_minka_finds_the_rank_of_wide_data():
    assert PPCA("mle").fit(field(60, 900, rank=4)).n_components_ == 4


@pytest.mark.parametrize("solver", ["krylov", "em"])
def test_an_unfinished_iteration_says_so(solver):
    x = np.random.default_rng(0).normal(size=(400, 300))
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 iterations"):
        model = PPCA(5, solver=solver, max_iter=2).fit(x)
    assert not model.report_.converged
    assert model.report_.residual > 1e-3
    assert "NOT converged" in model.summary()


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_default_fit_is_repeatable(solver, small_strips):
    x = da.from_array(field(400, 100).astype(np.float32), (30, 40))
    first, second = (PPCA(4, solver=solver).fit(x) for _ in range(2))
    np.testing.assert_array_equal(first.loadings_, second.loadings_)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("row", [0, 133])
@pytest.mark.parametrize("gap", [False, True])
def test_infinity_is_refused_wherever_it_is(solver, row, gap):
    x = field(200, 20)
    x[row, 3], x[row + 1, 3] = np.inf, -np.inf
    x[5, 3] = np.nan if gap else 0
    with pytest.raises(ValueError, match="infinity"):
        PPCA(2, solver=solver).fit(x)


@pytest.mark.parametrize(
    ("x", "q", "message"),
    [
        (np.ones((1, 5)), None, "1 sample"),
        (np.full((9, 5), 0.1), None, "no variance"),
        (np.full((9, 5), np.nan), None, "Nothing is observed"),
        (np.vstack([np.arange(5.0), np.full((8, 5), np.nan)]), None, "only 1 sample"),
        (field(9, 5), 6, "n_components=6 is too many"),
        (np.hstack([field(9, 3), np.full((9, 2), np.nan)]), 4, "n_components=4 is too many"),
    ],
)
@pytest.mark.parametrize("solver", SOLVERS)
def test_data_that_no_model_describes(solver, x, q, message):
    with pytest.raises(ValueError, match=message):
        PPCA(q, solver=solver).fit(x)


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_full_sparse_column_on_a_large_offset(solver, convert):
    x = np.where(field(300, 40, offset=0) > 4, 1.0, 0.0)
    x[:, 7] = 1e9 + np.random.default_rng(0).normal(size=300)
    model = PPCA(3, solver=solver).fit(convert(x))
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, 3)[0], rtol=1e-6)


@pytest.mark.parametrize("row", [0, 777])
def test_one_wild_row_does_not_round_away_the_others(row):
    x = field(6000, 200, strength=1).astype(np.float32)
    x[row] = 2000
    model = PPCA(10, solver="covariance").fit(x)
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, 10)[0], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", ["anomalies", "constant columns", "repeated sample"])
def test_a_few_zero_eigenvalues_do_not_mislead_mle(case, dtype):
    x = field(120, 600, rank=3).astype(dtype)
    if case == "anomalies":
        x = x - np.tile(x.reshape(10, 12, -1).mean(axis=0), (10, 1))
    elif case == "constant columns":
        x = np.pad(x[:, :20], [(0, 0), (0, 30)], constant_values=7)
    else:
        x[5] = x[4]
    assert PPCA("mle").fit(x).n_components_ == 3


@pytest.mark.parametrize("rank", [1, 4, 8, 9])
def test_mle_finds_the_exact_rank_of_data_without_noise(rank):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, rank)) @ rng.normal(size=(rank, 10))
    assert PPCA("mle").fit(x).n_components_ == rank


@pytest.mark.parametrize("shape", [(500, 20), (60, 300)])
@pytest.mark.parametrize("size", np.geomspace(1e5, 1e12, 8))
@pytest.mark.parametrize(("q", "solver"), [("mle", "auto"), *((4, name) for name in SOLVERS)])
def test_one_huge_column_gives_the_right_answer_or_an_error(q, solver, size, shape):
    x = field(*shape, rank=3)
    x[:, 7] = size * np.random.default_rng(5).normal(size=len(x))
    if size > 2e6:
        with pytest.raises(ValueError, match=r'Feature 7 varies at least .* scale="std"'):
            PPCA(q, solver=solver).fit(x)
        return
    values, _, noise = svd_fit(x, 4)
    model = PPCA(q, solver=solver).fit(x)
    np.testing.assert_allclose(model.explained_variance_, values, rtol=1e-4)
    np.testing.assert_allclose(model.noise_variance_, noise, rtol=1e-4)


def test_a_field_without_noise_may_have_tiny_tails():
    place, time = np.linspace(-12, 12, 80), np.linspace(0, 9, 50)[:, None]
    x = np.exp(-(place**2)) * (np.cos(time) + place * np.sin(2 * time))
    np.testing.assert_allclose(PPCA().fit(x).explained_variance_[:2], svd_fit(x, 2)[0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(700, 500), (500, 700)])
def test_components_in_the_noise_converge_after_the_strong_ones_have_settled(
    shape, dtype, small_strips
):
    x = field(*shape, rank=20, strength=10).astype(dtype)
    model = PPCA(40, solver="krylov").fit(x)
    values, axes, _ = svd_fit(x, 40)
    np.testing.assert_allclose(model.explained_variance_, values, rtol=1e-4)
    np.testing.assert_allclose(np.abs(np.vecdot(model.components_[:20], axes[:20])), 1, atol=1e-6)
