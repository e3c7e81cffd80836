"""The steps for single cells, against dense float64 arithmetic."""

import pickle

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ppca_dask import PPCA, FactorAnalysis, load, open_data
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.tiles import Tiling
from ppca_dask.inputs.samples import Samples
from ppca_dask.preprocessing import HighlyVariable, KeepFeatures, LogNormalize, Standardize
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.pipeline import Lesson
from tests.memory import peak_growth
from tests.preprocessing.cells import (
    annotated,
    counts,
    log_normalized,
    principal,
    standardized,
    variable_genes,
)

X = counts()
# So low a limit clips zeros too, in the genes that most cells have.
RECIPE = [LogNormalize(1e4), HighlyVariable(40), Standardize(clip=1.5)]
GENES = variable_genes(log_normalized(X, 1e4), 40)
ANALYSED = standardized(log_normalized(X, 1e4)[:, GENES], 1.5)


def in_blocks(x, chunks, container=np.asarray):
    return da.from_array(x, chunks).map_blocks(container, meta=container(x[:0, :0]))


def twice_and_unsorted(x):
    """With each count split between two entries."""
    halves = sparse.csr_array(np.hstack([x - x // 2, x // 2]))
    return sparse.csr_array((halves.data, halves.indices % x.shape[1], halves.indptr), x.shape)


FORMS = {
    "dense": np.array,
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "integers": lambda x: sparse.csr_array(x.astype("u2")),
    "duplicates": twice_and_unsorted,
    "rows": lambda x: in_blocks(x, (70, -1)),
    "squares": lambda x: in_blocks(x, (70, 40)),
    "sparse rows": lambda x: in_blocks(x, (70, -1), sparse.csr_array),
    "sparse squares": lambda x: in_blocks(x, (70, 40), sparse.csc_array),
    "anndata": annotated,
}


def labelled(x):
    return xr.DataArray(x, {"var": [f"gene{j}" for j in range(x.shape[1])]}, ("obs", "var"))


def assert_analyses(model, x, expected, rtol=1e-9):
    values, scores = principal(expected, model.n_components_)
    assert_allclose(model.explained_variance_, values, rtol)
    assert_allclose(np.abs(model.project(x)), scores, atol=max(100 * rtol, 1e-5))


@pytest.mark.parametrize("form", FORMS)
def test_the_recipe_in_every_form(form):
    assert (ANALYSED[X[:, GENES] == 0] == -1.5).any()
    x = FORMS[form](X)
    before = pickle.dumps(x.data if sparse.issparse(x) else X)
    model = PPCA(5, preprocess=RECIPE).fit(x)
    assert_array_equal(~np.isnan(model.mean_), GENES)
    assert_analyses(model, x, ANALYSED)
    assert pickle.dumps(x.data if sparse.issparse(x) else X) == before


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "em"])
@pytest.mark.parametrize("form", ["csr", "sparse squares"])
def test_every_solver(form, solver):
    model = PPCA(3, preprocess=RECIPE, solver=solver, tol=1e-8).fit(x := FORMS[form](X))
    assert_analyses(model, x, ANALYSED, 1e-7)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    form=st.sampled_from(list(FORMS)),
    target=st.sampled_from([None, 1, 500.0]),
    n=st.sampled_from([None, 8, 30, 1000]),
    clip=st.sampled_from(["no step", None, 0.8, 10]),
)
def test_any_choice_of_steps(seed, form, target, n, clip):
    x = counts(61 + seed % 2, 50, seed)
    steps, expected = [LogNormalize(target)], log_normalized(x, target)
    if n:
        steps, expected = [*steps, HighlyVariable(n)], expected[:, variable_genes(expected, n)]
    if clip != "no step":
        steps, expected = [*steps, Standardize(clip)], standardized(expected, clip)
    model = PPCA(2, preprocess=steps).fit(given := FORMS[form](x))
    assert_analyses(model, given, expected, 1e-7)


@pytest.mark.parametrize("form", ["dense", "csc", "duplicates"])
def test_steps_in_other_orders(form):
    kept = np.arange(X.shape[1]) % 3 > 0
    steps = [KeepFeatures(kept), LogNormalize(), Standardize(3), KeepFeatures(max_missing=0)]
    model = PPCA(3, preprocess=steps).fit(x := FORMS[form](X))
    assert_analyses(model, x, standardized(log_normalized(X[:, kept]), 3))
    model = PPCA(3, preprocess=[HighlyVariable(40)]).fit(
        (sparse.csc_array if form == "csc" else np.array)(log_normalized(X, 1e4))
    )
    assert_array_equal(~np.isnan(model.mean_), GENES)


