import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from scipy.interpolate import griddata
from scipy.signal import lfilter

from ppca_dask import PPCA, load
from ppca_dask.preprocessing import Anomalies, KeepFeatures, Log
from tests.filling.local.fields import clouded, coverage, eddies, gain, rmse
from tests.memory import peak_growth


@pytest.fixture(scope="module")
def truth():
    return eddies(days=130)


@pytest.fixture(scope="module")
def seen(truth):
    return clouded(truth)


@pytest.fixture(scope="module")
def model(seen):
    return PPCA(4).fit(seen[:60])


def test_neighbours_help_at_new_dates_and_the_validation_says_by_how_much(model, seen, truth):
    assert gain(model, seen[60:], truth[60:]) < 0.4
    assert 0.92 < coverage(model, seen[60:], truth[60:]) < 0.98
    assert model.validation_.rmse == pytest.approx(rmse(model.impute(seen), truth, seen), rel=0.4)


def test_observed_values_stay_bit_for_bit(model, seen):
    given = seen.copy()
    filled, std = model.impute(given, return_std=True)
    xr.testing.assert_identical(given, seen)
    known = seen.notnull().values
    assert filled.values[known].tobytes() == seen.values[known].tobytes()
    np.testing.assert_array_equal(std.values > 0, ~known)
    xr.testing.assert_identical(filled, model.impute(seen))


@pytest.mark.parametrize("chunks", [{"time": 1}, {"time": 50, "lon": 7}, {"lat": 3, "lon": 4}])
def test_any_chunking_gives_the_same_values_lazily(model, seen, chunks):
    def refuse(*_, **__):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        lazy = model.impute(seen.chunk(chunks), return_std=True)
    for found, expected in zip(dask.compute(*lazy), model.impute(seen, True), strict=True):
        xr.testing.assert_identical(found, expected)


def test_a_cluster_gives_the_same_values(model, seen):
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, **options):
        found = model.impute((seen.chunk(time=9) + 0).rename("sst")).compute()
    xr.testing.assert_identical(found, model.impute(seen))


def test_the_order_of_dimensions_and_labels_does_not_matter(model, seen):
    turned = seen.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    found = model.impute(turned.chunk(time=20))
    assert found.dims == turned.dims
    xr.testing.assert_equal(found.sortby("lat").transpose(*seen.dims), model.impute(seen))


@pytest.mark.parametrize("chunks", [None, {"time": 1}, {"time": 50, "lon": 7}])
def test_the_order_of_the_samples_does_not_matter(model, seen, chunks):
    shuffled = seen.isel(time=np.random.default_rng(0).permutation(130))
    found = model.impute(shuffled.chunk(chunks) if chunks else shuffled, True)
    for result, expected in zip(dask.compute(*found), model.impute(seen, True), strict=True):
        xr.testing.assert_equal(result.time, shuffled.time)
        xr.testing.assert_allclose(result.sortby("time"), expected, atol=2e-3)


def test_files_joined_in_the_wrong_order_are_fitted_as_a_series(model, seen, truth):
    order = np.random.default_rng(0).permutation(60)
    shuffled = PPCA(4).fit(seen[order])
    assert gain(shuffled, seen, truth) < 1.15 * gain(model, seen, truth)


def test_a_sample_of_unknown_time_costs_the_others_nothing(model, seen):
    known = np.arange(130) != 40
    found = model.impute(seen.assign_coords(time=seen.time.where(known)))
    np.testing.assert_allclose(found[known], model.impute(seen[known]), atol=0.15)
    assert found.notnull().all()


def test_one_image_is_filled_from_its_own_neighbours(model, seen, truth):
    assert gain(model, seen[100], truth[100]) < 0.6


def test_error_bars_do_not_count_on_samples_that_are_absent(model, seen, truth):
    alone = [coverage(model, seen[day], truth[day]) for day in range(60, 130, 3)]
    assert 0.92 < np.mean(alone) < 0.98
    assert 0.9 < coverage(model, seen[::5], truth[::5]) < 0.99


def test_the_settings_are_saved(model, seen, tmp_path):
    model.save(tmp_path / "model")
    for again in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert again.validation_ == model.validation_
        for found, expected in zip(again.impute(seen, True), model.impute(seen, True), strict=True):
            xr.testing.assert_identical(found, expected)


