"""Arrays that are unusual in their grid, their codecs or their configuration."""

import pickle

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, open_data
from ppca_dask.storage.zarr.reader import ZarrReader
from tests.memory import peak_growth
from tests.storage.zarr.test_reader import EVERYTHING, VALUES, every_format, first_chunk, stored

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in")

NOT_FOUND = getattr(zarr.errors, "ChunkNotFoundError", FileNotFoundError)
STRICT = {"array.read_missing_chunks": False}


@every_format
def test_a_lost_chunk_is_an_error_if_zarr_is_told_so_even_in_another_process(tmp_path, form):
    stored(tmp_path, form)
    with zarr.config.set(STRICT):
        sent = pickle.dumps(ZarrReader(zarr.open_array(tmp_path)))
    assert_array_equal(pickle.loads(sent).read(EVERYTHING), VALUES)
    first_chunk(tmp_path).unlink()
    with pytest.raises(NOT_FOUND, match=r"Chunk (c/0/0/0|0\.0\.0) of .*read_missing_chunks"):
        pickle.loads(sent).read(EVERYTHING)


@pytest.mark.parametrize("opener", [open_data, zarr.open_array, lambda p: xr.open_zarr(p.parent).x])
def test_a_fit_obeys_read_missing_chunks(tmp_path, opener):
    xr.Dataset({"x": (("time", "y", "z"), VALUES)}).chunk(time=4).to_zarr(tmp_path)
    first_chunk(tmp_path / "x").unlink()
    with zarr.config.set(STRICT), pytest.raises(NOT_FOUND):
        PPCA(1).fit(opener(tmp_path / "x"))


def test_a_shard_that_is_there_may_still_leave_out_chunks(tmp_path):
    stored(tmp_path, "sharded")[:4] = 7
    with zarr.config.set(STRICT):
        assert (open_data(tmp_path)[:4].values == 7).all()


@pytest.fixture
def rectilinear():
    if not hasattr(zarr.Array, "read_chunk_sizes"):
        pytest.skip("This zarr has no rectilinear chunks")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        yield


@pytest.mark.usefixtures("rectilinear")
@pytest.mark.parametrize(
    "grid",
    [
        {"chunks": [[3, 3, 3, 9, 5], [4, 6], [6]]},
        {"chunks": (1, 2, 3), "shards": [[3, 3, 3, 9, 5], [4, 6], [6]]},
    ],
)
def test_chunks_of_varying_size(tmp_path, grid):
    group = zarr.open_group(tmp_path, mode="w")
    array = group.create_array("x", shape=VALUES.shape, dtype="f4", dimension_names="tyz", **grid)
    array[...] = VALUES
    array.resize((21, 10, 6))
    array[3:6] = 0
    values = array[...]
    reader = pickle.loads(pickle.dumps(ZarrReader(array)))
    assert reader.chunks == ((3, 3, 3, 9, 3), (4, 6), (6,))
    for box in np.s_[0:21, 0:10, 0:6], np.s_[2:19, 3:5, 1:2], np.s_[9:18, 4:10, 0:6]:
        assert_array_equal(reader.read(box), values[box], strict=True)
    expected = np.linalg.eigvalsh(np.cov(values.reshape(21, -1).T, bias=True))[:-3:-1]
    for data in open_data(array), xr.open_zarr(tmp_path, consolidated=False).x:
        assert_allclose(PPCA(2, sample_dims="t").fit(data).explained_variance_, expected, rtol=1e-4)


def test_a_short_slice_of_a_store_with_too_many_chunks_to_fit():
    array = zarr.create_array({}, shape=(10**5, 1000), chunks=(1, 5), dtype="f8")
    values = np.random.default_rng(0).normal(size=(20, 10))
    array[500:520, :10] = values
    peak, part = peak_growth(lambda: open_data(array)[500:520, :10])
    assert peak < 30e6
    expected = np.linalg.eigvalsh(np.cov(values.T, bias=True))[:-3:-1]
    assert_allclose(PPCA(2).fit(part).explained_variance_, expected)
    with pytest.raises(ValueError, match=r"20,000,000 chunks.*select a part"):
        PPCA(2).fit(open_data(array))
