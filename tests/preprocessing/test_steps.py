"""The steps give what xarray and NumPy give, in the fit and on later dates."""

import pickle
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from ppca_dask import PPCA, FactorAnalysis, load, open_data
from ppca_dask.cli import main
from ppca_dask.engine.tile import Change
from ppca_dask.preprocessing import Anomalies, Detrend, KeepFeatures, Log
from ppca_dask.preprocessing.step import Learnt, Step
from ppca_dask.preprocessing.sums import Wanted
from tests.inference.stores import CountingStore
from tests.preprocessing.fields import by_xarray, eigenvalues, field

BASE = ("2001", "2005-06")
PIPELINES = [
    [Anomalies()],
    [Anomalies("season", BASE)],
    [Detrend()],
    [Anomalies(base=BASE), Detrend()],
    [Detrend(), Anomalies()],
    [Log(), Anomalies(), Detrend()],
    [KeepFeatures(max_missing=0.1), Detrend(), Anomalies("season"), Detrend()],
]


def check(steps, training, later, data=None):
    """A model with the steps is the model of the data after them."""
    settings = {"prior": None, "tol": 1e-9}
    model = PPCA(2, preprocess=steps, **settings).fit(training if data is None else data)
    plain = PPCA(2, **settings).fit(by_xarray(steps, training))
    assert_allclose(model.explained_variance_, plain.explained_variance_, 1e-10)
    expected = plain.project(by_xarray(steps, training, later))
    assert_allclose(model.project(later), expected, 0, 1e-10 * float(abs(expected).max()))
    return model, plain


@pytest.mark.parametrize("steps", PIPELINES, ids=str)
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_complete_data(steps, calendar):
    x = field(calendar=calendar)
    model, _ = check(steps, x[:72], x[72:], x[:72].chunk(time=25, lon=2))
    assert_allclose(model.explained_variance_, eigenvalues(by_xarray(steps, x[:72]), 2), 1e-10)


@pytest.mark.parametrize("steps", PIPELINES, ids=str)
def test_gaps(steps):
    x = field(gaps=0.08)
    x[0] = np.nan
    model = PPCA(2, preprocess=steps).fit(x[:72].chunk(time=25, lon=2))
    bare = pickle.loads(pickle.dumps(model))
    bare._pipeline = type(model._pipeline)()
    for part in x[:72], x[72:]:
        expected = bare.project(by_xarray(steps, x[:72], part).assign_attrs(x.attrs))
        assert_allclose(model.project(part), expected, 0, 1e-10 * float(abs(expected).max()))


@pytest.mark.parametrize(("by", "freq", "periods"), [("dayofyear", "D", 1900), ("hour", "5h", 400)])
@pytest.mark.parametrize("calendar", ["standard", "noleap", "julian"])
def test_days_and_hours(by, freq, periods, calendar):
    x = field(periods, freq, calendar)
    check([Anomalies(by), Detrend()], x[:-50], x[-50:])


@given(
    st.tuples(st.integers(1, 48), st.integers(1, 4), st.integers(1, 5)), st.permutations(range(3))
)
def test_any_chunks_and_order(chunks, order):
    x, steps = field(48), [Anomalies(), Detrend()]
    data = x.chunk(dict(zip(x.dims, chunks, strict=True))).transpose(*np.array(x.dims)[order])
    model = PPCA(2, preprocess=steps, memory_limit=150_000).fit(data)
    assert_allclose(model.explained_variance_, eigenvalues(by_xarray(steps, x), 2), 1e-10)


def test_uneven_unsorted_times_and_an_ensemble():
    x = field(120)[np.random.default_rng(0).permutation(120)[:90]]
    steps = [Anomalies(), Detrend()]
    model, _ = check(steps, x, x[:5])
    both = xr.concat([x, x], "member")
    pooled = PPCA(2, preprocess=steps, sample_dims=("member", "time")).fit(both.chunk(member=1))
    assert_allclose(pooled.explained_variance_, model.explained_variance_, 1e-10)
    assert_allclose(model.project(x[3]), model.project(x)[3])


def test_a_frame_with_dates_and_a_trend_in_years():
    x, steps = field(), [Anomalies(), Detrend()]
    frame = pd.DataFrame(x.values.reshape(96, -1), x.indexes["time"])
    for table in frame, frame.to_period("M"), frame.tz_localize("Asia/Tokyo"):
        model = PPCA(2, preprocess=steps).fit(table)
        assert_allclose(model.explained_variance_, eigenvalues(by_xarray(steps, x), 2), 1e-10)
    yearly = x.assign_coords(time=np.arange(1900, 1996)).rename(time="year")
    line = xr.polyval(yearly["year"], yearly.polyfit("year", 1).polyfit_coefficients)
    found = PPCA(2, preprocess=[Detrend()]).fit(yearly).explained_variance_
    assert_allclose(found, eigenvalues((yearly - line).rename(year="time"), 2), 1e-9)


