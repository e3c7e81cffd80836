"""The estimators as scikit-learn, and its users, expect them."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from ppca_dask import PPCA, FactorAnalysis, write_table
from tests.inference.dense import counting, draw
from tests.inputs.test_inputs import dataset, field, frame

both = pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
X = draw()


@both
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(estimator):
    check_estimator(estimator())


@both
def test_search_finds_the_true_rank_through_gaps(estimator):
    x = draw(n=300, q=2, holes="gappy")
    search = GridSearchCV(estimator(tol=1e-3), {"n_components": [1, 2]}, cv=2, error_score="raise")
    assert search.fit(x).best_params_ == {"n_components": 2}


@both
def test_pipeline_with_pandas_output(estimator):
    x = frame(draw(holes="gappy")[1:])
    x["e"] = X[1:, 4]
    steps = make_pipeline(StandardScaler(), estimator(3), LinearRegression())
    steps.set_output(transform="pandas").fit(x, X[1:, 4])
    assert steps.score(x, X[1:, 4]) > 0.7
    scores, model = steps[:2].transform(x), steps[1]
    assert list(scores) == [f"{estimator.__name__.lower()}{i}" for i in range(3)]
    assert scores.index.equals(x.index)
    assert model.project(x).columns.equals(scores.columns)
    for result in (*model.impute(x, return_std=True), model.reconstruct(x)):
        assert result.index.equals(x.index)
        assert result.columns.equals(x.columns)
    with pytest.raises(ValueError, match="same order"):
        model.impute(x.iloc[:, ::-1])


@pytest.mark.parametrize("x", [X, frame(X)], ids=["array", "frame"])
def test_pandas_output_remembers_what_its_components_are(x, tmp_path):
    model = PPCA(2, rotation="varimax").set_output(transform="pandas")
    write_table(model.fit_transform(x), tmp_path / "scores.csv")
    assert list(pd.read_csv(tmp_path / "scores.csv"))[1:] == ["RC1", "RC2"]


@both
def test_clone_and_pickle_of_a_labelled_model(estimator):
    x = field(X).chunk(time=20)
    model = estimator(2, weights=x["lon"] + 1, rotation="varimax").fit(x)
    expected = model.transform(x)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(model)).transform(x), expected)
    xr.testing.assert_identical(clone(model).fit_transform(x), expected)


def test_weights_follow_column_names():
    weights = pd.Series(np.arange(1.0, 13), frame(X).columns)
    expected = PPCA(2, weights=weights.to_numpy()).fit(frame(X)).components_
    for given in (weights[::-1], dict(weights[::-1]), weights.reset_index(drop=True)):
        assert_array_equal(PPCA(2, weights=given).fit(frame(X)).components_, expected)
    labelled = xr.DataArray(frame(X))
    assert_allclose(PPCA(2, weights=weights[::-1]).fit(labelled).components_, expected)


def test_tables_and_labelled_arrays_match_by_name():
    expected, table = PPCA(2).fit_transform(X), frame(X)
    assert_allclose(PPCA(2).fit(table).transform(xr.DataArray(table)[:, ::-1]), expected)
    assert_allclose(PPCA(2).fit(xr.DataArray(table)).transform(table.iloc[:, ::-1]), expected)
    assert_allclose(PPCA(2).fit_transform(table.rename(columns={"b": "a"})), expected)


def test_columns_of_objects_and_categories_that_hold_numbers():
    x = frame(draw(holes="gappy").round())
    mixed = x.astype({"a": object, "b": "category", "c": "Int64"})
    mixed["a"] = mixed["a"].where(x["a"].notna(), None)
    assert_allclose(PPCA(2).fit(mixed).components_, PPCA(2).fit(x).components_, atol=1e-9)
    assert mixed["b"].dtype == "category"


def test_partial_fit_from_single_samples_and_reordered_batches():
    model = PPCA(3, scale="std", rotation="varimax")
    whole = clone(model).fit(field(X))
    model.partial_fit(field(X)[:1]).partial_fit(field(X)[1])
    with pytest.raises(NotFittedError, match="more samples than components"):
        model.to_dataset()
    model.partial_fit(field(X)[2:30, ::-1].T)
    with pytest.raises(ValueError, match="only complete samples"):
        model.partial_fit(field(draw(holes="gappy")))
    model.partial_fit(field(X)[30:].chunk(lon=1))
    xr.testing.assert_allclose(model.loadings_, whole.loadings_)
    assert model.log_likelihood_ == pytest.approx(whole.log_likelihood_)
    with pytest.raises(ValueError, match='fitted by "gram"'):
        PPCA(2, solver="gram").fit(X).set_params(solver="auto").partial_fit(X)


def test_editing_a_result_leaves_the_model_alone():
    model = PPCA(2).fit(field(X))
    before = model.reconstruct(field(X)), model.summary()
    for result in (model.regression_maps(), model.eigenvalue_errors()):
        result[0] *= -2
    model.to_dataset()["mean"][:] = 0
    xr.testing.assert_identical(model.reconstruct(field(X)), before[0])
    assert model.summary() == before[1]


def test_plan_reads_nothing():
    with counting() as calls:
        plan = PPCA(2).plan(da.from_array(X, 10) + 1)
    assert (plan.solver, plan.passes, calls) == ("covariance", 1, [])


def test_views_keep_names_as_text():
    name = "<script>alert(1)</script>"
    model = PPCA(2).fit(field(X).rename(name).rename(lat="<b>y"))
    for html in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        assert "&lt;script&gt;" in html
        assert "<script>" not in html
        assert "<b>y" not in html
    assert name in model.summary()
    assert "PPCA" in PPCA(2)._repr_html_()


def with_infinity(x):
    x = x.copy()
    x[7, 3] = np.inf
    return x


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (with_infinity(X), "infinity"),
        (da.from_array(with_infinity(X), 5), "infinity"),
        (X[:, 0], "Reshape your data"),
        (da.from_array(X[:, 0]), "Reshape your data"),
        (field(X)[:, 0, 0], "expand_dims"),
        (field(X)[:0], "no points along 'time'"),
        (X[:1], "at least 2 samples"),
        (X * np.nan, "Nothing is observed"),
        (X * 0, "no variance"),
        (X + 1j, "Complex"),
        (da.from_array(X + 1j), "complex128, but must hold real"),
        (field(X + 1j), "'t' holds values of type complex"),
        (X.astype(str), "strings"),
        (field(X.astype(str)), "real numbers"),
        (frame(X).assign(name="x"), r"\['name'\] must hold real"),
        (frame(X).assign(postcode="01234"), r"\['postcode'\] must hold real"),
        (frame(X).assign(day=pd.Timestamp("2000")), r"\['day'\] must hold real"),
        (dataset(X).assign(depth=("y", [1, 2])), r"\['depth'\] lack the sample"),
        (field(X).rename(lat="component"), "Rename it"),
        (field(X).assign_coords(component=("lat", [1, 2, 3])), "Rename it"),
        ("sst.zarr", "open_data"),
        (zarr.group(), "open_data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_named(data, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        PPCA(2).fit(data)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_components", value) for value in (0, 13, 1.0, True, "auto", [2])),
        *(("weights", value) for value in ("cos", [1, 2], -1, np.nan, ["a"], 1j, {"u": 1})),
        ("weights", field(X)),
        *(("sample_dims", value) for value in ("Time", 0, (), ("time", "lat", "lon"))),
        ("solver", "svd"),
        ("scale", True),
        ("rotation", "promax"),
        ("prior", False),
        ("tol", -1),
        ("max_iter", 0),
        ("random_state", "a"),
        ("memory_limit", "lots"),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        PPCA(2).set_params(**{name: value}).fit(field(X))


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda model: model.transform(X[:, 1:]), "11 features"),
        (lambda model: model.transform(X.reshape(-1, 4, 3)), "Transpose"),
        (lambda model: model.score_samples(with_infinity(X)), "infinity"),
        (lambda model: model.project(model.components_), "Rename it"),
        (lambda model: model.score(X * np.nan), "Nothing is observed"),
        (lambda model: model.inverse_transform(X), "2 components"),
        (lambda model: model.reconstruct(X, [2]), "from 0 to 1"),
        (lambda model: model.sample(0), "n_samples=0"),
        (lambda model: model.sample(5, chunks=0), "chunks=0"),
        (lambda model: model.sample(5, chunks=(2, 2)), "each of the features' dimensions"),
        (lambda model: model.eigenvalue_errors(0), "n_effective=0"),
    ],
)
def test_bad_calls_are_named(call, complaint):
    with pytest.raises(ValueError, match=complaint):
        call(PPCA(2).fit(field(X)))
    with pytest.raises(NotFittedError):
        call(PPCA(2))
