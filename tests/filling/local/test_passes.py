"""What the first pass misses: moving patterns, local covariances, and the noise in short means."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

from ppca_dask import PPCA, load
from ppca_dask.filling.local import kriging
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.motion import Motion
from ppca_dask.filling.local.settings import Settings
from tests.filling.local.fields import clouded, coverage, eddies, rmse
from tests.memory import peak_growth


def drifting(days, grid):
    """One pattern, which moves a cell eastward each day."""
    noise = np.random.default_rng(0).standard_normal((grid[0], grid[1] + days))
    strip = gaussian_filter(noise, 1.5)
    images = [strip[:, days - day : days - day + grid[1]] for day in range(days)]
    return eddies(days, grid).copy(data=np.float32(images / strip.std()))


def with_settings(model, **settings):
    """Fills as the model would, had its hold-out chosen these."""
    other = copy(model)
    other._checks = replace(model._checks, local=replace(model._checks.local, **settings))
    return other


@pytest.fixture(scope="module")
def truth():
    return drifting(110, (14, 20))


@pytest.fixture(scope="module")
def seen(truth):
    return clouded(truth, 0.4, 2)


@pytest.fixture(scope="module")
def model(seen):
    return PPCA(3).fit(seen[:40])


def test_moving_patterns_are_followed(model, seen, truth):
    still = rmse(with_settings(model, motion=0).impute(seen), truth, seen)
    assert rmse(model.impute(seen), truth, seen) < 0.7 * still
    assert rmse(model.impute(seen[::-1]), truth, seen) < 0.7 * still
    assert 0.92 < coverage(model, seen, truth) < 0.98


def test_later_passes_are_saved_and_do_not_depend_on_chunks(model, seen, tmp_path):
    model = with_settings(model, motion=0.55, relearn=2)
    model.save(tmp_path / "model")
    lazy = load(tmp_path / "model").impute(seen.chunk(time=13, lon=7), True)
    for found, expected in zip(lazy, model.impute(seen, True), strict=True):
        xr.testing.assert_identical(found.compute(), expected)


@pytest.mark.parametrize("kind", ["one sample", "empty", "complete", "one time", "the mean"])
def test_later_passes_survive_having_nothing_to_learn_from(model, seen, truth, kind):
    given = {
        "one sample": seen[:1],
        "empty": seen[:5] * np.nan,
        "complete": truth[:5],
        "one time": seen[:5].assign_coords(time=seen.time.values[[0] * 5]),
        "the mean": 0 * seen[:5] + model.mean_,
    }[kind]
    filled, std = with_settings(model, motion=0.55, relearn=2).impute(given, True)
    assert abs(filled).max(skipna=False) < 5
    assert std.max(skipna=False) < 5


def test_later_passes_keep_to_the_memory_limit():
    seen = clouded(drifting(20, (80, 100)), size=4)
    model = with_settings(PPCA(2).fit(seen[:10]), motion=0.55, relearn=1)
    model.set_params(memory_limit="24MB")
    growth, _ = peak_growth(lambda: model.impute(seen.chunk(time=4), True)[1].sum().compute())
    assert growth < 24e6


def test_a_coast_that_the_patterns_miss_is_learnt():
    land, sea = eddies(80, seed=1), eddies(80, seed=2)
    islands = gaussian_filter(np.random.default_rng(0).normal(size=land.shape[1:]), 1) > 0
    truth = land.where(islands, sea)
    seen = clouded(truth)
    model = PPCA(1).fit(seen)
    once = rmse(with_settings(model, relearn=0).impute(seen), truth, seen)
    assert rmse(model.impute(seen), truth, seen) < 0.9 * once


def test_a_region_that_stays_dark_keeps_its_error_bars(model, seen):
    dark = seen[:60].where(seen.lat < 0)
    once, twice = (
        with_settings(model, motion=0, relearn=count).impute(dark, True)[1][:, -2:].mean()
        for count in (0, 1)
    )
    assert twice > 0.85 * once


def test_the_means_of_a_few_samples_are_smoothed():
    truth = eddies(24, (30, 40))[::4]
    seen = clouded(truth, 0.4)
    truth = truth.where(seen.notnull().any("time"))
    model = PPCA(1).fit(seen)
    raw = rmse(with_settings(model, calm=0, flat=0).impute(seen), truth, seen)
    assert rmse(model.impute(seen), truth, seen) < 0.95 * raw


def test_kriging_in_motion_solves_the_dense_problem(monkeypatch):
    monkeypatch.setattr(kriging, "_TOLERANCE", 1e-12)
    rng, d, times = np.random.default_rng(0), 30, np.array([0, 1, 2, 4, 3, 4.5])
    one, settings = np.ones(d, np.float32), Settings(step=1, motion=0.5, noise=1)
    where = np.arange(d), rng.uniform(0, 4, (d, 3)), np.zeros(d, int)
    features, ladder = Features(*where, one, one, one[:, None], one, one).on_ladder()
    rungs = ladder.regress(settings, features.loadings, one / 5)
    values = np.sin(features.points[:, :1] - times / 2).astype(np.float32)
    gaps = rng.random(values.shape) < 0.4
    motion = Motion.of(settings, features, values, np.zeros_like(values), times, ladder)
    precision = np.linalg.inv(settings.in_time(times, np.ones(1))[0]).astype(np.float32)

    still = np.eye(values.size) - np.kron(motion.change.toarray(), motion.memory.T)
    root = np.eye(d) - np.vstack([rung.down.toarray() for rung in rungs])
    in_space = root.T @ (np.vstack([rung.precision for rung in rungs]) * root)
    full, gap = still.T @ np.kron(in_space, precision) @ still, gaps.ravel()
    expected = np.linalg.solve(full[gap][:, gap], -full[gap][:, ~gap] @ values[~gaps])

    values[gaps] = rng.normal(size=gap.sum())
    kriging.Kriging(rungs, [precision] * len(rungs), 1, np.float32(gaps), motion).resume(values, 99)
    np.testing.assert_allclose(values[gaps], expected, atol=1e-3)
