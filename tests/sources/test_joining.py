"""A join holds exactly the entries of its files."""

import os
import subprocess
import sys
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, load, open_data
from ppca_dask.cli import main
from tests.sources.test_opening import climate, is_bare_read

pytestmark = pytest.mark.filterwarnings("error:::ppca_dask")


def files(folder, *parts, **options):
    paths = [folder / f"{number}.nc" for number in range(len(parts))]
    for part, path in zip(parts, paths, strict=True):
        part.to_netcdf(path, **options)
    return paths


def halves():
    return climate().isel(time=slice(3)), climate().isel(time=slice(3, 6))


def two_variables():
    field = climate().isel(lat=slice(None, None, -1))
    field["area"] = field.area.copy(data=np.arange(12.0).reshape(3, 4))
    return field.assign(air=-field.sst)


@st.composite
def splits(draw):
    """Boxes that tile a field, then perhaps one more, one fewer or one of another size."""
    sizes = dict(two_variables().sizes)
    runs = []
    for size in sizes.values():
        cuts = draw(st.sets(st.integers(1, size - 1), max_size=2 if size > 4 else 1))
        runs.append([slice(*ends) for ends in pairwise([0, *sorted(cuts), size])])
    names = draw(st.sampled_from([[["sst", "air"]], [["sst"], ["air"]]]))
    boxes = [(held, dict(zip(sizes, box, strict=True))) for held, *box in product(names, *runs)]
    fault = draw(st.sampled_from([None, None, "more", "fewer", "resized"]))
    if fault:
        held, box = boxes[at := draw(st.integers(0, len(boxes) - 1))]
        if fault != "more":
            del boxes[at]
        if fault != "fewer" or not boxes:
            dim = draw(st.sampled_from(list(sizes)))
            start = draw(st.integers(0, sizes[dim] - 1))
            boxes.append((held, {**box, dim: slice(start, draw(st.integers(start + 1, 6)))}))
    return draw(st.permutations(boxes)), fault


@settings(max_examples=60)
@given(splits(), st.randoms(use_true_random=False))
def test_any_split_gives_the_field_or_an_error(tmp_path_factory, split, random):
    (boxes, fault), field = split, two_variables()
    parts = [field[held].isel(box) for held, box in boxes]
    entries = sum(variable.size for part in parts for variable in part.values())
    parts = [part.transpose(*random.sample(list(part.dims), 3)) for part in parts]
    paths = files(tmp_path_factory.mktemp("split"), *parts)
    try:
        joined = open_data(paths, ["sst", "air"])
    except ValueError as error:
        refusal = str(error)
    else:
        # A fault may leave the two on different grids, and then they come as a list.
        assert fault or isinstance(joined, xr.Dataset)
        found = joined if isinstance(joined, list) else [joined.sst, joined.air]
        assert sum(variable.size for variable in found) == entries
        for name, variable in zip(["sst", "air"], found, strict=True):
            expected = field[name].sel(variable.indexes) if fault else field[name]
            # Nothing tells which way latitudes run if each file has one.
            variable = variable.sortby("lat", ascending=False).transpose(*expected.dims)
            xr.testing.assert_identical(variable, expected.sortby("lat", ascending=False))
        return
    assert fault
    assert "cannot be combined" in refusal or "has no variable" in refusal


def test_tiles_keep_their_order_and_any_box_of_them_is_read(tmp_path):
    field = two_variables().sst
    rows, columns = (slice(2, 3), slice(2)), (slice(1, 4), slice(1))
    paths = files(tmp_path, *(field[:, row, column] for row in rows for column in columns))
    for order in paths, paths[::-1]:
        joined = open_data(order)
        assert is_bare_read(joined)
        xr.testing.assert_identical(joined, field)
        xr.testing.assert_identical(joined[1:5:2, 1:, [0, 3]], field[1:5:2, 1:, [0, 3]])


