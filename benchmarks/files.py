"""From a glob of 1,000 daily NetCDF files to a fitted model, beside open_mfdataset and xeofs.

The files are plain float32, or packed and compressed as archives hold them. The peer loads the
field first, which is its fastest way, and its eigenvalues are the check on ours. `startup` times
a small fit from the shell, as a whole process, against the imports that it cannot do without.
"""

import subprocess
import sys

import numpy as np

from . import contenders, harness
from .harness import COMPONENTS, clock
from .reference import eigenvalue_error

DAYS, GOAL_TIMES, GOAL_STARTUP, TOLERANCE = 1000, 3, 1.5, 1e-4
STORAGE = {
    "plain": {},
    "packed": {"dtype": "i2", "scale_factor": np.float32(0.01), "_FillValue": -999, "zlib": True},
}
FLOOR = "import xarray, zarr, netCDF4, scipy.linalg"


def daily_files(folder, days, encoding):
    """A global field of one degree, a third of it land, with bounds on each coordinate."""
    import xarray as xr

    if (folder / f"{days - 1:04}.nc").exists():
        return
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    axes = {"lat": np.arange(-89.5, 90), "lon": np.arange(0.5, 360)}
    patterns = random.standard_normal((2 * COMPONENTS, 180, 360), np.float32)
    patterns[:, 30:150, :180] = np.nan
    units = {"time": "days since 2020-01-01", "lat": "degrees_north", "lon": "degrees_east"}
    for day in range(days):
        strengths = random.standard_normal(len(patterns)) * 0.85 ** np.arange(len(patterns))
        sst = 15 + np.tensordot(strengths, patterns, 1) + random.normal(0, 0.3, (1, 180, 360))
        file = xr.Dataset({"sst": (tuple(units), sst.astype("f4"), {"units": "degC"})})
        for name, labels in {"time": np.array([day + 0.5]), **axes}.items():
            file[name] = name, labels, {"units": units[name], "bounds": f"{name}_bnds"}
            file[f"{name}_bnds"] = (name, "bnds"), labels[:, None] + [-0.5, 0.5]
        file.to_netcdf(folder / f"{day:04}.nc", encoding={"sst": encoding}, unlimited_dims=["time"])


def ours(glob):
    from ppca_dask import PPCA, open_data

    with clock() as result:
        model = PPCA(COMPONENTS, weights="coslat").fit(open_data(glob))
    return result | contenders.describe(model)


def peer(glob):
    import xarray as xr
    from xeofs.single import EOF

    with clock() as result:
        # The settings that xarray's manual recommends for speed.
        quick = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
        field = xr.open_mfdataset(glob, **quick).sst.load()
        model = EOF(COMPONENTS, use_coslat=True, random_state=0).fit(field, "time")
        values = model.explained_variance().values
    return result | {"eigenvalues": np.float64(values) * (len(field) - 1) / len(field)}


def measure(name, args):
    folder = args.data / f"daily-{name}"
    daily_files(folder, round(DAYS * args.scale), STORAGE[name])
    mine = harness.fresh(ours, folder / "*.nc", imports=args.data)
    theirs = harness.fresh(peer, folder / "*.nc", python=args.peer_python, imports=args.data)
    if failure := mine.get("failure") or theirs.get("failure"):
        return {"Case": name, "Goal": harness.verdict(False), "Notes": failure}
    error = eigenvalue_error(mine["eigenvalues"], theirs["eigenvalues"])
    times = theirs["seconds"] / mine["seconds"]
    return {
        "Case": name,
        "Seconds": mine["seconds"],
        "Peak MB": mine["peak_mb"],
        "Peer s": theirs["seconds"],
        "Peer MB": theirs["peak_mb"],
        "Time / ours": times,
        "Error": f"{error:.1e}",
        "Goal": harness.verdict(times >= GOAL_TIMES and error <= TOLERANCE),
    }


def startup(args):
    daily_files(folder := args.data / "daily-few", 12, {})

    def seconds(*words):
        command = [sys.executable, *map(str, words)]
        return harness.best_time(lambda: subprocess.run(command, check=True), budget=5)[0]

    fit = "fit", folder / "*.nc", "-k", 3, "-q", "--overwrite", "-o", folder / "model.zarr"
    mine, floor = seconds("-m", "ppca_dask", *fit), seconds("-c", FLOOR)
    goal = harness.verdict(mine <= GOAL_STARTUP * floor)
    return {"Case": "startup", "Seconds": mine, "Peer s": floor, "Goal": goal, "Notes": FLOOR}


def main():
    cases = [*STORAGE, "startup"]
    parser = harness.options(__doc__, cases)
    parser.add_argument("--peer-python", default=sys.executable, help="where the peers live")
    args = harness.start(parser)
    rows = [measure(n, args) if n in STORAGE else startup(args) for n in args.names or cases]
    return harness.report(rows, args.data / "files.json")


if __name__ == "__main__":
    sys.exit(main())