def test_an_empty_sample_is_filled_from_those_around_it(model, seen, truth):
    holed = seen.where(seen.time != seen.time[70])
    assert rmse(model.impute(holed)[70], truth[70], holed[70]) < 0.5 * truth[70].std()


def test_a_model_of_complete_data_is_tuned_on_what_it_fills(seen, truth):
    model = PPCA(4).fit(truth[:60])
    assert gain(model, seen[60:], truth[60:]) < 0.4
    assert 0.9 < coverage(model, seen[60:], truth[60:]) < 0.99
    xr.testing.assert_identical(model.impute(seen.chunk(lat=5)).compute(), model.impute(seen))


def _date_line(x):
    return x.assign_coords(lon=(x.lon + 180) % 360 - 180).sortby("lon")


def _pole(x):
    return x.assign_coords(lat=np.linspace(90, 60, 16), lon=np.arange(20) * 18.0)


def _projected(x):
    return x.rename(lat="y", lon="x").assign_coords(y=np.arange(16) * 5e3, x=np.arange(20) * 5e3)


def _curvilinear(x):
    lat, lon = (c.values for c in xr.broadcast(x.lat, x.lon))
    bent = {"nav_lat": (("j", "i"), lat + 0.2 * (lon - 180)), "nav_lon": (("j", "i"), lon)}
    return x.drop_vars(["lat", "lon"]).rename(lat="j", lon="i").assign_coords(bent)


def _stations(x):
    x = x.stack(station=["lat", "lon"]).reset_index("station")
    x = x.isel(station=np.random.default_rng(0).permutation(320))
    return x.assign_coords(lat=x.lat.where(np.arange(320) > 2))


def _levels(x):
    return xr.concat([x, 1000 * x.roll(time=9)], "level").transpose("time", ...)


