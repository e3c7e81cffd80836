"""The data sets. Each is made once, and its right answer is kept beside it."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from . import reference
from .harness import COMPONENTS, fresh, log

RANK = 30


def spiked(n, d, seed=0, rank=RANK):
    """Return float32 samples: `rank` components with variance d / k^1.5, unit noise, an offset."""
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((rank, d)) * np.arange(1, rank + 1)[:, None] ** -0.75
    loadings, offset = loadings.astype(np.float32), rng.normal(100, 1, d).astype(np.float32)
    x = rng.standard_normal((n, d), dtype=np.float32)
    for rows in np.array_split(x, 1 + x.size // 2**23):
        rows += rng.standard_normal((len(rows), rank), dtype=np.float32) @ loadings + offset
    return x


def knock_out(x, fraction, value=np.nan):
    """Overwrite a random `fraction` of `x` with `value`, in place."""
    rng = np.random.default_rng(1)
    for rows in np.array_split(x, 1 + x.size // 2**23):
        rows[rng.random(rows.shape, dtype=np.float32) < fraction] = value
    return x


def write_matrix(path, x, chunks, copies=1):
    import zarr

    n, d = x.shape
    store = zarr.create_array(
        path,
        shape=(copies * n, d),
        chunks=chunks,
        dtype=x.dtype,
        dimension_names=("sample", "feature"),
        overwrite=True,
    )
    for copy in range(copies):
        store[copy * n : (copy + 1) * n] = x


def _scaled(size, scale):
    return max(round(size * scale), min(size, 200))


def _matrix(path, scale, shape, grid, gaps=0.0, copies=1, q=COMPONENTS, rank=RANK, dtype="f4"):
    """Write a store of `grid` chunks. With gaps, the answer is that of the complete data."""
    n, d = shape
    n, d = (_scaled(n, scale), d) if n >= d else (n, _scaled(d, scale))
    x = spiked(n, d, rank=rank).astype(dtype, copy=False)
    # Stacking copies leaves the covariance as it is, and spares holding the whole store.
    answer = {"shape": (copies * n, d), "eigenvalues": reference.eigenvalues(x, q)}
    chunks = (-(-n // grid[0]), -(-d // grid[1]))
    write_matrix(path, knock_out(x, gaps) if gaps else x, chunks, copies)
    return answer


def _array(path, scale, shape, gaps=0.0):
    x = spiked(*(_scaled(size, scale) for size in shape))
    if gaps:
        answer = reference.Gappy(knock_out(x, gaps)).optimum()
    else:
        answer = {"eigenvalues": reference.eigenvalues(x)}
    np.save(path, x)
    return {"shape": x.shape, **answer}


def _climate(path, scale, days=None, steps=2000, chunk=125):
    """Write a field. One of many `days` has a cycle and a trend, and no answer of its own."""
    import scipy.ndimage
    import xarray as xr

    n, lat, lon = _scaled(days or steps, scale), np.arange(-89.5, 90), np.arange(0.5, 360)
    relief = np.random.default_rng(2).standard_normal((180, 360))
    relief = scipy.ndimage.gaussian_filter(relief, 12, mode="wrap")
    sea = relief < np.quantile(relief, 0.7)
    field = spiked(n, sea.size).reshape(n, *sea.shape)
    field[:, ~sea] = np.nan
    for day in range(n if days else 0):
        field[day] += 5 * np.cos(2 * np.pi * day / 365.25) * lat[:, None] / 90 + day / n
    coords = {
        "time": xr.date_range("2000-01-01", periods=n),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    xr.Dataset({"sst": (tuple(coords), field)}, coords).to_zarr(
        path, mode="w", encoding={"sst": {"chunks": (chunk, *sea.shape)}}, consolidated=False
    )
    if days:
        return {"shape": (n, int(sea.sum())), "eigenvalues": []}
    weighted = (field * np.sqrt(np.cos(np.radians(lat)))[:, None])[:, sea]
    return {"shape": weighted.shape, "eigenvalues": reference.eigenvalues(weighted)}


def dosage_strips(n, d, populations=5, linked=1):
    """Yield (variants, samples) allele counts: 5 continents of some populations, and admixture.

    Frequencies drift as in the Balding–Nichols model, by about as much as humans' have. Runs of
    `linked` variants are inherited together.
    """
    rng, groups = np.random.default_rng(3), 5 * populations

    def drift(p, fst):
        return rng.beta(p * (1 / fst - 1), (1 - p) * (1 / fst - 1)).clip(0.01, 0.99)

    ancestral = np.exp(rng.uniform(np.log(0.05), np.log(0.9), d))
    continents = [drift(ancestral, fst) for fst in (0.14, 0.11, 0.09, 0.07, 0.05)]
    own = [drift(p, rng.uniform(0.002, 0.015)) for p in continents for _ in range(populations)]
    ancestry = np.eye(groups)[np.sort(rng.integers(groups, size=n))]
    admixed = rng.random(n) < 0.1
    ancestry[admixed] += rng.dirichlet(np.full(groups, 0.05), admixed.sum())
    ancestry[admixed] /= 2
    for frequencies in np.array_split(np.transpose(own), 1 + d // 2000):
        p, run = frequencies @ ancestry.T, np.arange(len(frequencies)) // linked
        yield sum((rng.random((run[-1] + 1, n))[run] < p).view(np.int8) for _ in range(2))


def write_vcf_zarr(path, dosages):
    """Write unphased diploid calls with the arrays, types and codec that bio2zarr uses."""
    import numcodecs
    import zarr

    d, n = dosages.shape
    group = zarr.open_group(path, mode="w", zarr_format=2, attributes={"vcf_zarr_version": "0.5"})

    def add(name, values, *dims):
        shuffle = numcodecs.Blosc.BITSHUFFLE if values.ndim == 3 else numcodecs.Blosc.SHUFFLE
        text = values.dtype.kind == "U"
        group.create_array(
            name,
            shape=values.shape,
            dtype=str if text else values.dtype,
            chunks=(d // 20, *values.shape[1:]) if dims[0] == "variants" else values.shape,
            compressors=numcodecs.Blosc("zstd", 7, shuffle),
            fill_value="" if text else None,
            attributes={"_ARRAY_DIMENSIONS": dims},
        )[...] = values

    calls = np.stack([dosages == 2, dosages >= 1], axis=-1).astype(np.int8)
    calls[dosages < 0] = -1
    add("call_genotype", calls, "variants", "samples", "ploidy")
    add("call_genotype_mask", calls < 0, "variants", "samples", "ploidy")
    add("sample_id", np.array([f"S{i}" for i in range(n)]), "samples")
    add("contig_id", np.array(["1"]), "contigs")
    add("variant_id", np.array([f"v{j}" for j in range(d)]), "variants")
    add("variant_contig", np.zeros(d, np.int8), "variants")
    add("variant_position", np.arange(1, d + 1, dtype=np.int32) * 1000, "variants")
    add("variant_allele", np.tile(["A", "G"], (d, 1)), "variants", "alleles")


def write_plink(path, strips):
    """Write strips of variants, whose samples are a multiple of four."""
    d = 0
    with path.with_suffix(".bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for strip in strips:
            # Two bits a call, the first sample lowest, for 0, 1 and 2 copies of G and no call.
            codes = np.array([0b11, 0b10, 0b00, 0b01], np.uint8)[strip]
            bed.write(sum(codes[:, k::4] << 2 * k for k in range(4)).tobytes())
            d, n = d + len(strip), strip.shape[1]
    variants = (f"1 v{j} 0 {1000 * (j + 1)} G A\n" for j in range(d))
    path.with_suffix(".bim").write_text("".join(variants))
    path.with_suffix(".fam").write_text("".join(f"S{i} S{i} 0 0 0 -9\n" for i in range(n)))


IN_MEMORY = [(500, 50), (5000, 200), (2000, 2000), (20_000, 1500), (100_000, 500), (1000, 50_000)]
TALL, WIDE = (2_000_000, 256), (2000, 250_000)

RECIPES = {
    "tall.zarr": partial(_matrix, shape=TALL, grid=(64, 1)),
    "middling.zarr": partial(_matrix, shape=(200_000, 2000), grid=(50, 1)),
    "square.zarr": partial(_matrix, shape=(20_000, 20_000), grid=(50, 1)),
    "climate.zarr": _climate,
    "float64.zarr": partial(_matrix, shape=(45_000, 1700), grid=(20, 1), dtype="f8"),
    "hundred.zarr": partial(_matrix, shape=(35_000, 3100), grid=(14, 1), q=100, rank=200),
    "flat.zarr": partial(_matrix, shape=(30_000, 3700), grid=(14, 1), rank=0),
    "steps.zarr": partial(_climate, steps=1300, chunk=1),
    "daily.zarr": partial(_climate, days=7750),
    "gappy.npy": partial(_array, shape=(20_000, 200), gaps=0.3),
    **{f"{n}x{d}.npy": partial(_array, shape=(n, d)) for n, d in IN_MEMORY},
    "tall-gaps.zarr": partial(_matrix, shape=TALL, grid=(64, 1), gaps=0.2),
    "wide-gaps-by-columns.zarr": partial(_matrix, shape=WIDE, grid=(1, 64), gaps=0.2),
    "wide-gaps-by-rows.zarr": partial(_matrix, shape=WIDE, grid=(64, 1), gaps=0.2),
    "tall-8gb.zarr": partial(_matrix, shape=TALL, grid=(64, 1), copies=4),
}


@dataclass(frozen=True)
class Dataset:
    path: Path
    shape: list[int]  # samples × features, land left out
    eigenvalues: list[float]
    log_likelihood: float | None = None  # at the optimum


def make(path, scale):
    return RECIPES[Path(path).name](Path(path), scale)


def dataset(name, args):
    """Return the data set `name`, making it first if need be."""
    path = args.data / name
    # The answer is written last, so it also marks the data as complete.
    answer = path.with_suffix(".reference.json")
    if not (answer.exists() and path.exists()):
        log(f"Making {path}")
        answer.unlink(missing_ok=True)
        made = fresh(make, path, args.scale)
        if "failure" in made:
            raise SystemExit(f"Could not make {path}: {made['failure']}")
        answer.write_text(json.dumps(made))
    return Dataset(path, **json.loads(answer.read_text()))