@pytest.mark.parametrize("form", ["csr", "squares"])
def test_genes_that_tie_with_the_last_are_all_kept(form):
    x = np.hstack([X, X[::-1]])
    x = log_normalized(np.vstack([x, np.roll(x, X.shape[1], axis=1)]), 1e4)
    kept = ~np.isnan(PPCA(2, preprocess=[HighlyVariable(31)]).fit(FORMS[form](x)).mean_)
    assert kept.sum() == 32
    assert_array_equal(kept, variable_genes(x, 31))


@pytest.mark.parametrize("form", ["dense", "csr"])
def test_a_weight_counts_as_repeats(form):
    weights = np.arange(len(X)) % 4
    steps = [LogNormalize(), *RECIPE[1:]]
    model = PPCA(3, preprocess=steps).fit(FORMS[form](X), sample_weight=weights)
    logged = log_normalized(X.repeat(weights, axis=0))
    expected = standardized(logged[:, variable_genes(logged, 40)], 1.5)
    assert_allclose(model.explained_variance_, principal(expected, 3)[0], 1e-9)


def test_a_saved_model_takes_new_cells_as_it_took_its_own(tmp_path):
    old, new = X[:160], X[160:]
    PPCA(4, preprocess=[LogNormalize(), *RECIPE[1:]]).fit(labelled(old)).save(tmp_path / "m")
    model = load(tmp_path / "m")
    totals = old.sum(axis=1)
    logged, fresh = (log_normalized(x, np.median(totals[totals > 0])) for x in (old, new))
    genes = variable_genes(logged, 40)
    centre = standardized(logged[:, genes], 1.5).mean(axis=0)
    analysed = standardized(fresh[:, genes], 1.5, like=logged[:, genes])
    expected = (analysed - centre) @ model.components_.values[:, genes].T
    assert_allclose(model.project(labelled(new)), expected, atol=1e-9)

    # In another order, beside genes that the model has never met.
    order = np.random.default_rng(0).permutation(X.shape[1] + 20)
    for container in sparse.csr_matrix, sparse.csc_matrix, np.array:
        cells = annotated(np.hstack([new, new[:, :20]]), container)[:, order].copy()
        assert_allclose(model.project(cells), expected, atol=1e-9)
    assert_allclose(model.project(open_data(cells).chunk(obs=30, var=50)), expected, atol=1e-9)


def test_absent_genes_do_not_inflate_the_rest():
    x = counts(600, 400)
    model = PPCA(3, preprocess=[LogNormalize(1e3)]).fit(labelled(x))
    present = np.random.default_rng(0).random(400) < 0.5
    scores = model.project(annotated(x)[:, present].copy()).values
    gappy = np.where(present, x, np.nan)
    for same in labelled(gappy), annotated(gappy), labelled(gappy).chunk(var=150):
        assert_allclose(model.project(same), scores, atol=1e-8)

    # As well as if each cell's whole total were known, and better than by the total that is left.
    def error(logged):
        shifted, axes = logged - model.mean_.values[present], model.components_.values[:, present]
        return np.linalg.lstsq(axes.T, shifted.T)[0].T - model.project(labelled(x)).values

    whole = model.project(labelled(x)).values
    assert np.std(scores - whole) < 1.2 * error(log_normalized(x, 1e3)[:, present]).std()
    assert np.std(scores - whole) < 0.7 * error(log_normalized(x[:, present], 1e3)).std()


def test_gaps_in_training_counts():
    x = counts(400, 60)
    gappy = np.where(np.random.default_rng(0).random(x.shape) < 0.03, np.nan, x)
    steps = [LogNormalize(1e3), Standardize(10)]
    whole, *models = (
        PPCA(3, preprocess=steps).fit(given)
        for given in (x, gappy, sparse.csr_array(gappy), in_blocks(gappy, (150, 25)))
    )
    for model in models:
        assert_allclose(model.explained_variance_, whole.explained_variance_, 0.03)
        assert_allclose(model.explained_variance_, models[0].explained_variance_, 3e-3)


def test_standardize_is_undone_and_log_normalize_says_that_it_cannot_be():
    x = X[:, 4:12] + 1e6
    model = PPCA(8, preprocess=[Standardize()]).fit(sparse.csr_array(x))
    assert_allclose(model.explained_variance_, principal(standardized(x), 8)[0], 1e-7)
    assert_allclose(model.reconstruct(sparse.csr_array(x)), x, rtol=0, atol=1e-6)
    with pytest.raises(ValueError, match="LogNormalize cannot be undone"):
        PPCA(2, preprocess=RECIPE).fit(X).reconstruct(X)


