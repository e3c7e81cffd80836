import pickle
import shutil
from collections import Counter

import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)
from zarr.storage import LocalStore, WrapperStore

from ppca_dask.engine.stored import lazy
from ppca_dask.storage.chunk_grid import whole
from ppca_dask.storage.limits import check_geometry
from ppca_dask.storage.zarr.reader import ZarrReader
from tests.memory import peak_growth

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in")

VALUES = np.random.default_rng(0).normal(size=(23, 10, 6)).astype("f4")
EVERYTHING = whole(VALUES.shape)
INNER = ShardingCodec(chunk_shape=(2, 5, 3))
HDF5 = ("shuffle", "zlib", "fletcher32")
FORMATS = {
    "zstd": {},
    "raw": {"compressors": None},
    "blosc": {"compressors": BloscCodec()},
    "gzip and checksum": {"compressors": [GzipCodec(), Crc32cCodec()]},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "transposed": {"filters": [TransposeCodec(order=(2, 0, 1))]},
    "sharded": {"shards": (8, 10, 6)},
    "index first": {"shards": {"shape": (8, 10, 6), "index_location": "start"}},
    "left to zarr": {"serializer": INNER, "shards": (8, 10, 6), "compressors": None},
    "as in HDF5": {"compressors": [{"name": f"numcodecs.{n}", "configuration": {}} for n in HDF5]},
    "filtered": {"filters": [{"name": "numcodecs.bitround", "configuration": {"keepbits": 23}}]},
    "2 blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "2 raw": {"zarr_format": 2, "compressors": None},
    "2 lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
    "2 Fortran": {"zarr_format": 2, "order": "F"},
    "2 big-endian": {"zarr_format": 2, "dtype": ">f4"},
    "2 filtered": {"zarr_format": 2, "filters": [numcodecs.Shuffle(4)]},
}
every_format = pytest.mark.parametrize("form", FORMATS)


class Counting(WrapperStore):
    def __init__(self, store):
        super().__init__(store)
        self.reads = Counter()

    async def get(self, key, prototype, byte_range=None):
        self.reads[key] += 1
        return await super().get(key, prototype, byte_range)


def stored(store, form="zstd", **overrides):
    options = {"chunks": (4, 5, 6), "dtype": "f4", "fill_value": 7, **FORMATS[form], **overrides}
    array = zarr.create_array(store, shape=VALUES.shape, **options)
    array[...] = VALUES
    return array


def first_chunk(folder):
    return folder / "c/0/0/0" if (folder / "c").exists() else folder / "0.0.0"


@every_format
def test_any_box_has_the_stored_values(tmp_path, form):
    reader = pickle.loads(pickle.dumps(ZarrReader(stored(tmp_path, form))))
    for box in [
        EVERYTHING,
        np.s_[4:8, 5:10, 0:6],
        np.s_[3:22, 1:7, 2:5],
        np.s_[22:23, 9:10, 5:6],
        np.s_[5:5, 0:10, 0:6],
    ]:
        block = reader.read(box)
        assert_array_equal(block, VALUES[box], strict=True)
        assert block.flags.writeable
    assert_array_equal(lazy(reader).compute(), VALUES)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "values",
    [
        np.array([True, False, True]),
        np.array([1, -2, 3], "i1"),
        np.array([0.5, np.nan, 3], "f2"),
        np.array(["2001-01-01", "NaT", "1999-05-06"], "M8[s]"),
        np.array(["a", "", "ünï"], "T"),
        np.array(2.5),
        np.array("word", "T"),
        np.zeros((0, 3)),
    ],
    ids=lambda values: f"{values.dtype}{values.shape}",
)
def test_types_and_degenerate_shapes(values, zarr_format):
    array = zarr.create_array({}, data=values, chunks=(2,) * values.ndim, zarr_format=zarr_format)
    read = ZarrReader(array).read(whole(values.shape))
    assert_array_equal(read, values.astype(read.dtype), strict=True)


@pytest.mark.parametrize(("form", "count"), [("zstd", 12), ("2 blosc", 12), ("sharded", 3)])
def test_each_chunk_is_fetched_once_through_the_store(tmp_path, form, count):
    store = Counting(LocalStore(tmp_path))
    array = stored(store, form)
    array.store.reads.clear()
    reader = ZarrReader(array)
    assert not array.store.reads
    reader.read(EVERYTHING)
    assert list(array.store.reads.values()) == [1] * count


def test_chunks_follow_the_store_and_large_shards_are_cut():
    assert ZarrReader(stored({})).chunks == ((4, 4, 4, 4, 4, 3), (5, 5), (6,))
    assert ZarrReader(stored({}, "sharded")).chunks == ((8, 8, 7), (10,), (6,))
    array = zarr.create_array(
        {}, shape=(2**20, 1024), chunks=(1024, 256), shards=(2**18, 1024), dtype="f4"
    )
    assert ZarrReader(array).chunks == ((8192,) * 128, (1024,))


