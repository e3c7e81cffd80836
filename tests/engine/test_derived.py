"""Arrays that users derive from a store are read no more than they must be, and stay bounded."""

import dask
import dask.array as da
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, open_data
from ppca_dask.engine.stored import reader_of
from ppca_dask.preprocessing import Anomalies
from tests.inference.stores import CountingStore
from tests.memory import peak_growth
from tests.preprocessing.fields import eigenvalues, field

REDUCTIONS = {
    "monthly": lambda x: x.resample(time="MS").mean(),
    "yearly": lambda x: x.resample(time="YS").mean(),
    "coarsened": lambda x: x.coarsen(time=20, boundary="trim").mean(),
    "grouped": lambda x: x.groupby("time.month").mean().rename(month="time"),
}


@pytest.fixture(scope="module")
def daily(tmp_path_factory):
    """A store of 175 MB, and the few columns that it repeats."""
    small = field(2190, "D").astype("f4").stack(cell=["lat", "lon"]).reset_index("cell", drop=True)
    path = tmp_path_factory.mktemp("daily")
    tiled = da.tile(da.from_array(small.values, (40, -1)), (1, 1000)).rechunk((40, -1))
    large = xr.DataArray(tiled, small.coords, small.dims, "sst")
    large.to_zarr(path, encoding={"sst": {"compressors": None}})
    return path, small


@pytest.mark.parametrize("name", REDUCTIONS)
def test_means_along_time_keep_to_the_limit(daily, name):
    path, small = daily
    means, model = REDUCTIONS[name](open_data(path)), PPCA(2, memory_limit="50MB")
    expected = 1000 * eigenvalues(REDUCTIONS[name](small.astype("f8")), 2)
    peak, scores = peak_growth(lambda: model.fit(means).project(means).compute())
    assert peak < 50e6
    assert_allclose(model.explained_variance_, expected, 1e-3)
    assert_allclose(scores.var("time"), expected, 1e-3)


@pytest.mark.parametrize("opener", [lambda s: xr.open_zarr(s, chunks=None)["sst"], open_data])
def test_a_strided_selection_reads_only_its_chunks(opener):
    store, x = CountingStore(), field(480, "h")
    x.to_zarr(store, encoding={"sst": {"chunks": (1, 4, 5)}})
    model = PPCA(2).fit(opener(store)[::24].chunk(time=10))
    assert list(store.reads.values()) == [1] * 20
    assert_allclose(model.explained_variance_, eigenvalues(x[::24], 2), 1e-10)


def test_a_climatology_of_small_groups_is_computed_once():
    store, x = CountingStore(), xr.concat([field(96)] * 100, "lon")
    x.to_zarr(store, encoding={"sst": {"chunks": (1, 4, 500)}})
    months = open_data(store).groupby("time.month")
    model = PPCA(2, memory_limit=x.nbytes).fit(months - months.mean())
    assert max(store.reads.values()) <= model.report_.passes
    months = x[..., :5].groupby("time.month")
    assert_allclose(model.explained_variance_, 100 * eigenvalues(months - months.mean(), 2), 1e-6)


@pytest.fixture(scope="module")
def opened():
    store, x = CountingStore(), field(12)
    x.chunk(time=5, lat=3, lon=2).to_zarr(store)
    return open_data(store), x


@given(st.slices(12), st.lists(st.integers(0, 3), min_size=1), st.slices(5))
def test_any_selection_of_an_opened_array_is_numpys(opened, time, lat, lon):
    data, x = opened
    assert_array_equal(data[time][:, lat][..., lon], x[time][:, lat][..., lon])


def test_an_opened_array_keeps_its_reader_until_it_is_changed(opened):
    data, x = opened
    assert reader_of(data[2:9:2, [0, 3]].copy().data)
    changed = data.copy()
    changed[:, 2] = 0
    assert_allclose(PPCA(2).fit(changed).mean_[2], 0)
    assert_array_equal(data, x)


def test_a_climatology_of_a_derived_array_is_held_once(daily):
    data = open_data(daily[0])[:731].chunk(time=-1, cell=500).persist() * 1
    model = PPCA(2, memory_limit="60MB", preprocess=[Anomalies("dayofyear")])
    assert peak_growth(lambda: model.fit(data))[0] < 60e6


@pytest.mark.parametrize(
    "select",
    [lambda x: x[::7], lambda x: x[100:], lambda x: x.sel(time=x["time.season"] == "DJF")],
)
def test_results_of_a_selection_can_be_stored(daily, select):
    data = select(open_data(daily[0])[..., :4000])
    model = PPCA(2, memory_limit="8MB").fit(data[:50])
    for result in model.transform(data), model.reconstruct(data)[..., :20]:
        result.to_dataset(name="x").to_zarr(store := {})
        assert_array_equal(xr.open_zarr(store)["x"], result)


@pytest.mark.parametrize("threads", [1, 32])
def test_scores_line_up_with_the_inputs_blocks(threads):
    x = da.random.default_rng(0).random((9000, 100), chunks=((2000, 3000, 4000), -1))
    with dask.config.set(num_workers=threads):
        assert PPCA(2).fit(x[:100]).score_samples(x).chunks == x.chunks[:1]
