"""Tables in, and tables out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA

FEATURES = ["a", "b", "c", "d"]


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    values = random.normal(size=(40, 1)) * [1, 2, 3, 4] + 0.2 * random.normal(size=(40, 4))
    values[random.random(values.shape) < 0.1] = np.nan
    table = pd.DataFrame(values, columns=FEATURES)
    table.insert(0, "id", [f"P{number}" for number in range(40)])
    table.insert(3, "site", ["Köln", "Oslo, N"] * 20)
    return table


def save(table, name):
    if name.endswith(".parquet"):
        table.to_parquet(name, row_group_size=16)
    else:
        table.to_csv(name, sep="," if name.endswith(".csv") else "\t", index=False)


def read(name):
    if name.endswith(".parquet"):
        return pd.read_parquet(name)
    return pd.read_csv(
        name, sep="," if name.endswith(".csv") else "\t", float_precision="round_trip"
    )


@pytest.mark.parametrize(
    ("given", "made"), [("csv", "parquet"), ("parquet", "tsv"), ("tsv", "csv")]
)
@pytest.mark.parametrize("chosen", [FEATURES, ["a", "b", "d"]], ids=["all", "some"])
def test_scores_and_fills_are_those_of_the_data_frame(run, table, given, made, chosen):
    save(table, f"in.{given}")
    flags = " ".join(f"--variable {name}" for name in chosen) * (chosen != FEATURES)
    run(f"fit in.{given} -k 1 --prior none -o m.nc --scores scores.{made} {flags}")
    run(f"impute m.nc in.{given} -o filled.{made}")
    model = PPCA(1, prior=None).fit(table[chosen])
    scores, filled = read(f"scores.{made}"), read(f"filled.{made}")
    assert_array_equal(scores[["id", "site"]], table[["id", "site"]])
    assert_allclose(scores["PC1"], model.transform(table[chosen])[:, 0], atol=1e-6)
    assert list(filled) == [*table, *(f"{name}_std" for name in chosen)]
    expected, std = model.impute(table[chosen], return_std=True)
    assert_allclose(filled[chosen], expected, atol=1e-6)
    assert_allclose(filled.filter(like="_std"), std, atol=1e-6)
    assert filled[[*table]].astype(object).where(table.notna()).equals(table.astype(object))


def test_a_table_of_numbers_alone_gains_no_column_of_labels(run, table):
    save(table[FEATURES], "in.csv")
    run("fit in.csv -k 1 -o m.nc")
    run("impute m.nc in.csv -o filled.csv")
    assert list(read("filled.csv")) == [*FEATURES, *(f"{name}_std" for name in FEATURES)]


def test_a_model_of_a_data_frame_takes_a_file_with_its_columns_in_another_order(run, table):
    (model := PPCA(1).fit(table[FEATURES])).save("m.zarr")
    save(table[table.columns[::-1]], "in.csv")
    run("transform m.zarr in.csv -o scores.csv")
    assert_allclose(read("scores.csv")["PC1"], model.transform(table[FEATURES])[:, 0])


def test_a_field_is_filled_into_a_long_table(run, store, model):
    for name in "filled.csv", "filled.nc":
        run("impute", model, store, "--variable cloudy -o", name)
    expected = xr.load_dataset("filled.nc").to_dataframe().reset_index()
    assert_array_equal(read("filled.csv").iloc[:, 1:], expected.iloc[:, 1:])
