"""For each format: how its data is written, and the least work that decodes it again."""

import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from . import data
from .harness import CORES

GRID = 73, 144
PACKED = {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(100)}
PACKED |= {"_FillValue": -32768}
DEFLATED = {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (1, *GRID)}


def on_threads(function, items):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(function, items))


@cache
def sst(scale):
    import xarray as xr

    values = data.spiked(steps := round(2400 * scale), np.prod(GRID)).reshape(steps, *GRID)
    coords = {
        "time": xr.date_range("1990", periods=steps),
        "lat": np.linspace(90, -90, GRID[0]),
        "lon": np.arange(GRID[1]) * 2.5,
    }
    return xr.DataArray(values, coords, name="sst")


@cache
def table(scale):
    import pandas as pd

    frame = pd.DataFrame(data.spiked(rows := round(60_000 * scale), 100)).add_prefix("x")
    return frame.astype("f8").round(4).set_axis(pd.Index(map("s{}".format, range(rows)), name="id"))


@cache
def counts(scale):
    from scipy import sparse

    shape, random = (round(40_000 * scale), 5000), np.random.default_rng(0)
    values = sparse.random_array(shape, density=0.05, format="csr", dtype="f4", rng=random)
    kinds = random.lognormal(0, 1, (15, shape[1])).astype("f4")
    values.data *= kinds[
        np.repeat(np.arange(shape[0]) % 15, np.diff(values.indptr)), values.indices
    ]
    return values


def dosages(scale):
    return data.dosage_strips(2000, round(30_000 * scale))


def write_netcdf(path, scale, encoding, steps=None, **options):
    path.mkdir()
    for start in range(0, len(whole := sst(scale)), steps or len(whole)):
        part = whole[start : steps and start + steps]
        part.to_netcdf(
            path / f"{start:06}.nc", encoding={"sst": encoding}, unlimited_dims=["time"], **options
        )


def inflate(path):
    import h5py
    from isal import isal_zlib
    from numcodecs import Shuffle

    chunks = []
    for name in path.iterdir():
        with h5py.File(name) as file:
            stored, shuffle = file["sst"], Shuffle(file["sst"].dtype.itemsize)
            chunks += [stored.id.read_direct_chunk((at, 0, 0))[1] for at in range(len(stored))]
    parts = chunks[::2], chunks[1::2]
    on_threads(lambda part: [len(shuffle.decode(isal_zlib.decompress(c))) for c in part], parts)


def swap_bytes(path):
    for file in path.iterdir():
        np.fromfile(file, ">f4").byteswap(inplace=True)


def write_zarr(path, scale, zarr_format=3, **encoding):
    encoding = {"sst": {"chunks": (1, *GRID), **encoding}}
    sst(scale).to_zarr(path, zarr_format=zarr_format, encoding=encoding, consolidated=True)


def _chunk_files(folder):
    return [f for f in folder.rglob("[0-9]*") if f.is_file()]


def decompress(path, codec="Zstd", array="sst", trailer=0):
    import numcodecs

    def decode(files):
        for content in map(type(path).read_bytes, files):
            getattr(numcodecs, codec)().decode(content[: len(content) - trailer])

    files = _chunk_files(path / array)
    on_threads(decode, (files[::2], files[1::2]))


def download(path, url):
    import fsspec
    from numcodecs import Zstd

    urls = [f"{url}/{file.relative_to(path)}" for file in _chunk_files(path / "sst")]
    for content in fsspec.filesystem("http").cat_ranges(urls, None, None, batch_size=100):
        Zstd().decode(content)


def write_grib(path, scale):
    import eccodes

    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    keys = {"Nj": GRID[0], "Ni": GRID[1], "shortName": "2t", "bitsPerValue": 16, "dataTime": 0}
    for axis, first, last in ("latitude", 90, -90), ("longitude", 0, 357.5):
        keys[f"{axis}OfFirstGridPointInDegrees"] = first
        keys[f"{axis}OfLastGridPointInDegrees"] = last
    keys |= {f"{axis}DirectionIncrementInDegrees": 2.5 for axis in "ij"}
    with path.open("wb") as file:
        for day, values in zip(sst(scale).indexes["time"], sst(scale).values, strict=True):
            eccodes.codes_set_key_vals(message, keys | {"dataDate": int(f"{day:%Y%m%d}")})
            eccodes.codes_set_values(message, values.ravel().astype("f8"))
            eccodes.codes_write(message, file)


