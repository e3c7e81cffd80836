from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

from ppca_dask.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder. Strings are split at spaces."""
    monkeypatch.chdir(tmp_path)

    def run(*parts, status=0):
        argv = [w for part in parts for w in (part.split() if isinstance(part, str) else [part])]
        found = main([str(word) for word in argv])
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def fields():
    """Two years of two variables that share three components, and one of them with gaps."""
    random = np.random.default_rng(0)
    latent = random.standard_normal((24, 3)) * [5, 3, 2]
    dims = ("time", "lat", "lon")

    def draw():
        signal = latent @ random.standard_normal((3, 20))
        return (280 + signal + 0.3 * random.standard_normal(signal.shape)).reshape(24, 4, 5)

    sst = draw()
    return xr.Dataset(
        {
            "sst": (dims, sst, {"units": "K"}),
            "air": (dims, draw()),
            "cloudy": (dims, np.where(random.random(sst.shape) < 0.1, np.nan, sst)),
            "area": (dims[1:], random.uniform(1, 2, (4, 5))),
        },
        {
            "time": xr.date_range("2000-01", periods=24, freq="MS"),
            "lat": [60.0, 40, 20, 0],
            "lon": np.arange(5.0),
        },
    )


@pytest.fixture(scope="session")
def store(fields, tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "fields.zarr"
    fields.chunk(time=8).to_zarr(path)
    return path


@pytest.fixture(scope="session")
def model(store, tmp_path_factory):
    """The path of a model of `sst`, with three components."""
    path = tmp_path_factory.mktemp("model") / "model.zarr"
    assert main(["fit", str(store), "--variable", "sst", "-k", "3", "-q", "-o", str(path)]) == 0
    return path