@pytest.mark.parametrize("chunks", [None, {"time": 30}, {"lon": 2}])
def test_results_over_entries_undo_the_steps(chunks):
    x, steps = np.exp(field() / 100), [Log(), Anomalies(), Detrend()]
    model, plain = check(steps, x, x)
    removed = np.log(x) - by_xarray(steps, x)
    gappy = x.where(np.random.default_rng(1).random(x.shape) > 0.2)
    after, gaps = by_xarray(steps, x, gappy), gappy.isnull()
    # Other orders of the features, in tiles that do not hold whole rows.
    given = gappy[:, ::-1] if chunks is None else gappy[:, ::-1].chunk(chunks)
    filled, std = (a[:, ::-1] for a in model.set_params(memory_limit=20_000).impute(given, True))
    mean, spread = plain.impute(after, return_std=True)
    assert_allclose(filled, np.exp(mean + removed), 1e-10)
    assert_array_equal(filled.values[~gaps], x.values[~gaps])
    log_normal = np.exp(mean + removed + spread**2 / 2) * np.sqrt(np.expm1(spread**2))
    assert_allclose(std, log_normal, 1e-8)
    rebuilt = model.reconstruct(given)[:, ::-1]
    assert_allclose(rebuilt, np.exp(plain.reconstruct(after) + removed), 1e-10)
    assert_array_equal(gappy, x.where(~gaps), "the input was changed")


@pytest.mark.parametrize("by", ["month", "dayofyear"])
def test_a_cycle_and_a_trend_cost_one_read(by):
    store = CountingStore()
    x = field(1200, "D").astype("f4")
    x[0] = np.nan
    x.chunk(time=100, lat=2).to_zarr(store)
    data, model = open_data(store), PPCA(2, preprocess=[Anomalies(by), Detrend()])
    assert model.plan(data).passes == 2
    assert not store.reads
    assert model.fit(data).report_.passes == 2
    assert set(store.reads.values()) == {2}


def test_a_large_climatology_in_single_precision():
    rng = np.random.default_rng(0)
    time = xr.date_range("2001", periods=1095, freq="D")
    values = 280 + rng.normal(size=(1095, 2)) @ rng.normal(size=(2, 12_000))
    x = xr.DataArray(values.astype("f4"), {"time": time}, ("time", "cell"))
    model = PPCA(2, preprocess=[Anomalies("dayofyear")]).fit(x.chunk(time=200))
    assert model.to_dataset()["step0_climatology"].dtype == "f4"
    years = x.values.astype("f8").reshape(3, 365, -1)
    anomalies = (years - years.mean(axis=0)).reshape(1095, -1)
    expected = np.linalg.eigvalsh(anomalies @ anomalies.T / 1095)[:-3:-1]
    assert_allclose(model.explained_variance_, expected, 1e-5)


@pytest.mark.parametrize("steps", PIPELINES[:6], ids=str)
def test_a_constant_feature_leaves_no_rounding_to_be_scaled_up(steps):
    x = field()
    x[:, 3, 4] = 271.35
    model = PPCA(2, preprocess=steps, scale="std").fit(x.chunk(time=7))
    assert model.n_features_fitted_ == 16


def test_a_weight_of_two_counts_a_sample_twice_in_the_steps():
    x, steps = field(), [Anomalies(base=BASE), Detrend()]
    counts = np.random.default_rng(0).integers(1, 4, 96)
    counts[-3:] = 0
    weights = xr.DataArray(counts, {"time": x["time"]})[::-1]
    model = PPCA(2, preprocess=steps).fit(x, sample_weight=weights)
    repeated = x[np.arange(96).repeat(counts)]
    assert_allclose(model.explained_variance_, eigenvalues(by_xarray(steps, repeated), 2), 1e-10)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, sparse.csc_array])
def test_features_are_kept_by_mask_gaps_and_frequency(container):
    rng = np.random.default_rng(0)
    x = rng.binomial(2, rng.uniform(0, 1, 60), (50, 60)).astype(float)
    x[:6, :10] = x[:5, 10:20] = np.nan
    where, frequency = rng.random(60) < 0.8, np.nanmean(x, axis=0) / 2
    kept = where & (np.arange(60) >= 10) & (np.minimum(frequency, 1 - frequency) >= 0.15)
    step = KeepFeatures(where, max_missing=0.1, min_maf=0.15)
    model = PPCA(2, preprocess=[step], prior=None, tol=1e-8).fit(container(x))
    plain = PPCA(2, prior=None, tol=1e-8).fit(x[:, kept])
    assert_array_equal(~np.isnan(model.mean_), kept)
    assert_allclose(model.project(container(x)), plain.project(x[:, kept]), atol=1e-5)
    assert_array_equal(model.impute(container(x))[:, ~kept], x[:, ~kept])


