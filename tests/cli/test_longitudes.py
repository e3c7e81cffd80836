"""`--select` on a longitude, and maps of what it keeps."""

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose

from ppca_dask import load, plots
from ppca_dask.cli.selection import subset
from ppca_dask.cli.values import label_selection

EAST, CENTRED = np.arange(0, 360, 40), np.arange(-160.0, 180, 40)


def kept(lon, wanted):
    data = xr.DataArray(np.zeros(len(lon)), {"lon": lon})
    return subset(data, [label_selection(f"lon={wanted}")], [])["lon"].values


@pytest.mark.parametrize(
    ("lon", "wanted", "expected"),
    [
        (EAST, "-80:40", [0, 40, 280, 320]),
        (EAST, "280:40", [0, 40, 280, 320]),
        (EAST, "280:400", [0, 40, 280, 320]),
        (EAST[::-1], "-80:-40", [320, 280]),
        (EAST, "40:80", [40, 80]),
        (EAST, "-180:180", EAST),
        (EAST, "280:", [280, 320]),
        (EAST[:3], "-10:", [0, 40, 80]),
        (EAST, "-80,40", [40, 280]),
        (CENTRED, "280:40", [-80, -40, 0, 40]),
        (CENTRED, "120:240", [-160, -120, 120, 160]),
        (CENTRED, "120:-120", [-160, -120, 120, 160]),
        (CENTRED, "0:360", CENTRED),
        (CENTRED, ":-120", [-160, -120]),
        (np.float32([0.1, 0.2, 359.8, 359.9]), "-0.1:0.1", [0.1, 359.9]),
    ],
)
def test_a_range_runs_eastward(lon, wanted, expected):
    assert_allclose(kept(lon, wanted), expected)


@pytest.mark.parametrize(
    ("lon", "wanted", "cause"),
    [(EAST, "-80:", "both ends"), (CENTRED, ":240", "both ends"), (EAST, "-81", "nothing at -81")],
)
def test_mistakes(lon, wanted, cause):
    with pytest.raises(ValueError, match=cause):
        kept(lon, wanted)


@pytest.mark.parametrize(
    ("lon", "wanted", "box"),
    [
        (EAST, "-80:40", [-80, -40, 0, 40]),
        (EAST[::-1], "280:40", [-80, -40, 0, 40]),
        (CENTRED, "120:240", [120, 160, 200, 240]),
    ],
)
def test_a_box_across_the_seam_is_fitted_and_drawn_whole(run, lon, wanted, box):
    values = np.random.default_rng(0).normal(size=(20, 3, len(lon)))
    data = xr.DataArray(values, {"lat": [0, 5, 10], "lon": lon}, ("time", "lat", "lon"), "z")
    data.to_netcdf("z.nc")
    run(f"fit z.nc -k 2 --select lon={wanted} -o model.zarr")
    model = load("model.zarr")
    flat = data.assign_coords(lon=lon % 360).sel(lon=np.mod(box, 360)).values.reshape(20, -1)
    variances, axes = np.linalg.eigh(np.cov(flat.T, bias=True))
    assert_allclose(model.explained_variance_, variances[:-3:-1])

    pyplot.switch_backend("agg")
    figure = plots.component_maps(model, 1)
    [mesh] = figure.axes[0].collections
    pyplot.close(figure)
    assert_allclose(mesh.get_coordinates()[0, :, 0], np.r_[box, box[-1] + 40] - 20)
    assert_allclose(abs(mesh.get_array().ravel()), abs(axes[:, -1]))
