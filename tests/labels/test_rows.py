"""The scores of a DataFrame are a plain array, and are still written with its index."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ppca_dask import PPCA, FactorAnalysis, write_plink, write_table
from tests.solvers.helpers import field

TABLE = pd.DataFrame(field(30, 6, rank=2), pd.Index([f"s{i}" for i in range(30)], name="person"))


def written(scores, folder):
    write_table(scores, folder / "s.csv", overwrite=True)
    return pd.read_csv(folder / "s.csv", index_col=0)


@pytest.mark.parametrize("method", ["transform", "project", "fit_transform"])
def test_a_table_of_scores_names_the_samples(method, tmp_path):
    scores = getattr(PPCA(2).fit(TABLE), method)(TABLE)
    assert type(scores) is np.ndarray
    table = written(scores, tmp_path)
    pd.testing.assert_index_equal(table.index, TABLE.index)
    assert_allclose(table, scores)
    pd.testing.assert_index_equal(written(scores[:, :1], tmp_path).index, TABLE.index)


def test_names_never_go_to_other_rows(tmp_path):
    scores = PPCA(2).fit_transform(TABLE)
    for others in (scores[::-1], scores[3:], scores[np.argsort(scores[:, 0])], scores.T):
        assert list(written(others, tmp_path).index) == list(range(len(others)))


def test_samples_may_be_the_columns(tmp_path):
    scores = PPCA(2, sample_dims=1).fit_transform(TABLE.T)
    assert list(written(scores, tmp_path).index) == list(TABLE.index)


def test_a_dask_frame_names_its_samples(tmp_path):
    lazy = dd.from_pandas(TABLE, npartitions=3, sort=False)
    model = PPCA(2).fit(lazy)
    table = written(model.project(lazy), tmp_path)
    assert list(table.index) == list(TABLE.index)
    assert_allclose(table, model.project(TABLE), atol=1e-9)
    write_plink(model, lazy, tmp_path / "p")
    assert list(pd.read_table(tmp_path / "p.eigenvec")["#IID"]) == list(TABLE.index)


def test_an_index_of_several_levels_becomes_columns(tmp_path):
    index = pd.MultiIndex.from_product([list("abc"), range(10)], names=["site", "visit"])
    table = written(PPCA(2).fit_transform(TABLE.set_axis(index)), tmp_path)
    assert table.set_index("visit", append=True).index.equals(index)


@pytest.mark.parametrize("data", [TABLE, TABLE.to_numpy(), da.from_array(TABLE.to_numpy(), 10)])
def test_only_principal_axes_are_called_pc(data, tmp_path):
    rotated, factors = PPCA(2, rotation="varimax").fit(data), FactorAnalysis(2).fit(data)
    methods = {"RC": rotated.transform, "PC": rotated.project, "F": factors.transform}
    for prefix, method in methods.items():
        table = written(method(data), tmp_path)
        assert list(table) == [f"{prefix}1", f"{prefix}2"]
        assert table.index.equals(getattr(data, "index", pd.RangeIndex(30)))