@pytest.mark.parametrize(
    "spans",
    [[(0, 2), (2, 6), (2, 6)], [(0, 2), (2, 6), (2, 4)], [(0, 2), (2, 4), (3, 6)]],
    ids=["two scenarios", "a preliminary part", "one shared step"],
)
def test_overlapping_files_are_named(tmp_path, capsys, spans):
    files(tmp_path, *(climate().isel(time=slice(*span)) + n for n, span in enumerate(spans)))
    with pytest.raises(ValueError, match="overlap") as caught:
        open_data(tmp_path / "*.nc")
    assert [f"/{n}.nc" in str(caught.value) for n in range(3)] == [False, True, True]
    assert main(["plan", str(tmp_path / "*.nc")]) == 1
    assert "overlap" in capsys.readouterr().err


def test_a_file_listed_twice_and_series_stamped_at_other_hours_overlap(tmp_path):
    noon = climate().assign_coords(time=climate().time + np.timedelta64(12, "h"))
    first, second = files(tmp_path, climate(), noon)
    for paths in [first, first], [first, second]:
        with pytest.raises(ValueError, match="overlap"):
            open_data(paths)


def test_one_step_files_are_stacked_on_their_time_whatever_the_hash_seed(tmp_path):
    time = pd.date_range("2000", periods=12, freq="6h")
    labels = {"time": time, "forecast_reference_time": ("time", time.floor("D"))}
    field = xr.DataArray(np.arange(24.0).reshape(12, 2), labels, ("time", "x"), "t2m")
    files(tmp_path, *field)
    xr.testing.assert_identical(open_data(tmp_path / "*.nc"), field)
    code = "import ppca_dask, sys; print(ppca_dask.open_data(sys.argv[1]).time.values.tolist())"
    command = [sys.executable, "-c", code, tmp_path / "*.nc"]
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert shown.strip() == str(time.as_unit("ns").asi8.tolist())


def test_a_scalar_time_beside_a_dimension_of_times(tmp_path):
    paths = files(tmp_path, climate().isel(time=5), climate().isel(time=slice(5)))
    xr.testing.assert_identical(open_data(paths), climate().sst)


def test_a_mask_beside_one_step_fields_is_not_stacked(tmp_path):
    field = climate().assign(mask=("lon", [0, 1, 1, 0]))
    paths = files(tmp_path, *(field.isel(time=step) for step in range(6)))
    xr.testing.assert_identical(open_data(paths, ["sst", "mask"]), field)


@pytest.mark.parametrize("calendar", ["standard", "proleptic_gregorian", "noleap"])
def test_one_calendar_on_both_sides_of_2262(tmp_path, calendar):
    time = xr.date_range("2259", periods=6, freq="YS", calendar=calendar, use_cftime=True)
    field = climate().assign_coords(time=time)
    paths = files(tmp_path, field.isel(time=slice(2)), field.isel(time=slice(2, 6)))
    xr.testing.assert_identical(open_data(paths), field.sst)


def test_two_calendars_are_named(tmp_path):
    first, second = halves()
    paths = files(tmp_path, first, second.convert_calendar("noleap"))
    with pytest.raises(ValueError, match=r"gregorian calendar' in .*0\.nc and .*noleap"):
        open_data(paths)


@pytest.mark.parametrize("stamp", ["%Y-%m-%dT%H:%M:%S.000Z", "%Y%m%dT%H%M%SZ", "%Y-%m-%d"])
@pytest.mark.parametrize("keep_dimension", [False, True])
def test_files_dated_only_by_an_attribute(tmp_path, stamp, keep_dimension):
    days = [
        climate()
        .isel(time=[step] if keep_dimension else step)
        .drop_vars("time")
        .assign_attrs(time_coverage_start=day.strftime(stamp))
        for step, day in enumerate(climate().indexes["time"])
    ]
    xr.testing.assert_identical(open_data(files(tmp_path, *days[::-1])), climate().sst)
    with pytest.raises(ValueError, match="no label along"):
        open_data(files(tmp_path, *(day.drop_attrs(deep=False) for day in days)))


