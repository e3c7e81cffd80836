import functools
import http.server
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask.engine.stored import reader_of
from ppca_dask.sources.opening import open_data
from tests.storage.zarr.test_reader import Counting

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])
DIMS = ("time", "lat", "lon")


def climate():
    sst = np.random.default_rng(0).normal(280, 3, (6, 3, 4)).astype("f4")
    sst[:, 0, 0] = np.nan
    return xr.Dataset(
        {"sst": (DIMS, sst, {"units": "K"})},
        {
            "time": pd.date_range("2000-01-01", periods=6),
            "lat": ("lat", [-10.0, 0.0, 10.0], {"units": "degrees_north"}),
            "lon": [0, 90, 180, 270],
            "area": (("lat", "lon"), np.ones((3, 4))),
            "depth": 5.0,
            "zone": ("lat", np.array(["south", "equator", "north"], object)),
        },
    )


def is_bare_read(data):
    """Whether the array comes straight from a Reader, with no Dask operation on top."""
    return reader_of(data.data) is not None


@both_formats
@pytest.mark.parametrize("consolidated", [True, False])
def test_group_opens_as_it_was_written(tmp_path, zarr_format, consolidated):
    encoding = {"sst": {"chunks": (4, 3, 4)}}
    climate().to_zarr(
        tmp_path, zarr_format=zarr_format, consolidated=consolidated, encoding=encoding
    )
    for path in tmp_path, str(tmp_path / "sst") + "/", f"file://{tmp_path}":
        sst = open_data(path)
        assert is_bare_read(sst)
        assert sst.chunks == ((4, 2), (3,), (4,))
        xr.testing.assert_identical(pickle.loads(pickle.dumps(sst)).compute(), climate().sst)
    assert sst.encoding["source"] == str(tmp_path)


def test_store_objects_are_read_through_and_no_data_is_read_on_opening(tmp_path):
    climate().to_zarr(tmp_path)
    store = Counting(zarr.storage.LocalStore(tmp_path))
    sst = open_data(store)
    assert store.reads["sst/c/0/0/0"] == 0
    sst.compute()
    assert store.reads["sst/c/0/0/0"] == 1
    group = zarr.open_group(tmp_path)
    for source in group, group["sst"]:
        xr.testing.assert_identical(open_data(source), climate().sst)


def test_zip_and_nested_groups(tmp_path):
    climate().to_zarr(tmp_path / "a", group="ocean/daily")
    archive = shutil.make_archive(tmp_path / "daily", "zip", tmp_path / "a/ocean/daily")
    for path in archive, f"zip://sst::{archive}":
        xr.testing.assert_identical(open_data(path), climate().sst)
    xr.testing.assert_identical(open_data(tmp_path / "a", "ocean/daily/sst"), climate().sst)
    with pytest.raises(ValueError, match=r"only the groups \['ocean'\]"):
        open_data(tmp_path / "a")


@both_formats
def test_web_server(tmp_path, zarr_format, monkeypatch):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def list_directory(self, path):
            self.send_error(404)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    climate().to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format)
    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            sst = open_data(f"http://127.0.0.1:{server.server_port}/a.zarr").compute()
        finally:
            server.shutdown()
    xr.testing.assert_identical(sst, climate().sst)


def test_only_data_is_a_candidate(tmp_path):
    dataset = climate().assign(
        mask=(("lat", "lon"), np.ones((3, 4))),
        crs=0,
        corners=(("lat", "lon", "corner"), np.ones((3, 4, 4))),
        note=(DIMS, np.full((6, 3, 4), "a", object)),
    )
    dataset.area.attrs["bounds"] = "corners"
    dataset.to_zarr(tmp_path / "one")
    (tmp_path / "one/README").write_text("not an array")
    assert open_data(tmp_path / "one").name == "sst"
    assert open_data(tmp_path / "one", "mask").shape == (3, 4)
    with pytest.raises(ValueError, match="not real numbers"):
        open_data(tmp_path / "one", "note")
    with pytest.raises(ValueError, match=r"no variable 'SST'\. Choose from: 'sst'"):
        open_data(tmp_path / "one", "SST")

    dataset.assign(salt=dataset.sst.expand_dims(level=2)).to_zarr(tmp_path / "two")
    with pytest.raises(ValueError, match=r"'salt', 'sst'\. Name one"):
        open_data(tmp_path / "two")
    both = open_data(tmp_path / "two", ["sst", "salt"])
    assert list(both) == ["sst", "salt"]
    assert all(map(is_bare_read, both.values()))
    assert both.encoding["source"] == both.salt.encoding["source"] == str(tmp_path / "two")


@both_formats
def test_plain_arrays_get_names(tmp_path, zarr_format):
    values = np.arange(24).reshape(4, 6)
    zarr.create_array(tmp_path / "a", data=values, fill_value=5, zarr_format=zarr_format)
    alone = open_data(tmp_path / "a")
    assert alone.dims == ("sample", "feature")
    assert_array_equal(alone.values, values, strict=True)

    group = zarr.open_group(tmp_path / "g", mode="w", zarr_format=zarr_format)
    group.create_array("x", data=values.reshape(4, 3, 2))
    group.create_array("y", data=values)
    assert open_data(tmp_path / "g").dims == ("sample", "feature_0", "feature_1")
    assert open_data(tmp_path / "g", ["x", "y"]).y.dims == ("sample", "y_feature")


