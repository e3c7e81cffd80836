"""Small stand-ins for the files that a reader brings to the guides."""

import anndata
import numpy as np
import pandas as pd
import pgenlib
import xarray as xr
from scipy import sparse

from tests.solvers.helpers import field, with_gaps
from tests.sources.filesets import dosages, write_bed


def write_all(folder):
    _fields(folder)
    _people(folder)
    _cells(folder)
    survey = pd.DataFrame(with_gaps(field(80, 6), 0.15), columns=list("abcdef"))
    survey.to_csv(folder / "survey.csv", index=False)


def _grid(name, periods, freq, lat, lon, seed):
    time = xr.date_range("2010", periods=periods, freq=freq)
    random = np.random.default_rng(seed)
    values = random.normal(size=(periods, len(lat), len(lon))).cumsum(1).cumsum(2)
    return xr.DataArray(values, {"time": time, "lat": lat, "lon": lon}, name=name)


def _fields(folder):
    lat, lon = np.arange(30.0, -31, -10), np.arange(0.0, 360, 40)
    sst = _grid("sst", 128, "MS", lat, lon, 0)
    sst[:, 2, 4] = np.nan
    for name in ("sst", "ersst"):
        sst.to_netcdf(folder / f"{name}.nc")
    for seed, name in enumerate(("olr", "u850")):
        _grid(name, 1095, "D", lat, lon[::2], seed).to_netcdf(folder / f"{name}.nc")
    cloudy = sst[:30].copy(data=with_gaps(sst[:30].values, 0.2))
    cloudy.to_netcdf(folder / "cloudy.nc")
    cloudy.to_dataset().assign(sea=cloudy.lon + cloudy.lat > 20).to_netcdf(folder / "coast.nc")


def _people(folder):
    x = dosages(80, 2400, missing=0.002)
    sites = [(str(1 + j // 300), 50_000 * (1 + j % 300), "C", "A") for j in range(2400)]
    write_bed(folder / "panel", x[:60], sites=sites)
    people = [("0", f"new{i}") for i in range(20)]
    write_bed(folder / "cohort", x[60:, 200:], people, sites[200:])
    with pgenlib.PgenWriter(bytes(folder / "cohort.pgen"), 20, 2200, nonref_flags=False) as writer:
        writer.append_biallelic_batch(np.nan_to_num(x[60:, 200:].T, nan=-9).astype("i1", "C"))
    (folder / "relatives.txt").write_text("p1\np5\n")
    groups = "".join(f"p{i}\t{'ABC'[i % 3]}\n" for i in range(60))
    (folder / "populations.tsv").write_text(f"id\tpopulation\n{groups}")


def _cells(folder):
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(0.5, size=(3, 2200))[np.arange(120) % 3])
    cells = anndata.AnnData(
        sparse.csr_matrix(counts),
        pd.DataFrame({"cell_type": ["B", "NK", "T"] * 40}, [f"c{i}" for i in range(120)]),
        pd.DataFrame(index=[f"gene{j}" for j in range(2200)]),
    )
    cells[:100].copy().write_h5ad(folder / "raw.h5ad")
    cells[100:, random.permutation(2200)[:2000]].copy().write_h5ad(folder / "query.h5ad")
