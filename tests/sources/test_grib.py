"""GRIB, as ecCodes writes it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, open_data

eccodes = pytest.importorskip("eccodes")

DAYS = pd.date_range("2020-01-01", periods=6)
FIELDS = np.random.default_rng(0).normal(280, 5, size=(6, 3, 4)).round()
FIELDS[:, 0, 0] = np.nan
GRID = {
    "Ni": 4,
    "Nj": 3,
    "latitudeOfFirstGridPointInDegrees": 20,
    "latitudeOfLastGridPointInDegrees": 0,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 30,
    "iDirectionIncrementInDegrees": 10,
    "jDirectionIncrementInDegrees": 10,
    "bitmapPresent": 1,
}


def write(path, days, edition=2, sample="sfc", offset=0, **keys):
    with path.open("ab") as file:
        for day in days:
            message = eccodes.codes_grib_new_from_samples(f"regular_ll_{sample}_grib{edition}")
            date = {"dataDate": int(f"{DAYS[day]:%Y%m%d}"), "dataTime": 0}
            for key, value in (GRID | date | (keys or {"shortName": "2t"})).items():
                eccodes.codes_set(message, key, value)
            eccodes.codes_set_values(message, np.nan_to_num(FIELDS[day] + offset, nan=9999).ravel())
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    return path


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("parts", [[range(6)], [[3, 4, 5], [0], [2, 1]], [[d] for d in range(6)]])
def test_files_are_joined_in_time_and_leave_no_index(tmp_path, edition, parts):
    files = [write(tmp_path / f"{at}.grib", days, edition) for at, days in enumerate(parts)]
    data = open_data(tmp_path / "*.grib")
    assert (data.name, data.dims, data.units) == ("t2m", ("time", "latitude", "longitude"), "K")
    assert_array_equal(data.time, DAYS)
    assert_array_equal(pickle.loads(pickle.dumps(data)), FIELDS)
    assert sorted(tmp_path.iterdir()) == files


def test_variables_on_several_kinds_of_level(tmp_path):
    path = write(tmp_path / "gfs.f000", range(6))
    write(path, range(6), offset=1, shortName="t", typeOfLevel="surface")
    for level in 500, 850:
        write(path, range(6), sample="pl", offset=level, shortName="t", level=level)
    with pytest.raises(ValueError, match=r"several variables.*'surface/t', 'isobaricInhPa/t'"):
        open_data(path)
    assert_array_equal(open_data(path, "surface/t"), FIELDS + 1)
    assert_array_equal(open_data(path, "isobaricInhPa/t").sel(isobaricInhPa=500), FIELDS + 500)
    model = PPCA(2).fit(open_data(path, ["t2m", "surface/t"]))
    singular = np.linalg.svd(np.nan_to_num(FIELDS - FIELDS.mean(0)).reshape(6, -1))[1]
    assert_allclose(model.explained_variance_, 2 * singular[:2] ** 2 / 6, rtol=1e-5)


def test_a_truncated_file_is_an_error(tmp_path):
    path = write(tmp_path / "a.grib", range(3))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"a\.grib is not a readable GRIB file"):
        open_data(path)


def test_a_message_may_be_repeated_but_not_contradicted(tmp_path):
    path = write(tmp_path / "a.grib", [0, 1, 2, 1])
    assert_array_equal(open_data(path), FIELDS[:3])
    with pytest.raises(ValueError, match="several messages of one variable"):
        open_data(write(path, [2], offset=1)).compute()


def test_a_grid_that_moves_is_refused(tmp_path):
    path = write(tmp_path / "a.grib", [0])
    assert_array_equal(open_data(write(path, [1], shortName="2t", shapeOfTheEarth=0)), FIELDS[:2])
    east = {"longitudeOfFirstGridPointInDegrees": 10, "longitudeOfLastGridPointInDegrees": 40}
    with pytest.raises(ValueError, match="'t2m' is on several grids"):
        open_data(write(path, [2], shortName="2t", **east))


def test_a_level_that_one_time_lacks_is_a_gap(tmp_path):
    path = write(tmp_path / "a.grib", range(3), sample="pl", shortName="t", level=850)
    found = open_data(write(path, [1], sample="pl", offset=1, shortName="t", level=500))
    expected = np.stack([FIELDS[:3], FIELDS[:3] + 1], axis=1)
    expected[[0, 2], 1] = np.nan
    assert_array_equal(found, expected)
    assert_array_equal(found[1:, 1:, 1:, :2], expected[1:, 1:, 1:, :2])
