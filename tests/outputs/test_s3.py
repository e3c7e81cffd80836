import pickle
import traceback

import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from ppca_dask.outputs.stores import read_store, write_store
from ppca_dask.sources.opening import open_data
from ppca_dask.storage.targets import check_output
from tests.outputs.test_stores import VALUES, kill_a_write, small
from tests.s3_fixture import KEY, SECRET, s3, s3_server  # noqa: F401
from tests.sources.test_opening import climate

# ruff: noqa: F811


def keys(s3):
    return sorted(key.partition("/")[2] for key in s3.fs.find(s3.url))


def test_write_open_and_replace(s3):
    url, options = f"{s3.url}/a.zarr", {"storage_options": s3.options}
    source = f"s3://{KEY}:{SECRET}@bucket/in.zarr?X-Amz-Signature=abc"
    write_store(climate().chunk(time=4).assign_attrs(source=source), url, "demo", **options)
    assert xr.open_zarr(url, **options).source == "s3://bucket/in.zarr"
    for path in url, f"{url}/sst":
        sst = open_data(path, **options)
        xr.testing.assert_identical(pickle.loads(pickle.dumps(sst)), climate().sst)
        assert sst.encoding["source"] == path

    with pytest.raises(FileExistsError, match="overwrite"):
        write_store(small(), url, "demo", **options)
    with pytest.raises(ValueError, match="contains the input"):
        write_store(small(), url, "demo", overwrite=True, inputs=[f"{url}/sst"], **options)
    write_store(small(), url, "demo", overwrite=True, **options)
    assert_array_equal(read_store(url, "demo", **options).x, VALUES)
    names = ["time/c/0", "time/zarr.json", "x/c/0/0", "x/zarr.json", "zarr.json"]
    assert keys(s3) == [f"a.zarr/{name}" for name in names]

    s3.fs.pipe(f"{url}/notes.txt", b"mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        check_output(url, "demo", overwrite=True, **options)
    with pytest.raises(FileExistsError, match="something else"):
        check_output(s3.url, "demo", overwrite=True, **options)


def test_killed_write_leaves_no_store_and_no_obstacle(s3):
    url, options = f"{s3.url}/a.zarr", {"storage_options": s3.options}
    kill_a_write(url, s3.options)
    assert any("/x/c/" in key for key in keys(s3))
    with pytest.raises(FileNotFoundError, match="no model store"):
        read_store(url, "model", **options)
    write_store(small().rename(x="y"), url, "model", **options)
    assert not any("/x/" in key or "unfinished" in key for key in keys(s3))


def test_failed_overwrite_leaves_the_old_store(s3):
    url, options = f"{s3.url}/a.zarr", {"storage_options": s3.options}
    write_store(small(), url, "model", **options)
    before = keys(s3)
    broken = small().chunk()
    broken["x"].data = broken.x.data.map_blocks(lambda block: 1 / 0, meta=VALUES[:0])
    with pytest.raises(ZeroDivisionError):
        write_store(broken, url, "model", overwrite=True, **options)
    assert keys(s3) == before
    assert_array_equal(read_store(url, "model", **options).x, VALUES)


def test_netcdf_files(s3, tmp_path):
    pytest.importorskip("h5netcdf")
    for start in 0, 3:
        climate().isel(time=slice(start, start + 3)).to_netcdf(tmp_path / "a")
        s3.fs.put(str(tmp_path / "a"), f"{s3.url}/{start}.nc")
    sst = open_data(f"{s3.url}/*.nc", storage_options=s3.options)
    xr.testing.assert_equal(pickle.loads(pickle.dumps(sst)), climate().sst)


def test_errors_name_the_place_and_no_credentials(s3, monkeypatch):
    url, options = f"{s3.url}/a.zarr", {"storage_options": s3.options}
    write_store(small(), url, "demo", **options)
    x = open_data(url, **options)

    def refused(action, place):
        with pytest.raises(OSError, match=place) as caught:
            action()
        shown = "".join(traceback.format_exception(caught.value))
        assert KEY not in shown
        assert SECRET not in shown

    refused(lambda: open_data(f"{s3.url}/typo", **options), f"{s3.url}/typo")
    refused(lambda: write_store(small(), "s3://no-bucket/a", "demo", **options), "no-bucket/a")

    async def deny(*args, **kwargs):
        raise PermissionError(f"{KEY} signed with {SECRET}")

    monkeypatch.setattr("s3fs.S3FileSystem._call_s3", deny)
    refused(x.compute, f"{url}/x")
    refused(lambda: open_data(url, **options), url)
    refused(lambda: read_store(url, "demo", **options), url)