def test_masked_zeros_need_no_logarithm():
    x = field().fillna(0)
    steps = [KeepFeatures(x[0] > 0), Log()]
    model = PPCA(2, preprocess=steps).fit(x)
    assert_allclose(model.explained_variance_, eigenvalues(np.log(field()), 2), 1e-10)
    assert np.isfinite(model.transform(x)).all()
    streamed = PPCA(2, preprocess=steps).partial_fit(x[:50]).partial_fit(x[50:, ::-1])
    assert_allclose(streamed.explained_variance_, model.explained_variance_, 1e-10)


@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
@pytest.mark.parametrize("several", [False, True])
def test_steps_are_saved_and_cloned(estimator, several, tmp_path):
    x = field(calendar="noleap")
    sea = x[0].drop_vars("time") < 283
    steps = [KeepFeatures({"sst": sea, "zonal": None}), Log(), Anomalies("season", BASE), Detrend()]
    data = xr.Dataset({"sst": x, "zonal": x.mean("lon")}) if several else x
    early, late = data.isel(time=slice(72)), data.isel(time=slice(72, None))
    model = estimator(2, preprocess=steps).fit(early)
    model.save(tmp_path)
    loaded = load(tmp_path)
    assert loaded.preprocess[1:] == steps[1:]
    for method in "project", "reconstruct":
        xr.testing.assert_identical(getattr(loaded, method)(late), getattr(model, method)(late))
    xr.testing.assert_allclose(clone(loaded).fit(early).components_, model.components_)
    mean = loaded.mean_["sst"] if several else loaded.mean_
    assert mean.attrs == {"long_name": "mean of anomaly of logarithm of sst in K, detrended"}
    assert xr.open_zarr(tmp_path).attrs["ppca_dask_format"] == 2


def test_a_checkpoint_belongs_to_its_steps_and_weights(tmp_path):
    x, model = field(gaps=0.1), PPCA(2, preprocess=[Anomalies()], checkpoint=tmp_path / "c")
    model.fit(x).fit(x.chunk(time=10))
    with pytest.raises(ValueError, match="another fit"):
        model.fit(x, sample_weight=np.arange(96))
    with pytest.raises(ValueError, match="another fit"):
        model.set_params(preprocess=[Anomalies("season")]).fit(x)


@pytest.mark.parametrize(
    ("steps", "change", "complaint"),
    [
        (
            [Anomalies(base=(1961, 1990))],
            lambda x: x,
            r"period \('1961', '1990'\) lies out",
        ),
        ([Anomalies(base=("2001-01", "2001-10"))], lambda x: x, "month 11, 12, which the base"),
        ([Anomalies()], lambda x: x.values, "Anomalies needs .* no time axis"),
        ([Detrend()], lambda x: x.drop_vars("time"), "Detrend needs .* no time axis"),
        ([Anomalies()], lambda x: x.assign_coords(time=range(96)), "needs dates"),
        ([Detrend()], lambda x: x.assign_coords(time=x["time"].shift(time=1)), "missing for 1"),
        ([Log()], lambda x: x.where(x["lat"] < 60, 0), "0 at sample 0, feature 15.*logarithm"),
        ([Detrend()], lambda x: x.where(x["lat"] < 60, np.inf), "infinity"),
        ([KeepFeatures(np.full((4, 5), 2))], lambda x: x, "mask may hold 0, 1"),
        ([KeepFeatures(np.zeros((4, 5)))], lambda x: x, "leaves none of the 20"),
        ([KeepFeatures(min_maf=0.1)], lambda x: x, "needs dosages"),
        ([Detrend], lambda x: x, "must be a list of steps"),
    ],
)
def test_bad_input_is_named(steps, change, complaint):
    with pytest.raises(ValueError, match=complaint):
        PPCA(2, preprocess=steps).fit(change(field()))


def test_bad_steps_and_bad_new_data_are_named():
    x = field()
    for build, complaint in [
        (lambda: Anomalies("week"), "by='week'"),
        (lambda: Anomalies(base="1991"), "two dates"),
        (lambda: Anomalies(base=("01/02/2001", None)), "year first"),
        (lambda: Anomalies(base=("1992-13", None)), "two dates"),
        (lambda: PPCA(2, preprocess=[Anomalies(base=(2004, 2002))]).fit(x), "ends before"),
        (lambda: KeepFeatures(max_missing=10), "max_missing=10"),
        (lambda: PPCA(2, preprocess=[Detrend()]).partial_fit(x), "no step that learns"),
        (lambda: PPCA(2, preprocess=[Anomalies()]).fit(x[::3]).project(x), "month 2, 3, 5"),
        (
            lambda: PPCA(2, preprocess=[Detrend()]).fit(x).project(field(calendar="360_day")),
            "standard calendar.*360_day",
        ),
    ]:
        with pytest.raises(ValueError, match=complaint):
            build()
    with pytest.warns(UserWarning, match="Only part of the base period"):
        PPCA(2, preprocess=[Anomalies(base=("1991", "2020"))]).fit(x)


