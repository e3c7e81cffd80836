"""Remove a cycle and a trend from a daily store of 2 GB and fit it, beside xarray and xeofs.

We have memory_limit="500MB". The peer holds the field in memory, which is its fastest way, and
its eigenvalues are the check on ours.
"""

import sys

import numpy as np

from . import contenders, harness
from .data import dataset
from .harness import COMPONENTS, clock
from .reference import eigenvalue_error

SETTINGS = {"weights": "coslat", "memory_limit": "500MB"}
GOAL_MB, GOAL_TIMES, TOLERANCE = 800, 5, 1e-4


def ours(path, by):
    from ppca_dask import PPCA, open_data
    from ppca_dask.preprocessing import Anomalies, Detrend

    with clock() as result:
        model = PPCA(COMPONENTS, preprocess=[Anomalies(by), Detrend()], **SETTINGS)
        model.fit(open_data(path))
    return result | contenders.describe(model)


def peer(path, by):
    import xarray as xr
    from xeofs.single import EOF

    with clock() as result:
        field = xr.open_zarr(path, chunks=None, consolidated=False).sst.load()
        field = field.groupby(f"time.{by}") - field.groupby(f"time.{by}").mean()
        # With NaN over land, polyfit would solve for one cell at a time.
        line = field.fillna(0).polyfit("time", 1, skipna=False).polyfit_coefficients
        field -= xr.polyval(field.time, line).astype(field.dtype)
        model = EOF(COMPONENTS, use_coslat=True, random_state=0).fit(field.drop_vars(by), "time")
        values = model.explained_variance().values
    return result | {"eigenvalues": np.float64(values) * (len(field) - 1) / len(field)}


def measure(by, path, plain, args):
    mine = harness.fresh(ours, path, by, imports=args.data)
    theirs = harness.fresh(peer, path, by, python=args.peer_python)
    if failure := mine.get("failure") or theirs.get("failure"):
        return {"By": by, "Goal": harness.verdict(False), "Notes": failure}
    error = eigenvalue_error(mine["eigenvalues"], theirs["eigenvalues"])
    times = theirs["seconds"] / mine["seconds"]
    lean = mine["peak_mb"] <= GOAL_MB and mine["passes"] <= plain["passes"] + 1
    return {
        "By": by,
        "Seconds": mine["seconds"],
        "Peak MB": mine["peak_mb"],
        "Reads": mine["passes"],
        "Plain fit's reads": plain["passes"],
        "Peer s": theirs["seconds"],
        "Peer MB": theirs["peak_mb"],
        "Time / ours": times,
        "Error": f"{error:.1e}",
        "Goal": harness.verdict(lean and times >= GOAL_TIMES and error <= TOLERANCE),
    }


def main():
    groups = ["month", "dayofyear"]
    parser = harness.options(__doc__, groups)
    parser.add_argument("--peer-python", default=sys.executable, help="where the peers live")
    args = harness.start(parser)
    path = dataset("daily.zarr", args).path
    plain = harness.fresh(contenders.ours, path, SETTINGS)
    rows = [measure(by, path, plain, args) for by in args.names or groups]
    return harness.report(rows, args.data / "anomalies.json")


if __name__ == "__main__":
    sys.exit(main())
