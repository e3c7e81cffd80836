"""Tables of every library are read by their columns' names."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from ppca_dask import PPCA, load, write_table
from tests.solvers.helpers import field, with_gaps

X = with_gaps(field(60, 6, rank=2).round(), 0.1)
TABLE = pd.DataFrame(X, columns=list("abcdef")).astype({"a": "Int64", "b": "Float32"})
LIBRARIES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.table(frame).replace_schema_metadata(),
    "record batch": pa.RecordBatch.from_pandas,
    "arrow with an index": lambda frame: pa.table(frame.set_axis(np.arange(len(frame)) ** 2)),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}
every_library = pytest.mark.parametrize("table", LIBRARIES.values(), ids=LIBRARIES)


@every_library
@pytest.mark.filterwarnings("error")
def test_columns_are_matched_by_name_and_nulls_are_gaps(table, tmp_path):
    expected, backwards = PPCA(2).fit(X), table(TABLE.iloc[:, ::-1])
    PPCA(2).fit(table(TABLE)).save(tmp_path / "m")
    for model in (load(tmp_path / "m"), PPCA(2).fit(TABLE)):
        assert list(model.feature_names_in_) == list("abcdef")
        assert_allclose(model.project(backwards), expected.project(X), atol=1e-7)
        assert_allclose(model.impute(backwards), expected.impute(X)[:, ::-1], atol=1e-7)
    with pytest.raises(ValueError, match="the data has 'z'"):
        model.transform(table(TABLE.rename(columns={"a": "z"})))


@every_library
@pytest.mark.parametrize("value", ["007", pd.Timestamp("2000")])
def test_a_column_that_holds_no_numbers_is_named(table, value):
    with pytest.raises(ValueError, match=r"columns \['g'\] must hold real numbers"):
        PPCA(2).fit(table(TABLE.assign(g=value)))


@every_library
def test_a_table_of_scores_says_which_components_it_holds(table, tmp_path):
    model = PPCA(2).fit(X)
    z = model.transform(X)
    scores = table(pd.DataFrame({"ppca1": z[:, 1], "ppca0": z[:, 0]}))
    write_table(scores, tmp_path / "s.csv")
    assert_allclose(pd.read_csv(tmp_path / "s.csv")[["PC1", "PC2"]], z)
    assert_allclose(model.inverse_transform(scores), model.mean_ + z @ model.loadings_)


@pytest.mark.parametrize("prefix", ["PC", "RC", "F"])
def test_components_keep_their_names_through_a_table(prefix, tmp_path):
    scores = pd.DataFrame({f"{prefix}3": [1.0, 2.0], f"{prefix}1": [3.0, 4.0]})
    write_table(scores, tmp_path / "s.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "s.csv").iloc[:, 1:], scores)