def test_other_ways_to_fit():
    x, expected = sparse.csr_array(X), FactorAnalysis(2).fit(ANALYSED)
    factors = FactorAnalysis(2, preprocess=RECIPE).fit(x)
    assert_allclose(factors.log_likelihood_, expected.log_likelihood_, 1e-4)
    assert PPCA("cv", preprocess=RECIPE).fit(x).n_components_ == 3
    assert (
        PPCA("mle", preprocess=RECIPE).fit(x).n_components_
        == PPCA("mle").fit(ANALYSED).n_components_
    )
    batches = PPCA(3, preprocess=[LogNormalize(1e4)]).partial_fit(x[:100]).partial_fit(x[100:])
    assert_analyses(batches, x, log_normalized(X, 1e4))
    with pytest.raises(ValueError, match="no step that learns"):
        PPCA(3, preprocess=[LogNormalize()]).partial_fit(x)


@pytest.mark.parametrize(
    ("step", "x", "message"),
    [
        (LogNormalize(), X - 1, "needs counts, but the data has the value -1"),
        (LogNormalize(), 0 * X, "every value is zero"),
        (LogNormalize(), np.where(X == 7, np.inf, X), "infinity"),
        (HighlyVariable(5), X, "Put LogNormalize before it"),
        (HighlyVariable(5), 0 * X, "no feature that varies"),
        (Standardize(3), np.where(X == 7, np.inf, X), "infinity"),
    ],
)
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_values_that_a_step_cannot_take(step, x, message, container):
    with pytest.raises(ValueError, match=message):
        PPCA(2, preprocess=[step]).fit(container(x))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["csr", "squares"])
def test_logarithms_that_pass_for_counts_are_doubted(form):
    PPCA(2, preprocess=[LogNormalize()]).fit(FORMS[form](X / 3))
    with pytest.warns(UserWarning, match="holds small fractions"):
        PPCA(2, preprocess=[LogNormalize()]).fit(FORMS[form](log_normalized(X)))
    model = PPCA(2, preprocess=[LogNormalize()]).fit(FORMS[form](X))
    np.asarray(model.project(FORMS[form](X)))
    with pytest.warns(UserWarning, match="The model was fitted on counts"):
        np.asarray(model.project(FORMS[form](log_normalized(X))))


@pytest.mark.parametrize("step", [LogNormalize, HighlyVariable, Standardize])
@pytest.mark.parametrize("value", [0, -1, np.nan, True, "10"])
def test_parameters_that_make_no_sense(step, value):
    with pytest.raises(ValueError, match="must be a"):
        step(value)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_file_larger_than_the_limit(tmp_path, layout):
    """Dense, it would take 20 times the limit, and 5 times that for the scatter of all genes."""
    rng = np.random.default_rng(0)
    base = sparse.csr_array(counts(600, 12_000) * (rng.random((600, 12_000)) < 0.07), dtype="f4")
    logged = log_normalized(base.toarray().astype(float), 1e4)
    genes, copies = variable_genes(logged, 300), 28
    cells = annotated(
        np.empty((600 * copies, 12_000), "V0"), lambda _: sparse.vstack([base] * copies)
    )
    cells.X = cells.X.asformat(layout)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    x, steps = (
        open_data(tmp_path / "cells.h5ad"),
        [LogNormalize(1e4), HighlyVariable(300), Standardize(5)],
    )

    def work():
        model = PPCA(5, preprocess=steps, memory_limit="40MB").fit(x)
        return model, model.project(x).values

    peak, (model, scores) = peak_growth(work)
    assert peak < 40e6 < (tmp_path / "cells.h5ad").stat().st_size
    expected = principal(standardized(np.tile(logged[:, genes], (copies, 1)), 5), 5)
    assert_allclose(model.explained_variance_, expected[0], 1e-5)
    assert_allclose(np.abs(scores), expected[1], atol=1e-3)


def test_rows_that_the_limit_cuts():
    x = np.tile(counts(8, 500), 100)
    samples = Samples.to_fit(blocks := in_blocks(x, (1, -1)), None)
    lesson = Lesson.of([LogNormalize(1e6), HighlyVariable(2000)], Data(samples, blocks))
    with Stream(samples.matrix, Resources(1, 11e6, 11e6), False) as stream:
        assert not Tiling.for_sums(samples.matrix, stream.resources, lesson.nbytes).whole_rows
        kept = lesson.learn(stream).kept
    assert_array_equal(kept, variable_genes(log_normalized(x, 1e6), 2000))


def test_real_cells(data_dir):
    cells = open_data(data_dir / "pbmc_csr.zarr")
    model = PPCA(20, preprocess=[HighlyVariable(300), Standardize(10)]).fit(cells)
    genes = variable_genes(x := cells.values.astype(float), 300)
    assert_array_equal(model.mean_.notnull(), genes)
    assert_analyses(model, cells, standardized(x[:, genes], 10), 1e-5)
