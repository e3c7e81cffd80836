"""The check that a fit makes of its own fill."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, FactorAnalysis, load
from ppca_dask.cli import main
from ppca_dask.filling import holdout
from ppca_dask.filling.calibration import Z95, Calibration
from ppca_dask.filling.validation import error_ratios
from ppca_dask.preprocessing import Anomalies, Log
from tests.filling.made import clouds, covered, rmse, scored, table
from tests.memory import peak_growth

both = pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])


def figures(model):
    return [model.validation_[name] for name in ("rmse", "coverage", "baseline_rmse", "n_entries")]


@both
def test_it_foretells_the_error_in_the_real_gaps(estimator):
    x, truth = table(500, 40)
    model, gaps = estimator(3).fit(x), np.isnan(x)
    found = model.validation_
    assert found.rmse == found["rmse"] == pytest.approx(rmse(model.impute(x), truth, gaps), 0.08)
    assert found.baseline_rmse == pytest.approx(
        rmse(np.nanmean(x, 0) + 0 * truth, truth, gaps), 0.08
    )
    assert 0.93 < found.coverage < 0.97
    for level in (0.5, 0.8, 0.95):
        assert covered(model, x, truth, level) == pytest.approx(level, abs=0.02)


def test_nothing_is_held_out_where_gaps_are_too_few_to_matter():
    x, truth = table()
    assert PPCA(3).fit(truth).validation_ is None
    assert PPCA(3, prior=None).fit(x).validation_ is None
    truth[4, 5] = np.nan
    assert PPCA(3).fit(truth).validation_ is None


@pytest.mark.parametrize("shape", [(700, 30), (30, 700)])
def test_it_does_not_depend_on_the_chunks(shape):
    x, _ = table(*shape)
    expected = PPCA(3).fit(x)
    assert figures(PPCA(3).fit(x)) == figures(expected) != figures(PPCA(3, random_state=1).fit(x))
    models = [PPCA(3).fit(da.from_array(x, chunks)) for chunks in [(11, -1), (-1, 11), (17, 19)]]
    for model in models:
        assert_allclose(figures(model), figures(expected), 2e-3)
        assert_allclose(model.impute(x, True), expected.impute(x, True), atol=0.02)


def test_a_feature_s_units_hardly_change_its_deviation():
    x, units = table()[0], np.r_[1e3, 1e-3, np.ones(28)]
    plain, scaled = (FactorAnalysis(3).fit(y).impute(y, True)[1] for y in (x, x * units))
    assert_allclose(scaled / units, plain, 0.07)


def test_samples_of_no_weight_are_not_held_out():
    x, _ = table()
    padded, weights = np.vstack([x, 1e3 + x[:50]]), np.arange(350) < 300
    weighted = PPCA(3).fit(padded, sample_weight=weights)
    assert_allclose(figures(weighted), figures(PPCA(3).fit(x)), 2e-3)


def test_it_keeps_to_the_memory_limit(tmp_path):
    x = table(1500, 8000)[0].astype("f4")
    stored = zarr.create_array(tmp_path, data=x, chunks=(1500, 250), compressors=None)
    model = PPCA(3, memory_limit="40MB")
    assert peak_growth(lambda: model.fit(stored))[0] < 40e6
    assert 0.93 < model.validation_.coverage < 0.97


def test_a_resumed_fit_has_the_same_validation(tmp_path):
    x, _ = table()
    first, again = (PPCA(3, checkpoint=tmp_path / "state").fit(x) for _ in range(2))
    assert_allclose(figures(again), figures(first), 1e-6)
    assert_allclose(figures(first), figures(PPCA(3).fit(x)), 1e-6)


def test_hidden_entries_keep_the_shape_of_the_gaps():
    values = np.where(clouds((64, 30, 30), 0.3, 3), np.nan, 1.0)
    hidden = holdout.borrowed_gaps(values.reshape(64, -1), np.random.default_rng(0))
    hidden = hidden.reshape(values.shape)
    assert not np.isnan(values[hidden]).any()
    assert hidden[:, :, 1:][hidden[:, :, :-1]].mean() > 0.7 > 0.2 > hidden.mean() > 0.05

    lives = np.arange(320)[:, None] // 40 % 2 == np.random.default_rng(0).integers(2, size=50)
    lives[:, :10] = True
    hidden = holdout.borrowed_gaps(np.where(lives, 1.0, np.nan), np.random.default_rng(0))
    assert hidden[1:][hidden[:-1]].mean() > 0.9


def test_calibration_finds_how_errors_grow_with_the_predicted_deviation():
    rng = np.random.default_rng(0)
    predicted, spread = np.exp(rng.normal(size=(2, 10_000)))
    true = 3 * predicted**0.5 * spread**0.25
    calibration = Calibration.fit(true * rng.normal(size=10_000), predicted, spread)
    assert np.quantile(np.abs(np.log(calibration(predicted, spread) / true)), 0.95) < 0.07
    carried = calibration.for_surer(1.21)
    assert_allclose(carried(predicted / 1.1, spread), calibration(predicted, spread))
    assert calibration(np.zeros(1), np.ones(1)) == 0


def test_coverage_is_not_the_quantile_that_was_fitted():
    """The samples that are left out of the calibration have the largest errors."""
    rows, errors = np.repeat(np.arange(10), 500), np.random.default_rng(0).normal(size=5000)
    errors[rows >= 8] *= 10
    ones = np.ones(5000)
    assert np.mean(abs(errors) <= Z95 * Calibration.fit(errors, ones)(ones)) > 0.945
    assert np.mean(error_ratios(rows, errors, ones) <= 1.96) < 0.85


def test_under_a_logarithm_figures_and_intervals_are_in_the_input_s_units():
    logs, true_logs = (0.3 * part for part in table(500, 40))
    x, truth = np.exp(logs), np.exp(true_logs)
    model, plain = PPCA(3, preprocess=[Log()]).fit(x), PPCA(3).fit(logs)
    assert_allclose(model.impute_interval(x), np.exp(plain.impute_interval(logs)), 1e-6)
    assert 0.93 < covered(model, x, truth) < 0.97
    error = rmse(model.impute(x), truth, scored(x, truth))
    assert model.validation_.rmse == pytest.approx(error, 0.25)


def seasonal():
    x = table(120, 12)[0] + 10 * np.sin(np.arange(120) * np.pi / 6)[:, None]
    coords = {"time": xr.date_range("2000", periods=120, freq="MS"), "lat": [0, 5, 9]}
    dims = "time", "lat", "lon"
    return xr.DataArray(x.reshape(120, 3, 4).astype("f4"), coords, dims, "sst", {"units": "K"})


def test_intervals_are_lazy_and_labelled_and_leave_observed_values_alone():
    x = seasonal()
    model = PPCA(3, preprocess=[Anomalies()]).fit(x)
    filled, std = model.impute(x, return_std=True)
    bounds = model.impute_interval(x.chunk(time=50, lon=3), level=0.9)
    for bound, sign, name in zip(bounds, (-1, 1), ("sst_low", "sst_high"), strict=True):
        assert bound.chunks
        assert (bound.name, bound.units, bound.dtype) == (name, x.units, x.dtype)
        xr.testing.assert_allclose(bound, filled + sign * 1.644854 * std, atol=1e-4)
        assert_array_equal(bound.where(x.notnull()), x)
    for level in (0, 1, 95, "0.9", None):
        with pytest.raises(ValueError, match="between 0 and 1"):
            model.impute_interval(x, level)


@both
@pytest.mark.parametrize("joint", [False, True])
def test_a_saved_model_fills_as_it_did(estimator, joint, tmp_path):
    x = seasonal()
    x[10:, 0, 0] = x[:, 1, 1] = np.nan
    x = xr.Dataset({"gap_mean": x, "wind": x[:, 0] * 2}) if joint else x
    model = estimator(2, rotation="varimax").fit(x)
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert loaded.validation_ == model.validation_ is not None
    assert loaded.summary() == model.summary()
    for found, expected in zip(loaded.impute(x, True), model.impute(x, True), strict=True):
        xr.testing.assert_identical(found, expected)
    xr.testing.assert_identical(loaded.to_dataset(), model.to_dataset())


def test_the_summary_gives_the_steps_the_gaps_and_the_validation(tmp_path, capsys):
    x = seasonal()
    x.to_zarr(store := tmp_path / "sst.zarr")
    assert main(["fit", str(store), "-k", "cv", "--anomalies", "-o", str(tmp_path / "m.zarr")]) == 0
    text, model = capsys.readouterr().out, load(tmp_path / "m.zarr")
    assert model.n_components == "cv"
    assert "Anomalies(by='month')" in text
    assert f"{100 * float(x.isnull().mean()):.3g}% of the entries" in text
    assert f"RMSE {model.validation_.rmse:.4g}" in text
    assert f"cover {model.validation_.coverage:.1%}" in text


@pytest.mark.parametrize(("n", "period", "missing"), [(384, 12, 4), (300, 2, 1), (300, 3, 2)])
def test_gaps_that_recur_are_validated(n, period, missing):
    truth = table(n)[1]
    x = truth.copy()
    x[np.arange(n) % period < missing, :10] = np.nan
    model = PPCA(3).fit(x)
    error = np.sqrt(np.mean((model.impute(x) - truth)[np.isnan(x)] ** 2))
    assert model.validation_.rmse == pytest.approx(error, rel=0.2)


@pytest.mark.parametrize("spread", [2, 5])
def test_gaps_that_fall_in_noisier_samples_get_wider_intervals(spread):
    x, truth = table(3000, 40, gaps=0.5)
    poor = np.arange(3000)[:, None] < 300
    truth = np.where(poor, 5 + spread * (truth - 5), truth)
    x = np.where(poor & np.isnan(x), np.nan, truth)
    model = PPCA(3).fit(x)
    assert 0.93 < covered(model, x, truth) < 0.97
    error = rmse(model.impute(x), truth, np.isnan(x))
    assert model.validation_.rmse == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_climatology_of_few_years_does_not_give_the_hidden_entries_away(weighted):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 150)) + rng.normal(size=(60, 150))
    time = xr.date_range("2001", periods=60, freq="MS")
    truth = xr.DataArray(values, {"time": time}, ("time", "x"))
    x = truth.where(rng.random(values.shape) > 0.3)
    weights = rng.uniform(1, 2, 60) if weighted else None
    model = PPCA(2, preprocess=[Anomalies()]).fit(x, sample_weight=weights)
    filled, std = model.impute(x, return_std=True)
    gaps = (x.isnull() & filled.notnull()).values
    errors = (filled - truth).values[gaps]
    assert model.validation_.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), 0.1)
    assert 0.93 < np.mean(np.abs(errors) < Z95 * std.values[gaps]) < 0.97