def test_grids_that_differ_by_float32_rounding_give_the_clean_model(tmp_path):
    field = climate().assign_coords(lat=[-10.1, 0.1, 10.3])
    rounded = field.assign_coords(lat=field.lat.astype("f4"))
    files(tmp_path, field.isel(time=slice(3)), rounded.isel(time=slice(3, 6)))
    xr.testing.assert_identical(open_data(tmp_path / "*.nc"), field.sst)
    assert main(["fit", str(tmp_path / "*.nc"), "-k", "2", "-o", str(tmp_path / "m.zarr")]) == 0
    expected = PPCA(2).fit(field.sst).explained_variance_
    assert_allclose(load(tmp_path / "m.zarr").explained_variance_, expected, rtol=1e-5)


def test_curvilinear_grids_must_agree(tmp_path):
    def on_grid(part, shift):
        grid = ("y", "x"), np.arange(12.0).reshape(3, 4) + shift
        bare = part.sst.reset_coords(drop=True).drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
        return bare.assign_coords(lat=grid)

    first, second = halves()
    joined = open_data(files(tmp_path, on_grid(first, 0), on_grid(second, 1e-7)))
    xr.testing.assert_identical(joined, on_grid(climate(), 0))
    with pytest.raises(ValueError, match="'lat' differs between"):
        open_data(files(tmp_path, on_grid(first, 0), on_grid(second, 0.5)))


def test_old_and_new_era5_files(tmp_path):
    old, new = halves()
    new = new.rename(time="valid_time").assign_coords(number=0, expver=("valid_time", ["1"] * 3))
    xr.testing.assert_identical(open_data(files(tmp_path, new, old)), climate().sst)


def test_other_dimensions_that_differ_in_name_are_named(tmp_path):
    first, second = halves()
    with pytest.raises(ValueError, match=r"'lon'\) in .*0\.nc and .*'longitude'\) in .*1\.nc"):
        open_data(files(tmp_path, first, second.rename(lon="longitude")))


def test_each_file_has_its_own_packing_and_time_units(tmp_path):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    for part, path, scale, unit in zip(
        halves(), paths, (0.01, 0.5), ("days", "hours"), strict=True
    ):
        packing = {"dtype": "i2", "scale_factor": scale, "add_offset": 280.0, "_FillValue": -9999}
        part.to_netcdf(path, encoding={"sst": packing, "time": {"units": f"{unit} since 1990-1-1"}})
    expected = xr.concat([xr.load_dataset(path).sst for path in paths], "time")
    xr.testing.assert_identical(open_data(paths), expected)


def test_stations_are_joined_by_their_names(tmp_path):
    labels = {"time": [0, 1], "station": list("adbc")}
    field = xr.DataArray(np.arange(8.0).reshape(2, 4), labels, name="rain")
    xr.testing.assert_equal(open_data(files(tmp_path, field[:, 2:], field[:, :2])), field)
    with pytest.raises(ValueError, match="overlap along 'station'"):
        open_data(files(tmp_path, field[:, 1:], field[:, :2]))


def test_records_are_ordered_by_a_time_that_is_not_their_index(tmp_path):
    field = climate().sst.swap_dims(time="record")
    assert_array_equal(open_data(files(tmp_path, field[3:], field[:3])), field)


def test_variables_at_different_heights(tmp_path):
    air, wind = climate().assign_coords(depth=2), climate().rename(sst="u").assign_coords(depth=10)
    both = open_data(files(tmp_path, air, wind), ["sst", "u"])
    assert_array_equal(both.sst, both.u)
    assert "depth" not in both.coords


def test_two_spellings_of_one_unit(tmp_path):
    first, second = halves()
    second["sst"].attrs["units"] = "kelvin"
    xr.testing.assert_identical(
        open_data(files(tmp_path, second, first)).drop_attrs(), climate().sst.drop_attrs()
    )
    assert open_data(tmp_path / "*.nc").units == "kelvin"


def test_an_error_shows_that_two_grids_run_opposite_ways(tmp_path):
    first, second = halves()
    low, high = first.lat.values[[0, -1]]
    with pytest.raises(ValueError, match=rf"\({high} to {low}\)"):
        open_data(files(tmp_path, first, second.isel(lat=slice(None, None, -1))), "sst")
