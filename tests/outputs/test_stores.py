import errno
import json
import os
import subprocess
import sys
import warnings

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_array_equal

from ppca_dask.outputs.stores import read_store, write_store
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.redaction import redact
from ppca_dask.storage.targets import check_output

VALUES = np.random.default_rng(0).normal(size=(12, 5))


def small(offset=0.0):
    return xr.Dataset({"x": (("time", "cell"), VALUES + offset)}, {"time": np.arange(12)})


def opened(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return xr.open_zarr(path).load()


def edit_json(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


@pytest.fixture
def model(tmp_path):
    write_store(small(), tmp_path / "model.zarr", "model")
    return tmp_path / "model.zarr"


@pytest.mark.filterwarnings("error")
def test_round_trip_is_exact_and_plain_xarray_agrees(tmp_path):
    dataset = xr.Dataset(
        {
            "x": (("time", "cell"), np.where(VALUES > 1, np.nan, VALUES), {"units": "days"}),
            "zeros": ("cell", np.zeros(5, "i2")),
            "lost": ("cell", np.full(5, np.nan, "f4")),
            "kept": ("cell", VALUES[0] > 0),
            "large": ("cell", np.full(5, 2**63 - 1)),
            "noise": 0.1,
            "word": "text",
            "nothing": ("none", np.zeros(0)),
        },
        {
            "time": pd.date_range("2000-01-01", periods=12, freq="36h"),
            "cell": ["a", "bé", "", "NA", "0"],
            "lead": ("cell", pd.to_timedelta(np.arange(5), "h")),
            "day": ("cell", xr.date_range("2000-02-27", periods=5, calendar="360_day").values),
            "month": ("time", np.arange(12.0), {"units": "months since 1960-01-01"}),
            "height": 2.0,
        },
        {"settings": {"k": [1, 2], "scale": None}},
    )
    dataset.x.encoding = {"dtype": "i2", "scale_factor": 0.1, "chunks": (1, 1), "_FillValue": 0}
    dataset.time.encoding = {"units": "days since 1990-01-01", "dtype": "i4"}
    write_store(dataset, tmp_path / "a", "model")
    read = read_store(tmp_path / "a", "model")
    xr.testing.assert_identical(read, dataset.assign_attrs(ppca_dask_kind="model"))
    xr.testing.assert_equal(opened(tmp_path / "a"), dataset)
    assert [read[name].dtype for name in ("zeros", "lost", "kept")] == ["i2", "f4", bool]
    assert read.time.encoding["units"] == "days since 1990-01-01"
    assert json.loads((tmp_path / "a/cell/zarr.json").read_text())["data_type"] == "string"
    assert dataset.x.encoding["dtype"] == "i2"


@pytest.mark.filterwarnings("error")
def test_awkward_labels_and_attributes_are_stored(tmp_path):
    dataset = xr.Dataset(
        {"x": (("a", "b"), np.ones((2, 2), ">f4"), {"scale_factor": 3, "range": np.arange(2)})},
        {
            "a": pd.Index([5, 6], dtype=object),
            "b": np.array([b"p", b"q"]),
            "none": np.array([], dtype=str),
        },
        {"source": "https://ada:hunter2@example.org/a?sig=hunter2", "raw": b"bytes"},
    )
    dataset = dataset.stack(cell=("a", "b"))
    dataset.coords["kind"] = ("cell", pd.Categorical(["u", "u", None, None]))
    write_store(dataset, tmp_path / "a", "scores")
    read = opened(tmp_path / "a")
    assert read.x.values.tolist() == [1, 1, 1, 1]
    assert read.a.values.tolist() == [5, 5, 6, 6]
    assert read.b.values.tolist() == ["p", "q", "p", "q"]
    assert read.kind.values.tolist() == ["u", "u", "", ""]
    assert read.source == "https://example.org/a"


@pytest.mark.parametrize("chunks", [(5, 2), ((1, 7, 0, 4), (2, 3))])
def test_lazy_variables_are_computed_together_whatever_their_chunks(tmp_path, chunks):
    lazy = da.from_array(VALUES, chunks=chunks)
    dims = ("time", "cell")
    dataset = xr.Dataset({"x": (dims, lazy), "y": (dims, lazy * 2), "top": lazy[3, 4]})
    calls = []

    def counting(graph, keys, **options):
        calls.append(keys)
        return dask.threaded.get(graph, keys, **options)

    with dask.config.set(scheduler=counting):
        write_store(dataset, tmp_path / "a", "imputed")
    assert len(calls) == 1
    for read in opened(tmp_path / "a"), read_store(tmp_path / "a", "imputed"):
        assert_array_equal(read.x, VALUES)
        assert_array_equal(read.y, VALUES * 2)
        assert read.top == VALUES[3, 4]


def test_workers_write_to_a_relative_path(tmp_path, monkeypatch):
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        monkeypatch.chdir(tmp_path)
        write_store(small().chunk(time=5), "deep/a.zarr", "scores")
    assert_array_equal(opened(tmp_path / "deep/a.zarr").x, VALUES)


def test_overwrite_is_needed_and_leaves_nothing_behind(model):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_store(small(1), model, "model")
    write_store(small(1).rename(x="y"), model, "model", overwrite=True)
    assert list(opened(model)) == ["y"]
    assert os.listdir(model.parent) == ["model.zarr"]


def test_an_empty_folder_is_no_obstacle(tmp_path):
    write_store(small(), tmp_path, "model")
    assert_array_equal(opened(tmp_path).x, VALUES)


def test_overwrite_replaces_only_its_own_kind(model, tmp_path):
    (tmp_path / "notes.txt").write_text("weeks of work")
    small().to_zarr(tmp_path / "theirs.zarr", consolidated=False)
    for path in tmp_path, tmp_path / "notes.txt", tmp_path / "theirs.zarr", model:
        with pytest.raises(FileExistsError, match="not a scores store"):
            write_store(small(), path, "scores", overwrite=True)
    with pytest.raises(ValueError, match="is a file"):
        check_output(tmp_path / "notes.txt/a.zarr", "model")


@pytest.mark.parametrize("foreign", ["notes.txt", "x/notes.txt", "added/zarr.json"])
def test_overwrite_spares_a_store_with_foreign_files(model, foreign):
    (model / foreign).parent.mkdir(exist_ok=True)
    (model / foreign).write_text("{}")
    with pytest.raises(FileExistsError, match=foreign):
        write_store(small(), model, "model", overwrite=True)


def test_inputs_are_never_touched(model, tmp_path):
    (tmp_path / "link").symlink_to(model)
    for output, source in [
        (model, model),
        (model, f"file://{model}/"),
        (model, model / "x"),
        (model / "inner.zarr", model),
        (tmp_path / "link", model),
        (model, tmp_path / "link"),
        (model, tmp_path / "mod*.zarr/*.json"),
        (model / "x/..", [model]),
    ]:
        with pytest.raises(ValueError, match="the input"):
            check_output(output, "model", overwrite=True, inputs=[None, source])
    check_output(tmp_path / "model.zarr2", "model", inputs=[model])


def test_failed_computation_leaves_the_old_store(model):
    def fail(block):
        raise ArithmeticError("no")

    broken = small().chunk(time=3)
    broken["x"].data = broken.x.data.map_blocks(fail, meta=VALUES[:0])
    with pytest.raises(ArithmeticError):
        write_store(broken, model, "model", overwrite=True)
    assert_array_equal(opened(model).x, VALUES)
    assert os.listdir(model.parent) == ["model.zarr"]


@pytest.mark.parametrize("room", [0, 1, 3, 4])
def test_full_disk_leaves_the_old_store(model, monkeypatch, room):
    written, write = [], LocalFileSystem.pipe_file

    def filling(self, path, value):
        if len(written) >= room:
            write(self, path, value[: len(value) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(write(self, path, value))

    monkeypatch.setattr(LocalFileSystem, "pipe_file", filling)
    with pytest.raises(OSError, match=r"model\.zarr.*No space left"):
        write_store(small(1), model, "model", overwrite=True)
    assert_array_equal(opened(model).x, VALUES)
    assert os.listdir(model.parent) == ["model.zarr"]


STALLING_WRITER = """
import json, sys, time, dask, dask.array as da, xarray as xr
from ppca_dask.outputs.stores import write_store

def stall(block, calls=[]):
    calls.append(1)
    if len(calls) == 3:
        print("stalled", flush=True)
        time.sleep(60)
    return block

x = da.ones((8, 5), chunks=(2, 5))
dataset = xr.Dataset({"x": (("time", "cell"), x.map_blocks(stall, meta=x._meta))})
with dask.config.set(scheduler="sync"):
    write_store(
        dataset, sys.argv[1], "model", overwrite=True, storage_options=json.loads(sys.argv[2])
    )
"""


def kill_a_write(path, storage_options=None):
    command = [sys.executable, "-c", STALLING_WRITER, str(path), json.dumps(storage_options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        line = writer.stdout.readline()
        writer.kill()
    assert line == "stalled\n"


def test_killed_write_leaves_the_old_store_and_nothing_that_opens(model):
    kill_a_write(model)
    assert_array_equal(opened(model).x, VALUES)
    (stage,) = model.parent.glob(".*")
    assert list(stage.rglob("c/*/0"))
    assert not list(stage.rglob("zarr.json"))
    write_store(small(1), model, "model", overwrite=True)


def test_other_things_are_not_read(model, tmp_path):
    with pytest.raises(ValueError, match="not a scores store: it holds a model store"):
        read_store(model, "scores")
    small().to_zarr(tmp_path / "data.zarr", consolidated=False)
    with pytest.raises(ValueError, match="did not write"):
        read_store(tmp_path / "data.zarr", "model")
    with pytest.raises(FileNotFoundError, match="typo"):
        read_store(tmp_path / "typo", "model")
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("lost", ["x/c/0/0", "x/zarr.json", "time/c/0"])
def test_incomplete_store_is_refused(model, lost):
    (model / lost).unlink()
    with pytest.raises(OSError, match=r"model\.zarr.* is missing"):
        read_store(model, "model")


def test_one_flipped_bit_is_noticed(model):
    raw = bytearray((model / "x/c/0/0").read_bytes())
    raw[len(raw) // 2] ^= 1
    (model / "x/c/0/0").write_bytes(raw)
    with pytest.raises(OSError, match=r"chunk c/0/0 of .*model\.zarr/x"):
        read_store(model, "model")


@pytest.mark.parametrize(
    "changes",
    [
        {"shape": [12, 10**13]},
        {"shape": [13, 5]},
        {
            "shape": [12, 10**10],
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [12, 10**6]}},
            "data_type": "complex128",
            "fill_value": [0, 0],
        },
        {"codecs": [{"name": "numcodecs.pickle", "configuration": {}}]},
        {"data_type": "nonsense"},
    ],
)
def test_damaged_metadata_is_refused_at_once(model, changes):
    edit_json(model / "x/zarr.json", **changes)
    with pytest.raises(ValueError, match=r"model\.zarr"):
        read_store(model, "model")


def test_atomic_file(tmp_path):
    table = tmp_path / "scores.csv.gz"
    with atomic_file(table) as temporary:
        assert temporary.name.endswith(".csv.gz")
        temporary.write_text("old")
        assert not table.exists()

    def write(path, then=lambda: None, **options):
        with atomic_file(path, **options) as temporary:
            temporary.write_text("new")
            then()

    with pytest.raises(FileExistsError, match="overwrite"):
        write(table)
    with pytest.raises(ZeroDivisionError):
        write(table, lambda: 1 / 0, overwrite=True)
    with pytest.raises(ValueError, match="is the input"):
        write(table, overwrite=True, inputs=[table])
    with pytest.raises(FileExistsError, match="directory"):
        write(tmp_path, overwrite=True)
    assert table.read_text() == "old"
    write(table, overwrite=True)
    assert table.read_text() == "new"
    assert os.listdir(tmp_path) == [table.name]


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("s3://key:se/cret@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("https://ada:p@ss@host/a", "https://host/a"),
        ("at 'https://host/a?sv=1&sig=abc%3D' now", "at 'https://host/a' now"),
        ("https://host:8080/run@2/a?code=2", "https://host:8080/run@2/a"),
        ("data/sst_19??.nc", "data/sst_19??.nc"),
        ("sent a/b+c and a%2Fb%2Bc to http://minio", "sent *** and *** to http://minio"),
    ],
)
def test_redact(text, clean):
    options = {"client_kwargs": {"aws_secret_access_key": "a/b+c", "endpoint_url": "http://minio"}}
    assert redact(text, options) == clean