def _calendar(x):
    times = xr.date_range("2001", periods=120, calendar="360_day", use_cftime=True)
    return x.assign_coords(time=times[np.cumsum(np.arange(40) % 3 // 2 + 1)])


def _image(x):
    return x.drop_vars(["lat", "lon"]).rename(lat="south_north", lon="west_east")


def _timeless(x):
    return x.drop_vars("time").rename(time="draw")


@pytest.mark.parametrize(
    "relabel",
    [_date_line, _pole, _projected, _curvilinear, _stations, _levels, _calendar, _timeless],
)
def test_any_geometry(relabel, seen, truth):
    seen, truth = relabel(seen[:40]), relabel(truth[:40])
    assert gain(PPCA(3).fit(seen), seen, truth) < 0.7


def test_an_image_without_positions_is_filled_nearly_as_well(seen, truth):
    pairs = (seen[:30], truth[:30]), (_image(seen[:30]), _image(truth[:30]))
    placed, counted = (rmse(PPCA(3).fit(x).impute(x), whole, x) for x, whole in pairs)
    assert counted < 1.3 * placed


def test_variables_on_different_grids(seen, truth):
    def both(x):
        return xr.Dataset(
            {"sst": x[:40], "p": 1e4 * _projected(x[40:80]).assign_coords(x[:40].time.coords)}
        )

    seen, truth = both(seen), both(truth)
    model = PPCA(3, scale="std").fit(seen)
    local, plain = model.impute(seen.chunk(time=7)).compute(), model.impute(seen, local=False)
    for name in seen:
        errors = [rmse(x[name], truth[name], seen[name]) for x in (local, plain)]
        assert errors[0] < 0.5 * errors[1]


@pytest.mark.parametrize("dims", [("member", "time"), ("time", "member")])
def test_each_member_of_an_ensemble_is_its_own_series(dims):
    truth = xr.concat([eddies(20, seed=seed) for seed in range(3)], "member").transpose(*dims, ...)
    seen, where = clouded(truth), {"member": 1, "time": 10}
    seen[where] = np.nan
    filled = PPCA(3, sample_dims=dims).fit(seen).impute(seen.chunk(time=6)).compute()
    assert rmse(filled[where], truth[where], seen[where]) < 0.55


@pytest.mark.parametrize(("images", "share"), [(2, 0.3), (3, 0.3), (2, 0.008)])
def test_a_few_images_beat_linear_interpolation(images, share):
    truth = eddies(12, (50, 60))[::4][:images]
    truth = truth + 0.2 * truth.lat + xr.DataArray(np.arange(images), dims="time")
    seen = clouded(truth, share, 2)
    truth = truth.where(seen.notnull().any("time"))
    linear = np.array(
        [griddata(np.argwhere(x == x), x[x == x], tuple(np.indices(x.shape))) for x in seen.values]
    )
    model, inside = PPCA().fit(seen), truth.where(~np.isnan(linear))
    assert rmse(model.impute(seen), inside, seen) < rmse(truth.copy(data=linear), inside, seen)
    assert coverage(model, seen, truth) > 0.8  # There are few clouds, and each errs as a whole.


def test_a_series_whose_only_gaps_are_outages(truth):
    truth = truth[:70]
    seen = truth.where(xr.DataArray(np.random.default_rng(0).random(70) > 0.2, dims="time"))
    seen[[0, -1]] = truth[[0, -1]]
    model = PPCA().fit(seen)
    assert rmse(model.impute(seen), truth, seen) < rmse(seen.interpolate_na("time"), truth, seen)
    assert 0.92 < coverage(model, seen, truth) < 0.98


def test_time_alone():
    rng = np.random.default_rng(0)
    shared, own = (lfilter([1], [1, -0.95], rng.normal(size=(300, k)), axis=0) for k in (2, 12))
    truth = pd.DataFrame(
        shared @ rng.normal(size=(2, 12)) + own, pd.date_range("2001", periods=300)
    )
    seen = truth.mask(rng.random(truth.shape) < 0.2)
    model = PPCA(2).fit(seen)
    local, plain = (np.std(model.impute(seen, local=flag) - truth.values) for flag in (True, False))
    assert local < 0.45 * plain


@pytest.mark.parametrize("gaps_in_the_fit", [True, False])
def test_meaningless_coordinates_change_nothing(truth, gaps_in_the_fit):
    rng = np.random.default_rng(0)
    drawn = rng.normal(size=(130, 3)) @ rng.normal(size=(3, 320)) + rng.normal(size=(130, 320))
    whole = truth.copy(data=drawn.reshape(truth.shape))
    seen = clouded(whole)
    model = PPCA(3).fit(seen if gaps_in_the_fit else whole)
    for pair in zip(model.impute(seen, True), model.impute(seen, True, local=False), strict=True):
        xr.testing.assert_allclose(*pair)


@pytest.mark.parametrize("steps", [[], [Log(), Anomalies("month")]])
def test_features_never_seen_are_filled_only_if_wanted(seen, truth, steps):
    seen, sea = seen[:59].copy(), xr.ones_like(truth[0], bool).drop_vars("time")
    sea[:3], seen[:, :2], seen[:, 8:10, 9:11] = False, np.nan, np.nan
    assert PPCA(3, preprocess=steps).fit(seen).impute(seen)[:, 8, 9].isnull().all()
    model = PPCA(3, preprocess=[KeepFeatures(where=sea), *steps]).fit(seen)
    filled, std = model.impute(seen, return_std=True)
    xr.testing.assert_equal(filled[:, :3], seen[:, :3])
    hole = (slice(None), slice(8, 10), slice(9, 11))
    assert rmse(filled[hole], truth[hole], seen[hole]) < 0.5
    assert (abs(filled - truth) < 2 * std)[hole].mean() > 0.85


def test_it_keeps_to_the_memory_limit():
    seen = clouded(eddies(48, (100, 120)), size=4)
    model = PPCA(2).fit(seen[:12]).set_params(memory_limit="40MB")
    growth, total = peak_growth(lambda: model.impute(seen.chunk(time=4), True)[1].sum().compute())
    assert total > 0
    assert growth < 40e6
    with pytest.warns(UserWarning, match="no room to fill from neighbours"):
        model.set_params(memory_limit="5MB").impute(seen)


def test_with_nothing_observed_the_error_is_the_spread(model, seen, truth):
    assert coverage(model, seen * np.nan, truth) > 0.9


def test_infinity_is_refused(model, seen):
    with pytest.raises(ValueError, match="contains infinity"):
        model.impute(seen.where(seen.time != seen.time[3], np.inf))
