"""Fill gaps: the error on real fields, the time beside DINEOF's, and a store of 1 GB.

"fields" and "dineof" need --fields, a folder of NetCDF files in which `seen` is `truth` with more
hidden. "dineof" also needs --dineof, the path of that program (aida-alvera/DINEOF).
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from scipy import fft

from . import harness

LIMIT, GOAL_MB, GOAL_MICROSECONDS, GOAL_SPEED_UP = "500MB", 800, 2, 10
GRID, DAYS, CLOUD, CHUNK = (250, 500), 2000, 0.4, 20

# The better of DINEOF's errors with and without its time filter.
DINEOF_RMSE = {
    "alboran": 0.670,
    "storm": 2.599,
    "era5": 1.322,
    "log_chlorophyll": 0.117,
    "stations": 1.031,
}
DINEOF_SETTINGS = """data = ['in.nc#seen']
mask = ['in.nc#mask']
time = 'in.nc#time'
alpha = 0.01
numit = 3
nev = 50
neini = 1
ncv = 56
tol = 1.0e-8
nitemax = 300
toliter = 1.0e-3
rec = 0
eof = 0
norm = 0
Output = './'
results = ['out.nc#seen']
EOF.U = ['eof.nc#U']
EOF.V = 'eof.nc#V'
EOF.Sigma = 'eof.nc#Sigma'
seed = 243435
"""


def scored(case):
    return (case.seen.isnull() & case.truth.notnull() & case.seen.notnull().any("time")).values


def rmse(filled, case):
    return float(np.sqrt(np.mean((np.asarray(filled) - case.truth.values)[scored(case)] ** 2)))


def lone_gaps(model, case):
    """The error where nearly every neighbour is known: about the least that a fill can have."""
    hidden = scored(case) & (np.random.default_rng(0).random(case.truth.shape) < 0.1)
    errors = model.impute(case.truth.where(~hidden)) - case.truth
    return float(np.sqrt(np.mean(errors.values[hidden] ** 2)))


def fields(args):
    from ppca_dask import PPCA

    rows = []
    for name, theirs in DINEOF_RMSE.items():
        case = xr.load_dataset(args.fields / f"{name}.nc")
        model = PPCA("cv").fit(case.seen)
        began = time.process_time()
        filled, std = model.impute(case.seen, return_std=True)
        microseconds = 1e6 * (time.process_time() - began) / int((std > 0).sum())
        covered = (abs(filled - case.truth) <= 1.96 * std).values[scored(case)].mean()
        ours, plain = rmse(filled, case), rmse(model.impute(case.seen, local=False), case)
        figures = {"DINEOF": theirs, "local=False": plain, "Default": ours, "Ratio": ours / theirs}
        figures["Lone gaps"] = lone_gaps(model, case)
        rows.append(
            {"Field": name}
            | {key: f"{value:.3f}" for key, value in figures.items()}
            | {"Processor µs a gap": microseconds}
            | {"Covered": f"{covered:.1%}", "Goal": harness.verdict(0.93 <= covered <= 0.97)}
        )
    mean = np.exp(np.mean([np.log(float(row["Ratio"])) for row in rows]))
    return [*rows, {"Field": "Geometric mean", "Ratio": f"{mean:.3f}"}]


def dineof(args):
    case = xr.load_dataset(args.fields / "era5.nc")
    # In samples, so that DINEOF's filter is stable at its usual strength.
    given = case[["seen"]].assign_coords(time=np.arange(case.sizes["time"], dtype=float))
    given["mask"] = given.seen.notnull().any("time").astype(float)
    fill = ["fill", "in.nc", "--variable=seen", "--output=out.nc", "--overwrite"]
    ours = [sys.executable, "-m", "ppca_dask", *fill]
    # DINEOF's products are so small that more of BLAS's threads only add processor time.
    theirs = ["env", "OPENBLAS_NUM_THREADS=1", args.dineof.resolve(), "init"]
    commands = {"DINEOF": theirs, "ppca-dask": ours}
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        given.to_netcdf(folder / "in.nc", encoding={"seen": {"_FillValue": 9999.0}})
        (folder / "init").write_text(DINEOF_SETTINGS)
        for name, command in commands.items():
            run = harness.whole_process(command, folder)
            error = rmse(xr.load_dataset(folder / "out.nc").seen, case)
            rows.append(
                {
                    "Program": name,
                    "Seconds": run["seconds"],
                    "Processor seconds": run["processor_seconds"],
                    "Peak MB": run["peak_mb"],
                    "RMSE": f"{error:.3f}",
                }
            )
    speed_up = rows[0]["Processor seconds"] / rows[1]["Processor seconds"]
    rows[1] |= {"Times faster": speed_up, "Goal": harness.verdict(speed_up >= GOAL_SPEED_UP)}
    return rows


def make_store(path, days, grid=GRID):
    """Eddies of every size, the larger lasting longer, under clouds that are new each day."""
    rng = np.random.default_rng(0)
    wave = np.hypot(fft.fftfreq(grid[0])[:, None], fft.rfftfreq(grid[1])) + 0.01
    memory = np.exp(-10 * wave).astype(np.float32)

    def draw(slope):
        return fft.rfft2(rng.standard_normal(grid, np.float32)) * (wave / 0.01) ** -slope

    coords = {
        "time": xr.date_range("2000", periods=days),
        "lat": np.linspace(20, 45, grid[0]),
        "lon": np.linspace(-70, -20, grid[1]),
    }
    xr.Dataset(coords=coords).to_zarr(path, mode="w", consolidated=False)
    layout = {"shape": (days, *grid), "chunks": (CHUNK, *grid), "dimension_names": list(coords)}
    array = zarr.create_array(path, name="sst", dtype="f4", fill_value=np.nan, **layout)
    state = draw(2)
    for start in range(0, days, CHUNK):
        chunk = np.empty((min(CHUNK, days - start), *grid), np.float32)
        for image in chunk:
            state = memory * state + np.sqrt(1 - memory**2) * draw(2)
            clouds = fft.irfft2(draw(2), grid)
            image[:] = 290 + 100 * fft.irfft2(state, grid) + rng.normal(0, 0.05, grid)
            image[clouds < np.quantile(clouds[::4, ::4], CLOUD)] = np.nan
        array[start : start + CHUNK] = chunk
    return {}


def fill_store(path):
    from ppca_dask import PPCA, open_data
    from ppca_dask.outputs.stores import write_store

    data = open_data(path)
    with harness.clock() as fit:
        model = PPCA(memory_limit=LIMIT).fit(data)
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as scratch, harness.clock() as fill:
        began = time.process_time()
        filled, std = model.impute(data, return_std=True)
        write_store(xr.Dataset({"sst": filled, "std": std}), Path(scratch, "filled"), "imputed")
        microseconds = 1e6 * (time.process_time() - began) / (CLOUD * data.size)
    return {
        "Store": f"{data.nbytes / 1e6:,.0f} MB",
        "Fit, s": fit["seconds"],
        "Fill, s": fill["seconds"],
        "Processor µs a gap": microseconds,
        "Peak MB, fit": fit["peak_mb"],
        "Peak MB": fill["peak_mb"],
        "Goal": harness.verdict(microseconds <= GOAL_MICROSECONDS and fill["peak_mb"] <= GOAL_MB),
    }


def store(args):
    rows = []
    for share in (0.25, 1):
        days = max(CHUNK, int(DAYS * args.scale * share))
        path = args.data / f"clouds-{days}.zarr"
        rows.append(harness.fresh(make_store, path, days) or harness.fresh(fill_store, path))
    return rows


def main():
    parts = {"fields": fields, "dineof": dineof, "store": store}
    parser = harness.options(__doc__, list(parts))
    parser.add_argument("--fields", type=Path, help="the folder of real fields")
    parser.add_argument("--dineof", type=Path, help="the DINEOF program")
    args = harness.start(parser)
    possible = {"fields": args.fields, "dineof": args.fields and args.dineof, "store": True}
    if lacking := [name for name in args.names if not possible[name]]:
        parser.error(f"{lacking[0]} lacks a path: see --help")
    results = {name: parts[name](args) for name in args.names or filter(possible.get, parts)}
    for rows in results.values():
        harness.print_table(rows)
    harness.save_results(args.data / "filling.json", results)
    rows = [row for rows in results.values() for row in rows]
    return int(any("failure" in row or row.get("Goal") == harness.verdict(False) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