@pytest.mark.parametrize(
    ("zarr_format", "fill", "attrs", "expected"),
    [
        (2, 0, {}, [0, 1, -9]),
        (2, -9, {}, [0, 1, np.nan]),
        (2, 0, {"scale_factor": 0.5}, [np.nan, 0.5, -4.5]),
        (2, 0, {"_FillValue": 0}, [np.nan, 1, -9]),
        (2, -9, {"missing_value": [1, 99999]}, [0, np.nan, np.nan]),
        (3, -9, {}, [0, 1, -9]),
        (3, 0, {"_FillValue": -9, "add_offset": 10}, [10, 11, np.nan]),
        (3, 0, {"missing_value": "-9"}, [0, 1, np.nan]),
        (3, 0, {"_Unsigned": "true", "_FillValue": 1}, [0, np.nan, 65527]),
    ],
)
def test_what_masks(zarr_format, fill, attrs, expected):
    group = zarr.open_group({}, mode="w", zarr_format=zarr_format)
    options = {"data": np.array([[0, 1, -9]], "i2"), "fill_value": fill}
    group.create_array("x", attributes={"_ARRAY_DIMENSIONS": ["t", "k"], **attrs}, **options)
    group.create_array(
        "k", data=np.arange(3), fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["k"]}
    )
    x = open_data(group)
    assert is_bare_read(x)
    assert x.attrs == {}
    assert_array_equal(x, [expected])
    assert_array_equal(x.k.values, np.arange(3), strict=True)


@both_formats
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768},
        {"_FillValue": 1e20},
    ],
)
def test_unpacking_matches_xarray(tmp_path, zarr_format, encoding):
    climate().to_zarr(tmp_path, zarr_format=zarr_format, encoding={"sst": encoding})
    sst = open_data(tmp_path)
    assert is_bare_read(sst)
    assert_array_equal(sst.values, xr.open_zarr(tmp_path).sst.values, strict=True)
    assert_allclose(sst, climate().sst, atol=0.006)


@both_formats
def test_stale_consolidated_metadata_is_ignored(tmp_path, zarr_format):
    climate().isel(time=slice(3)).to_zarr(tmp_path, zarr_format=zarr_format)
    root = tmp_path / (".zmetadata" if zarr_format == 2 else "zarr.json")
    stale = root.read_bytes()
    climate().isel(time=slice(3, 6)).to_zarr(tmp_path, append_dim="time")
    root.write_bytes(stale)
    xr.testing.assert_equal(open_data(tmp_path), climate().sst)


def test_calendars_and_undecodable_times(tmp_path):
    days = xr.date_range("2000-02-27", periods=6, calendar="360_day")
    climate().assign_coords(time=days).to_zarr(tmp_path / "a")
    assert open_data(tmp_path / "a").indexes["time"].equals(days)
    months = ("time", np.arange(6.0), {"units": "months since 1960-01-01"})
    climate().assign_coords(time=months).to_zarr(tmp_path / "b")
    time = open_data(tmp_path / "b").time
    assert time.values.tolist() == [0, 1, 2, 3, 4, 5]
    assert time.units == "months since 1960-01-01"


def test_mistakes_are_named_and_create_nothing(tmp_path):
    for path in tmp_path / "typo.zarr", zarr.storage.LocalStore(tmp_path / "typo.zarr"):
        with pytest.raises(FileNotFoundError, match=r"typo\.zarr does not exist"):
            open_data(path)
    with pytest.raises(FileNotFoundError, match="no Zarr array or group"):
        open_data(tmp_path)
    with pytest.raises(FileNotFoundError, match="No file matches"):
        open_data(tmp_path / "*.nc")
    with pytest.raises(TypeError, match="received ndarray"):
        open_data(np.ones((2, 2)))
    with pytest.raises(ValueError, match=r"received \[\]"):
        open_data(tmp_path, [])
    assert not list(tmp_path.iterdir())


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from ppca_dask.cli import main
sys.exit(main())
"""


def edit(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


@pytest.mark.parametrize(
    ("length", "step", "complaint"),
    [
        (10**15, 6, "claims the shape"),
        (10**9, 6, "chunks"),
        (10**9, 10**6, "labels"),
        (10**9, 10**9, "chunks of shape"),
    ],
)
def test_absurd_metadata_is_refused_before_labels_load(tmp_path, length, step, complaint):
    climate().to_zarr(tmp_path, zarr_format=2)
    edit(tmp_path / "sst/.zarray", shape=[length, 3, 4], chunks=[step, 3, 4])
    edit(tmp_path / "time/.zarray", shape=[length], chunks=[step])
    command = [sys.executable, "-c", CAPPED, "plan", tmp_path]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=one_thread)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert complaint in line
    assert "limit" in line


def test_damaged_stores_are_named(tmp_path):
    climate().to_zarr(tmp_path, zarr_format=2)
    edit(tmp_path / "time/.zarray", shape=[7])
    with pytest.raises(ValueError, match="has 7 labels along 'time', but the data has 6"):
        open_data(tmp_path)
    edit(tmp_path / "time/.zarray", shape=[6], filters=[{"id": "pickle"}])
    with pytest.raises(ValueError, match="pickle"):
        open_data(tmp_path, "sst")
    (tmp_path / "sst/.zarray").write_text("{")
    with pytest.raises(ValueError, match="sst is damaged"):
        open_data(tmp_path)
