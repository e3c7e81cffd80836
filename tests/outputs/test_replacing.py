"""Wherever a write stops, `load` finds a whole model, and the next write tidies up."""

import os
import pickle
import re
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import s3fs
import xarray as xr
from numpy.testing import assert_array_equal

from ppca_dask import PPCA, load
from ppca_dask.cli import main
from ppca_dask.outputs.stores import read_store, write_store
from tests.outputs.test_stores import VALUES, small
from tests.s3_fixture import s3, s3_server  # noqa: F401

# ruff: noqa: F811

CHANGES = {"put_object", "copy_object", "delete_object"}


def version(number):
    """The smallest store in which a mixture of two versions would show."""
    return xr.Dataset({"x": ("cell", np.full(2, number)), f"only_{number}": number})


def files(number):
    return [f"only_{number}/c", f"only_{number}/zarr.json", "x/c/0", "x/zarr.json", "zarr.json"]


def found(path, **options):
    stored = read_store(path, "model", **options)
    number = int(stored.x[0])
    xr.testing.assert_equal(stored, version(number))
    return number


def contents(fs, root):
    root = root.removeprefix("s3://")
    return {key[len(root) + 1 :]: fs.cat_file(key) for key in fs.find(root)}


def state(s3):
    """The bucket's keys and their contents' hashes, but for the random name of a spare."""
    return frozenset(
        (re.sub(r"spare-\w+", "spare", key), key.endswith("unfinished") or about["ETag"])
        for key, about in s3.fs.find(s3.url, detail=True).items()
    )