def test_the_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = field()
    sea = (x["lat"] < 50) & (x["lon"] >= 0)
    xr.Dataset({"sst": x, "sea": sea.astype("i1")}).to_netcdf("x.nc")
    flags = (
        "--mask sea --max-missing 0 --log --anomalies season --base-period 2001:2005-06 --detrend"
    )
    assert main(f"fit x.nc -k 2 -o m.zarr --select time=:2005 --select lat=0: {flags}".split()) == 0
    assert (
        main(["transform", "m.zarr", "x.nc", "--select", "lat=0:", "--classical", "-o", "s.csv"])
        == 0
    )
    steps, part = [Log(), Anomalies("season", BASE), Detrend()], x.where(sea)[:, 1:]
    plain = PPCA(2).fit(by_xarray(steps, part[:72]))
    expected = plain.project(by_xarray(steps, part[:72], part))
    assert_allclose(pd.read_csv("s.csv")[["PC1", "PC2"]], expected, atol=1e-12)


def test_real_temperatures(data_dir):
    sst, steps = open_data(data_dir / "ersst.nc"), [Anomalies(base=("2011", "2019")), Detrend()]
    model = PPCA(3, preprocess=steps).fit(sst)
    expected = eigenvalues(by_xarray(steps, sst.compute().astype("f8")), 3)
    assert_allclose(model.explained_variance_, expected, 1e-6)


def test_one_date_is_every_samples_time_only_in_an_ensemble():
    x = field()
    model = PPCA(2, preprocess=[Anomalies(), Detrend()]).fit(x)
    members = xr.concat([x[5], x[5]], "member")
    assert_allclose(model.project(members), model.project(x)[[5, 5]])
    assert model.project(x[:0].chunk()).compute().shape == (0, 2)
    for dim in "time", "step":
        forecast = x.drop_vars("time").rename(time=dim).assign_coords(start=x["time"][0].values)
        with pytest.raises(ValueError, match="no time axis"):
            model.project(forecast)


def test_the_dates_and_weights_of_any_frame_are_found():
    x, steps = field(), [Anomalies(), Detrend()]
    frame = pd.DataFrame(x.values.reshape(96, -1)[:, 3:], x.indexes["time"])
    weights = pd.Series(np.arange(96) % 3 + 1, frame.index)
    expected = eigenvalues(by_xarray(steps, x[np.arange(96).repeat(weights)]), 2)
    for table, given_weights in [
        (frame, xr.DataArray(weights[::-1])),
        (dd.from_pandas(frame, 3), weights[::-1]),
        (frame.set_axis(frame.index.date), weights.values),
        (frame.assign(site="a").set_index("site", append=True), weights.values),
    ]:
        model = PPCA(2, preprocess=steps).fit(table, sample_weight=given_weights)
        assert_allclose(model.explained_variance_, expected, 1e-10)
    with pytest.raises(ValueError, match=r"UTC.*Asia/Tokyo"):
        model.project(frame.tz_localize("UTC").tz_convert("Asia/Tokyo"))
    with pytest.raises(ValueError, match="month 3, which the base"):
        model.fit(frame, sample_weight=frame.index.month != 3)


@dataclass(frozen=True)
class Relative(Step):
    """A step as the manual says to write one: each feature over its mean."""

    def wants(self, data):
        return Wanted(*[sparse.csc_array(np.ones((1, data.n_rows)))] * 2)

    def learn(self, data, sums):
        return Learnt({"mean": sums.means()[0]})

    def change(self, data, learnt):
        return Dividing(learnt.tables["mean"])


@dataclass
class Dividing(Change):
    mean: np.ndarray

    def apply(self, tile, dtype):
        values, out = tile.output(dtype)
        return tile.holding(np.divide(values, self.mean[..., tile.columns], out=out))


def test_a_new_step_needs_one_class_and_one_registration(tmp_path, monkeypatch):
    x = field()
    model = PPCA(2, preprocess=[Relative()]).fit(x)
    with pytest.raises(ValueError, match="Relative is not one of"):
        model.save(tmp_path)
    monkeypatch.setattr("ppca_dask.preprocessing.Relative", Relative, raising=False)
    model.save(tmp_path)
    relative = x / x.mean("time")
    assert_allclose(load(tmp_path).project(x[:, ::-1]), PPCA(2).fit(relative).project(relative))
    with pytest.raises(ValueError, match="Dividing cannot be undone"):
        model.reconstruct(x)