def test_pickle_stays_small_however_many_chunks(tmp_path):
    reader = ZarrReader(zarr.create_array(tmp_path, shape=(10**6, 2), chunks=(1, 2), dtype="f4"))
    assert len(reader.chunks[0]) == 10**6
    assert len(pickle.dumps(reader)) < 4000


def test_many_chunks_are_not_all_held_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("ppca_dask.storage.zarr.reader.TARGET_CHUNK_BYTES", 2**18)
    values = np.random.default_rng(0).random((1024, 1024))
    reader = ZarrReader(zarr.create_array(tmp_path, data=values, chunks=(16, 1024)))
    peak, _ = peak_growth(lambda: reader.read(whole(values.shape)))
    assert peak < 1.25 * values.nbytes


@every_format
def test_absent_chunks_are_fill_values_only_while_the_store_is_visible(tmp_path, form):
    array = stored(tmp_path / "a", form)
    array[:12] = 7
    expected = VALUES.copy()
    expected[:12] = 7
    reader = ZarrReader(array)
    assert_array_equal(reader.read(EVERYTHING), expected)
    with pytest.raises(OSError, match="is missing"):
        ZarrReader(array, most_absent=0).read(EVERYTHING)
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(FileNotFoundError, match="not visible"):
        reader.read(EVERYTHING)


@pytest.mark.parametrize("wrap", [lambda store: store, Counting])
def test_relative_path_survives_another_working_directory(tmp_path, monkeypatch, wrap):
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(ZarrReader(stored(wrap(LocalStore("a.zarr")))))
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(pickle.loads(sent).read(EVERYTHING), VALUES)


@every_format
@pytest.mark.parametrize("keep", [3, -5])
def test_truncated_chunk_names_the_store_and_chunk(tmp_path, form, keep):
    reader = ZarrReader(stored(tmp_path / "sst.zarr", form))
    chunk = first_chunk(tmp_path / "sst.zarr")
    chunk.write_bytes(chunk.read_bytes()[:keep])
    with pytest.raises(OSError, match=r"chunk (c/0/0/0|0\.0\.0) of .*sst\.zarr"):
        reader.read(EVERYTHING)


@pytest.mark.parametrize("form", FORMATS)
def test_empty_file_is_not_an_absent_chunk(tmp_path, form):
    reader = ZarrReader(stored(tmp_path, form))
    first_chunk(tmp_path).write_bytes(b"")
    with pytest.raises(OSError, match="corrupt or truncated"):
        reader.read(EVERYTHING)


@pytest.mark.parametrize("form", ["zstd", "raw", "blosc", "2 lz4", "gzip and checksum"])
@pytest.mark.parametrize("rows", [2, 8])
def test_valid_chunk_of_the_wrong_length_is_refused(tmp_path, form, rows):
    reader = ZarrReader(stored(tmp_path / "a", form))
    stored(tmp_path / "b", form, chunks=(rows, 5, 6))
    shutil.copy(first_chunk(tmp_path / "b"), first_chunk(tmp_path / "a"))
    with pytest.raises(OSError, match=f"holds {rows * 120} bytes, not 480"):
        reader.read(EVERYTHING)


def test_zstd_stream_of_several_frames(tmp_path):
    reader = ZarrReader(stored(tmp_path, compressors=ZstdCodec()))
    halves = [numcodecs.Zstd().encode(VALUES[i : i + 2, :5].copy()) for i in (0, 2)]
    first_chunk(tmp_path).write_bytes(b"".join(halves))
    assert_array_equal(reader.read(EVERYTHING), VALUES)


@pytest.mark.parametrize("role", ["filters", "compressors"])
def test_pickle_codec_is_refused(role):
    with pytest.raises(ValueError, match="pickle"):
        ZarrReader(
            zarr.create_array({}, shape=3, dtype="f4", zarr_format=2, **{role: numcodecs.Pickle()})
        )


@pytest.mark.parametrize(
    ("shape", "chunks", "complaint"),
    [
        ((10**11, 2), (10**6, 2), "claims the shape"),
        ((10**9, 10**9), (10**4, 10**4), "claims the shape"),
        ((10**9, 100), (1, 100), "1,000,000,000 chunks"),
        ((10**9, 0), (1, 1), "1,000,000,000 chunks"),
        ((10, 10), (10**6, 10**6), "smaller chunks"),
    ],
)
def test_absurd_metadata_is_refused_at_once(shape, chunks, complaint):
    array = zarr.create_array({}, shape=shape, chunks=chunks, dtype="f4")
    with pytest.raises(ValueError, match=complaint):
        ZarrReader(array)


def test_limits_admit_the_largest_real_data():
    check_geometry((500_000, 500_000), (10_000, 1_000), 4, "genotypes")
    check_geometry((2_500_000, 721, 1440), (8, 721, 1440), 4, "hourly fields")
    with pytest.raises(ValueError, match="hold nothing"):
        check_geometry((5,), (0,), 4, "an array")
