"""No file stays open after use, or after an error whose traceback is still held."""

import shutil

import numpy as np
import psutil
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from ppca_dask import PPCA, open_data
from ppca_dask.storage.hdf5 import opened
from ppca_dask.storage.locations import locate
from tests.preprocessing.cells import annotated
from tests.sources.filesets import dosages, write_bed
from tests.sources.test_grib import write as write_grib
from tests.sources.test_plink import plink2

X = dosages(40, 30, missing=0)
FIELD = xr.DataArray(X, dims=("time", "x"), name="sst")


def zipped(path):
    FIELD.to_zarr(path.with_suffix(""))
    shutil.make_archive(path.with_suffix(""), "zip", path.with_suffix(""))


def pgen(path):
    write_bed(path.with_name("b"), X)
    plink2(path.parent, "--bfile b --make-pgen --out a")


WRITERS = {
    "nc": lambda path: FIELD.to_netcdf(path, encoding={"sst": {"zlib": True}}),
    "cdf": lambda path: FIELD.to_netcdf(path, format="NETCDF3_CLASSIC"),
    "h5ad": lambda path: annotated(X).write_h5ad(path, compression="gzip"),
    "grib": lambda path: write_grib(path, range(6)),
    "parquet": lambda path: FIELD.to_pandas().add_prefix("x").to_parquet(path),
    "bed": lambda path: write_bed(path.with_suffix(""), X),
    "pgen": pgen,
    "zip": zipped,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_no_file_stays_open(tmp_path, suffix):
    def still_open():
        return [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]

    WRITERS[suffix](path := tmp_path / f"a.{suffix}")
    x = open_data(path)
    assert not still_open()
    PPCA(1).fit(x).impute(x).compute()
    assert not still_open()
    with pytest.raises(ValueError, match="no variable") as unknown:
        open_data(path, "absent")
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises((OSError, ValueError)) as unread:
        x.compute(scheduler="sync")
    with pytest.raises((OSError, ValueError)) as unopened:
        open_data(path)
    assert unknown.tb and unread.tb and unopened.tb and not still_open()  # noqa: PT018


def test_a_read_that_outlives_a_failed_computation_does_not_lock_the_file(tmp_path):
    annotated(X).write_h5ad(path := tmp_path / "a.h5ad")
    with opened(locate(path)):
        annotated(X + 1).write_h5ad(path)
    assert_array_equal(open_data(path), np.add(X, 1))
