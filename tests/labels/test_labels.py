"""Labels that are present are never ignored."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from ppca_dask import PPCA, FactorAnalysis, load, write_plink, write_table
from tests.solvers.helpers import field, svd_fit, with_gaps

X = field(60, 6, rank=2)
WEIGHTS = np.arange(1.0, 7)
COLUMNS = {
    "default": pd.RangeIndex(6),
    "integers": pd.RangeIndex(400, 406),
    "floats": pd.Index(np.linspace(0.1, 0.6, 6)),
    "levels": pd.MultiIndex.from_product([["u", "v"], [1, 2, 3]]),
    "gappy": pd.Index([1, 2, None, 4, 5, 6], "Int64"),
    "dates": pd.date_range("2000", periods=6),
}
TEXT = pd.DataFrame(X, [f"s{i}" for i in range(60)], list("abcdef"))


@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_of_any_type_are_matched(kind, tmp_path):
    frame = pd.DataFrame(X, columns=COLUMNS[kind])
    weights = pd.Series(WEIGHTS, frame.columns).iloc[::-1]
    PPCA(2, weights=weights).fit(frame).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert_allclose(model.explained_variance_, svd_fit(X * WEIGHTS, 2)[0])
    assert_allclose(model.transform(frame.iloc[:, ::-1]), model.transform(X))


def test_a_dask_frame_keeps_its_names_and_gaps():
    gappy = pd.DataFrame(with_gaps(X, 0.1), columns=TEXT.columns)
    lazy = dd.from_pandas(gappy.astype({"a": "Float64"}), npartitions=3)
    model = PPCA(2, weights=dict(zip("fedcba", WEIGHTS[::-1], strict=True))).fit(lazy)
    expected = PPCA(2, weights=WEIGHTS).fit(gappy.to_numpy())
    assert list(model.feature_names_in_) == list("abcdef")
    scores = model.transform(lazy[list("fedcba")]).compute()
    assert_allclose(scores, expected.transform(gappy.to_numpy()), atol=1e-8)


@pytest.mark.parametrize("column", [1j, "text"])
def test_a_dask_frame_must_hold_real_numbers(column):
    with pytest.raises(ValueError, match=r"columns \['g'\] must hold real numbers"):
        PPCA(2).fit(dd.from_pandas(TEXT.assign(g=column), npartitions=2))


def test_other_names_are_refused_but_plain_numbering_goes_by_position():
    model = PPCA(2).fit(xr.DataArray(X, {"time": range(60), "gene": list("abcdef")}))
    with pytest.raises(ValueError, match="the data has 'z'"):
        model.transform(TEXT.rename(columns={"a": "z"}))
    assert_allclose(model.transform(pd.DataFrame(X)), model.transform(X))


def test_a_dataarray_of_weights_is_matched_to_columns():
    weights = xr.DataArray(WEIGHTS, {"name": list("abcdef")})[::-1]
    assert_allclose(
        PPCA(2, weights=weights).fit(TEXT).explained_variance_, svd_fit(X * WEIGHTS, 2)[0]
    )


def test_weights_at_other_latitudes_are_refused():
    stations = xr.DataArray(X, {"lat": ("station", np.linspace(0, 80, 6))}, ("time", "station"))
    with pytest.raises(ValueError, match="'lat' differs from the weights'"):
        PPCA(2, weights=np.cos(np.deg2rad(stations.lat))[::-1]).fit(stations)


@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_a_frame_of_scores_says_which_components_it_holds(estimator, tmp_path):
    model = estimator(2).set_output(transform="pandas").fit(TEXT)
    scores = model.transform(TEXT)
    expected = model.mean_ + scores.to_numpy() @ model.loadings_
    assert_allclose(model.inverse_transform(scores.iloc[:, ::-1]), expected)
    write_table(scores.iloc[:, 1:], tmp_path / "s.csv")
    table = pd.read_csv(tmp_path / "s.csv", index_col=0)
    assert list(table.columns) == ["PC2" if estimator is PPCA else "F2"]
    second = model.mean_ + table.to_numpy() * model.loadings_[1]
    assert_allclose(model.inverse_transform(table), second)


def test_plink_files_name_a_frames_samples(tmp_path):
    write_plink(PPCA(2).fit(TEXT), TEXT, tmp_path / "p")
    assert list(pd.read_csv(tmp_path / "p.eigenvec", sep="\t")["#IID"]) == list(TEXT.index)


@pytest.mark.parametrize(
    "container",
    [
        lambda x: list(np.ma.masked_array(np.nan_to_num(x, nan=1e20), np.isnan(x))),
        lambda x: pd.DataFrame(x).astype(pd.SparseDtype(float, np.nan)),
    ],
    ids=["masked rows", "sparse columns"],
)
def test_gaps_survive_the_container(container):
    x = with_gaps(X, 0.1)
    assert_allclose(PPCA(2).fit(container(x)).loadings_, PPCA(2).fit(x).loadings_)