def overwrite_failing(url, number, options, monkeypatch, fails, answered=False):
    """Whether an overwrite met a fault. With `answered`, only the reply to the request is lost."""
    call, requests, met = s3fs.S3FileSystem._call_s3, count(), []

    async def faulty(self, method, *args, **kwargs):
        if not fails(next(requests), method):
            return await call(self, method, *args, **kwargs)
        met.append(method)
        if answered:
            await call(self, method, *args, **kwargs)
        raise ConnectionResetError("The connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(s3fs.S3FileSystem, "_call_s3", faulty)
        try:
            write_store(version(number), url, "model", overwrite=True, **options)
        except OSError:
            assert met
    return bool(met)


def from_the(nth, only=False):
    """Fail the nth request alone or, as a kill does, all from there on."""
    return lambda request, method: request == nth if only else request >= nth


def from_the_change(nth):
    changes = []

    def fails(request, method):
        changes.extend({method} & CHANGES)
        return len(changes) > nth

    return fails


@pytest.mark.parametrize("kill", [False, True])
def test_a_remote_overwrite_may_stop_at_any_request(s3, monkeypatch, kill):
    url, options = f"{s3.url}/a.zarr", {"storage_options": s3.options}
    write_store(version(0), url, "model", **options)
    whole, first, states, seen = contents(s3.fs, url), state(s3), set(), set()
    for step in count():
        fails = from_the_change(step) if kill else from_the(step, only=True)
        if not overwrite_failing(url, 1, options, monkeypatch, fails, answered=not kill):
            break
        # Many faults leave the same objects, and what follows depends on nothing else.
        if (left := state(s3)) in states:
            if left != first:
                s3.fs.rm(s3.fs.find(url))
                s3.fs.pipe({f"{url}/{key}": value for key, value in whole.items()})
            continue
        states.add(left)
        seen.add((found(url, **options), s3.fs.exists(f"{url}/zarr.json")))
        with pytest.raises(FileExistsError, match="overwrite=True"):
            write_store(version(0), url, "model", **options)
        write_store(version(0), url, "model", overwrite=True, **options)
        assert state(s3) == first
    assert seen == {(0, True), (1, False), (1, True)}
    xr.testing.assert_equal(xr.open_zarr(url, **options), version(1))


def test_a_remote_overwrite_may_stop_again_and_again(s3, monkeypatch):
    url, options = f"{s3.url}/a.zarr", {"storage_options": s3.options}
    write_store(version(0), url, "model", **options)
    assert overwrite_failing(url, 1, options, monkeypatch, lambda _, name: name == "copy_object")
    last = 1
    for number, step in enumerate([3, 6, 7, 2, 9, 1], 2):
        assert overwrite_failing(url, number, options, monkeypatch, from_the_change(step))
        before, last = last, found(url, **options)
        assert last in (before, number)
    write_store(version(0), url, "model", overwrite=True, **options)
    assert list(contents(s3.fs, url)) == files(0)


def test_load_finds_a_model_after_a_failed_copy(s3, monkeypatch):
    url, options = f"{s3.url}/model.zarr", {"storage_options": s3.options}
    PPCA(1).fit(VALUES).save(url, **options)
    with monkeypatch.context() as patch:
        patch.setattr(s3fs.S3FileSystem, "_copy_basic", lambda *args, **kwargs: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            PPCA(2).fit(VALUES).save(url, overwrite=True, **options)
    assert_array_equal(load(url, **options).components_, PPCA(2).fit(VALUES).components_)


@pytest.mark.parametrize("step", range(4))
@pytest.mark.parametrize("kill", [False, True])
def test_a_local_overwrite_may_stop_at_any_rename(tmp_path, monkeypatch, step, kill):
    path, renames, rename = tmp_path / "a.zarr", count(), Path.rename
    write_store(version(0), path, "model")

    def faulty(self, target):
        if from_the(step, only=not kill)(next(renames), "rename"):
            raise OSError("The disk is gone")
        return rename(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", faulty)
        patch.setattr(os, "getpid", lambda: 9_999_999)  # no process, so its drafts are abandoned
        with pytest.raises(OSError, match="gone") if step < 3 else patch.context():
            write_store(version(1), path, "model", overwrite=True)
    assert path.exists() == ((step, kill) != (2, True))
    assert found(path) == (step == 3)
    path.mkdir(exist_ok=True)  # as a script may, before it saves
    assert found(path) == (step == 3)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_store(version(2), path, "model")
    write_store(version(2), path, "model", overwrite=True)
    xr.testing.assert_equal(xr.open_zarr(path), version(2))
    assert os.listdir(tmp_path) == ["a.zarr"]


def test_a_replaced_store_never_comes_back(tmp_path, monkeypatch):
    path = tmp_path / "a.zarr"
    write_store(version(0), path, "model")
    with monkeypatch.context() as patch:
        patch.setattr("ppca_dask.storage.atomic._discard", lambda *_: None)  # killed before it
        write_store(version(1), path, "model", overwrite=True)
    shutil.rmtree(path)
    assert os.listdir(tmp_path) == [".a.zarr.ppca-dask-old"]
    with pytest.raises(FileNotFoundError, match="no model store"):
        load(path)
    write_store(version(2), path, "model")
    assert (found(path), os.listdir(tmp_path)) == (2, ["a.zarr"])


@pytest.mark.parametrize(
    ("name", "neighbour"),
    [
        ("m[1].zarr", "m1.zarr"),
        ("run[k=2]/model.zarr", "run2/model.zarr"),
        ("m*.zarr", "m1.zarr"),
        ("m?.zarr", "m1.zarr"),
        ("m#1.zarr", "m"),
    ],
)
@pytest.mark.parametrize("remote", [False, True])
def test_a_name_is_never_a_pattern(s3, tmp_path, name, neighbour, remote):
    root, options = (s3.url, {"storage_options": s3.options}) if remote else (tmp_path, {})
    write_store(version(0), f"{root}/{neighbour}", "model", **options)
    write_store(version(1), f"{root}/{name}", "model", **options)
    write_store(version(2).chunk(), f"{root}/{name}", "model", overwrite=True, **options)
    assert [found(f"{root}/{place}", **options) for place in (neighbour, name)] == [0, 2]
    if remote:
        expected = [f"{neighbour}/{file}" for file in files(0)] + [f"{name}/{f}" for f in files(2)]
        assert sorted(contents(s3.fs, root)) == sorted(expected)


def test_a_folder_marker_is_no_obstacle(s3):
    url, options = f"{s3.url}/a.zarr", {"storage_options": s3.options}
    bucket = s3.url.removeprefix("s3://")
    s3.fs.call_s3("put_object", Bucket=bucket, Key="a.zarr/", Body=b"")
    write_store(version(0), url, "model", **options)
    s3.fs.call_s3("put_object", Bucket=bucket, Key="a.zarr/x/", Body=b"")
    write_store(version(1), url, "model", overwrite=True, **options)
    assert found(url, **options) == 1


def test_chunks_that_went_elsewhere_are_an_error(s3, monkeypatch):
    pipe = s3fs.S3FileSystem._pipe_file

    async def astray(self, path, *args, **kwargs):
        await pipe(self, path.replace("a.zarr/x/c/1", "elsewhere"), *args, **kwargs)

    monkeypatch.setattr(s3fs.S3FileSystem, "_pipe_file", astray)
    options = {"storage_options": {**s3.options, "skip_instance_cache": True}}
    with pytest.raises(OSError, match="has 2 chunks where 3 were written"):
        write_store(small().chunk(time=6), f"{s3.url}/a.zarr", "model", **options)
    with pytest.raises(FileNotFoundError, match="did not finish"):
        load(f"{s3.url}/a.zarr", **options)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("model.nc", "is NetCDF"),
        ("classic.nc", "is NetCDF"),
        ("nested.zip", "is a zip file"),
        ("model.pkl", "is a pickle"),
        ("table.csv", "is a table in text"),
        ("results", "the folder holds model.zarr and no zarr.json"),
        ("empty", "the folder is empty"),
    ],
)
def test_load_names_what_it_was_given(tmp_path, monkeypatch, capsys, name, cause):
    monkeypatch.chdir(tmp_path)
    model = PPCA(1).fit(VALUES)
    model.save("results/model.zarr")
    model.to_dataset().to_netcdf("model.nc")
    small().to_netcdf("classic.nc", format="NETCDF3_CLASSIC")
    shutil.make_archive("nested", "zip", "results")
    Path("model.pkl").write_bytes(pickle.dumps(model))
    np.savetxt("table.csv", VALUES)
    os.mkdir("empty")
    with pytest.raises(ValueError, match=f"{name}.* {cause}") as caught:
        load(name)
    assert "Check the path" not in str(caught.value)
    assert main(["info", name]) != 0
    assert cause in capsys.readouterr().err


def test_load_names_a_remote_file(s3):
    s3.fs.pipe_file(f"{s3.url}/model.pkl", pickle.dumps(None))
    with pytest.raises(ValueError, match=r"model\.pkl .* is a pickle"):
        load(f"{s3.url}/model.pkl", s3.options)
    with pytest.raises(ValueError, match=r"folder holds model\.pkl"):
        load(s3.url, s3.options)
    with pytest.raises(FileNotFoundError, match="Check the path"):
        load(f"{s3.url}/typo", s3.options)
