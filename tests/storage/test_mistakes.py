"""Names, sizes and disks that get in the way."""

import errno
from functools import partial
from http.client import HTTPException
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from ppca_dask import PPCA, load, open_data, write_table
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.locations import hiding_credentials
from ppca_dask.storage.redaction import redact
from tests.memory import peak_growth


def test_a_full_disk_names_the_file_once(tmp_path):
    with (
        pytest.raises(OSError, match=r"Cannot write \S*inner.csv: No space\. Nothing") as caught,
        atomic_file(tmp_path / "outer.csv"),
        atomic_file(tmp_path / "inner.csv"),
    ):
        raise OSError(errno.ENOSPC, "No space")
    assert "outer" not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_earlier_scores_among_the_labels_do_not_pass_for_the_new_ones(tmp_path):
    scores = xr.DataArray([[0.5], [1.5]], {"PC1": ("obs", [7, 8])}, ("obs", "component"))
    write_table(scores, tmp_path / "scores.csv")
    table = pd.read_csv(tmp_path / "scores.csv")
    assert table.to_dict("list") == {"obs": [0, 1], "input_PC1": [7, 8], "PC1": [0.5, 1.5]}


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_cells_may_have_a_column_called_component(tmp_path):
    cells = anndata.AnnData(np.random.default_rng(0).normal(size=(6, 4)))
    cells.obs["component"] = np.arange(6)
    cells.write_zarr(tmp_path / "cells.zarr")
    scores = PPCA(1).fit_transform(open_data(tmp_path / "cells.zarr"))
    assert scores["obs_component"].values.tolist() == list(range(6))


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_a_truncated_table_of_cells_names_the_store(tmp_path):
    anndata.AnnData(np.ones((6, 4))).write_zarr(tmp_path / "cells.zarr")
    for file in (tmp_path / "cells.zarr" / "obs").rglob("0"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:9])
    with pytest.raises(OSError, match=r"chunk \S+ of \S*cells.zarr/obs"):
        open_data(tmp_path / "cells.zarr")


def test_a_refused_table_shows_no_password():
    with pytest.raises(ValueError, match=r"got 's3://bucket/scores\.txt'"):
        write_table(np.ones((2, 1)), "s3://ada:open sesame@bucket/scores.txt")


def test_a_port_is_no_password():
    text = "tcp://scheduler:8786 is down, ask admin@example.org"
    assert redact(text) == text


@pytest.mark.parametrize("error", [FileNotFoundError("s3://b/x"), HTTPException("403 s3://b/x")])
def test_a_servers_refusal_says_what_to_check(error):
    with pytest.raises(OSError, match="Check the URL"), hiding_credentials("s3://b/x", None):
        raise error


def test_cell_areas_that_every_file_repeats(tmp_path):
    def write(day, area):
        fields = {"sst": (("time", "x"), [[1.0, 2.0]]), "area": ("x", area)}
        xr.Dataset(fields, {"time": [day], "x": [0, 1]}).to_netcdf(tmp_path / f"{day}.nc")

    write(0, [3.0, 4.0])
    write(1, [3.0, 4.0])
    assert open_data(tmp_path / "*.nc", "area").values.tolist() == [3, 4]
    write(2, [3.0, 5.0])
    with pytest.raises(ValueError, match="cannot be combined"):
        open_data(tmp_path / "*.nc", "area")


def test_absurdly_long_labels_are_refused(tmp_path):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    for name, shape, dtype in (("v", (10**5, 4), "f4"), ("s", (10**5,), "U1000000")):
        dims = {"_ARRAY_DIMENSIONS": ["s", "f"][: len(shape)]}
        group.create_array(name, shape=shape, chunks=(1, *shape[1:]), dtype=dtype, attributes=dims)
    with pytest.raises(ValueError, match="GB of labels, but the limit"):
        open_data(tmp_path)


def test_data_too_wide_for_memory_is_refused_before_anything_is_allocated():
    wide = zarr.create_array({}, shape=(100, 10**8), chunks=(100, 10**5), dtype="f4")
    refused = partial(pytest.raises, ValueError, PPCA(memory_limit="1GB").fit, wide)
    peak, caught = peak_growth(refused)
    assert caught.match("memory limit")
    assert peak < 10**7


def test_a_url_that_pathlib_has_mangled_is_refused_without_its_password(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, x = Path("s3://ada:sesame@bucket/m.zarr"), np.eye(4)
    for use in (PPCA(1).fit(x).save, open_data, load, lambda p: PPCA(1, checkpoint=p).fit(x)):
        with pytest.raises(ValueError, match="s3://") as caught:
            use(path)
        assert "sesame" not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_a_private_output_stays_private_when_it_is_replaced(tmp_path):
    table, store = tmp_path / "s.csv", tmp_path / "m.zarr"
    table.touch(0o600)
    store.mkdir(0o700)
    write_table(np.ones((2, 1)), table, overwrite=True)
    PPCA(1).fit(np.eye(4)).save(store)
    assert [path.stat().st_mode & 0o777 for path in (table, store)] == [0o600, 0o700]


def test_the_longest_name_is_written_and_a_longer_one_is_refused(tmp_path):
    model = PPCA(1).fit(np.eye(4))
    model.save(tmp_path / ("m" * 230))
    write_table(np.ones((2, 1)), tmp_path / ("s" * 226 + ".csv"))
    with pytest.raises(ValueError, match="too long"):
        model.save(tmp_path / ("m" * 231))