def unpack_grib(path):
    import eccodes

    with path.open("rb") as file:
        while message := eccodes.codes_grib_new_from_file(file):
            eccodes.codes_get_values(message)
            eccodes.codes_release(message)


def read_csv(path):
    import pyarrow.csv

    pyarrow.csv.read_csv(path)


def read_parquet(path):
    import pyarrow.parquet

    pyarrow.parquet.read_table(path)


def write_h5ad(path, scale, layout):
    import anndata

    anndata.AnnData(counts(scale).asformat(layout)).write_h5ad(path)


def read_h5ad(path):
    import anndata

    anndata.read_h5ad(path)


def write_pgen(path, scale):
    data.write_plink(bed := path.with_name("calls.bed"), dosages(scale))
    flags = "--bfile", bed.with_suffix(""), "--make-pgen", "--out", path.with_suffix("")
    subprocess.run(["plink2", "--silent", "--memory", "640", *flags], check=True)


def read_pgen(path):
    import pgenlib

    with pgenlib.PgenReader(bytes(path)) as file:
        out = np.empty((100, file.get_raw_sample_ct()), np.int8)
        for start in range(0, file.get_variant_ct() - 99, 100):
            file.read_range(start, start + 100, out)


def write_vcf_zarr(path, scale):
    data.write_plink(path.with_name("calls.bed"), strips := list(dosages(scale)))
    data.write_vcf_zarr(path, np.vstack(strips))


@dataclass(frozen=True)
class Case:
    file: str
    write: Callable
    decode: Callable
    held: Callable | None = sst
    """The same values in memory. Genotypes are fitted from a .bed instead."""
    settings: dict = field(default_factory=dict)
    served: bool = False


def _netcdf(name, decode=inflate, **options):
    return Case(f"{name}/*.nc", partial(write_netcdf, **options), decode)


def _h5ad(layout):
    """Under a limit that calls for strips of rows, each of which reads all of a CSC matrix."""
    write, settings = partial(write_h5ad, layout=layout), {"memory_limit": "64MB"}
    return Case(f"{layout}.h5ad", write, read_h5ad, counts, settings)


SHARD = 120
CASES = {
    "netcdf-zlib": _netcdf("zlib", encoding=DEFLATED),
    "netcdf-packed": _netcdf("packed", encoding=DEFLATED | PACKED),
    "netcdf-many": _netcdf("many", encoding=DEFLATED | PACKED, steps=10),
    "netcdf-3": _netcdf("classic", swap_bytes, encoding={}, format="NETCDF3_64BIT"),
    "zarr-2": Case(
        "2.zarr", partial(write_zarr, zarr_format=2), partial(decompress, codec="Blosc")
    ),
    "zarr-3": Case("3.zarr", write_zarr, decompress),
    "zarr-sharded": Case(
        "sharded.zarr",
        partial(write_zarr, shards=(SHARD, *GRID)),
        partial(decompress, trailer=16 * SHARD + 4),
    ),
    "zarr-http": Case("3.zarr", write_zarr, download, served=True),
    "grib": Case("t2m.grib", write_grib, unpack_grib),
    "csv": Case("table.csv", lambda path, scale: table(scale).to_csv(path), read_csv, table),
    "parquet": Case(
        "table.parquet",
        lambda path, scale: table(scale).to_parquet(path, row_group_size=2000),
        read_parquet,
        table,
    ),
    "pgen": Case("variants.pgen", write_pgen, read_pgen, None, {"scale": "binomial"}),
    "vcf-zarr": Case(
        "calls.vcz",
        write_vcf_zarr,
        partial(decompress, codec="Blosc", array="call_genotype"),
        None,
        {"scale": "binomial"},
    ),
    "h5ad-csr": _h5ad("csr"),
    "h5ad-csc": _h5ad("csc"),
}
