import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, FactorAnalysis, load, open_data

PNG = b"\x89PNG"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", PPCA()),
        ("-k 0.9 --solver gram --weights coslat", PPCA(0.9, solver="gram", weights="coslat")),
        ("-k mle --memory-limit 100MB", PPCA("mle", memory_limit="100MB")),
        ("-k 3 --scale std --rotation varimax", PPCA(3, scale="std", rotation="varimax")),
        ("-k 2 --sample-dims lat lon", PPCA(2, sample_dims=("lat", "lon"))),
        ("-k 2 --sample-dims lat,lon", PPCA(2, sample_dims=("lat", "lon"))),
        ("-k 3 --model fa", FactorAnalysis(3)),
        (
            "-k 2 --prior none --tol 1e-3 --max-iter 50 --random-state 7 --memory-limit 90000000",
            PPCA(2, prior=None, tol=1e-3, max_iter=50, random_state=7, memory_limit=90_000_000),
        ),
    ],
)
def test_fit_gives_the_model_that_python_gives(run, store, fields, flags, expected):
    result = run("fit", store, "--variable sst --output m.zarr", flags)
    found, expected = load("m.zarr"), expected.fit(fields["sst"])
    assert type(found) is type(expected)
    for name in ("solver", "prior", "tol", "max_iter", "random_state", "memory_limit"):
        assert getattr(found, name) == getattr(expected, name)
    xr.testing.assert_allclose(found.loadings_, expected.loadings_, atol=1e-4)
    assert "m.zarr" in result.out
    assert result.err == ""


def test_weights_from_the_store_are_cut_with_the_data(run, store, fields):
    flags = "--weights area --select time=2000-03:2001 --select lat=0:40 --slice lon=::2"
    run("fit", store, "--variable sst -k 2 -o m.zarr", flags)
    part = fields.isel(time=slice(2, None), lat=slice(1, None), lon=slice(None, None, 2))
    analysed = (part["sst"] * part["area"]).values.reshape(22, 9)
    expected = np.linalg.eigvalsh(np.cov(analysed.T, bias=True))[::-1][:2]
    assert_allclose(load("m.zarr").explained_variance_, expected, rtol=1e-9)


def test_a_joint_model_remembers_its_variables(run, store, fields):
    run("fit", store, "--variable air --variable cloudy -k 3 -o m.zarr --figure m.png")
    run("impute m.zarr", store, "-o filled.zarr")
    assert load("m.zarr").variables_ == ("air", "cloudy")
    assert set(xr.open_zarr("filled.zarr")) == {"air", "air_std", "cloudy", "cloudy_std"}
    assert Path("m.png").read_bytes().startswith(PNG)


@pytest.mark.parametrize(("flag", "method"), [("", "transform"), ("--classical", "project")])
def test_transform_writes_by_suffix(run, model, store, fields, flag, method):
    expected = getattr(load(model), method)(fields["sst"])
    for name in ("s.zarr", "s.csv", "s.tsv"):
        run("transform", model, store, "--output", name, flag)
    xr.testing.assert_allclose(xr.open_zarr("s.zarr")["scores"], expected)
    for table in (pd.read_csv("s.csv", index_col=0), pd.read_table("s.tsv", index_col=0)):
        assert_array_equal(pd.to_datetime(table.index), fields["time"])
        assert_allclose(table, expected, atol=1e-10)


def test_a_store_may_have_another_name_for_its_only_variable(run, model, fields):
    fields["sst"].rename("tos").to_zarr("other.zarr")
    assert "using 'tos'" in run("transform", model, "other.zarr -o s.csv").err
    assert_allclose(pd.read_csv("s.csv", index_col=0), load(model).transform(fields["sst"]))


def test_impute_fills_the_gaps_and_nothing_else(run, model, store, fields):
    run("impute", model, store, "--variable cloudy --output filled.zarr")
    result = xr.open_zarr("filled.zarr")
    filled, std = result["cloudy"].values, result["cloudy_std"].values
    gaps = fields["cloudy"].isnull().values
    assert_array_equal(filled[~gaps], fields["cloudy"].values[~gaps])
    assert_array_equal(std > 0, gaps)
    assert np.all(abs(filled - fields["sst"].values)[gaps] < 4 * std[gaps])
    assert std.max() < 0.6


def test_plan_and_info_print_what_python_prints(run, model, store):
    plan = PPCA(3, memory_limit="1GB").plan(open_data(store, "sst"))
    assert run("plan", store, "--variable sst -k 3 --memory-limit 1GB").out == f"{plan}\n"
    assert run("info", model, "--figure m.pdf").out.startswith(load(model).summary())
    assert Path("m.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(("flag", "shown"), [("", True), ("--quiet", False)])
def test_a_terminal_gets_progress_unless_quiet(run, store, monkeypatch, flag, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = run("fit", store, "--variable sst -o m.zarr --scores s.zarr", flag)
    assert ("%|" in result.err, bool(result.out)) == (shown, shown)


def test_demo_recovers_the_truth_and_cleans_up(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = run("demo --samples 10000").out.partition("Against the truth")[2]
    true, fitted, match = np.array(re.findall(r"\n  PC\d +(\S+) +(\S+) +(\S+)", table), float).T
    assert_allclose(true, [100.25, 50.25, 25.25, 12.25, 6.25])
    assert_allclose(fitted, true, rtol=0.05)
    assert match.min() > 0.995
    assert float(table.split()[-1]) == pytest.approx(0.25, rel=0.01)
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_progress_from_workers_too(run, model, store, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "100% Completed" in run("transform", model, store, "-o s.zarr --workers 1").err
    expected = load(model).transform(xr.open_zarr(store)["sst"])
    assert_allclose(xr.open_zarr("s.zarr")["scores"], expected)


def test_a_stale_valid_range_can_be_ignored(run, fields):
    anomalies = fields.sst - fields.sst.mean("time")
    anomalies.assign_attrs(valid_range=[150.0, 350.0]).to_netcdf("a.nc")
    assert "--ignore-valid-range" in run("fit a.nc -k 2 -o m.nc", status=1).err
    run("fit a.nc -k 2 -o m.nc --ignore-valid-range")
    assert_allclose(load("m.nc").components_, PPCA(2).fit(anomalies).components_)
