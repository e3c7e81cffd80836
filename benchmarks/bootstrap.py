"""Bootstrap ten components of fields in memory, beside xeofs's bootstrapper.

Both draw the same number of resamples from a model that is already fitted. The peer refits each
one, so the spread of its leading eigenvalue is the check on ours.
"""

import sys

import numpy as np

from . import harness
from .harness import COMPONENTS, clock

SHAPES = {"small": (120, 40, 50), "wide": (500, 90, 180), "tall": (20_000, 15, 20)}
RESAMPLES, GOAL_TIMES, TOLERANCE = 200, 20, 0.25


def field(name, scale):
    import xarray as xr

    n, *grid = SHAPES[name]
    n, rng = max(40, int(n * scale)), np.random.default_rng(0)
    scores = rng.standard_normal((n, 40)) / np.arange(1, 41)
    values = np.tensordot(scores, rng.standard_normal((40, *grid)), 1)
    values += 280 + 0.3 * rng.standard_normal(values.shape)
    coords = {
        "time": np.arange(n),
        "lat": np.linspace(-80, 80, grid[0]),
        "lon": np.linspace(0, 360, grid[1], endpoint=False),
    }
    return xr.DataArray(values.astype(np.float32), coords)


def ours(name, scale):
    from ppca_dask import PPCA

    x = field(name, scale)
    model = PPCA(COMPONENTS, weights="coslat").fit(x)
    with clock() as result:
        variances = model.bootstrap(x, RESAMPLES)["explained_variance"]
    return result | {"spread": float(variances[:, 0].std())}


def peer(name, scale):
    from xeofs.single import EOF
    from xeofs.validation import EOFBootstrapper

    model = EOF(COMPONENTS, use_coslat=True, random_state=0).fit(field(name, scale), "time")
    with clock() as result:
        bootstrapper = EOFBootstrapper(RESAMPLES, seed=0)
        bootstrapper.fit(model)
        variances = bootstrapper.explained_variance()
    return result | {"spread": float(variances.sel(mode=1).std())}


def measure(name, args):
    mine = harness.fresh(ours, name, args.scale, imports=args.data)
    theirs = harness.fresh(peer, name, args.scale, python=args.peer_python)
    if failure := mine.get("failure") or theirs.get("failure"):
        return {"Field": name, "Goal": harness.verdict(False), "Notes": failure}
    times, spread = theirs["seconds"] / mine["seconds"], mine["spread"] / theirs["spread"]
    return {
        "Field": name,
        "Seconds": mine["seconds"],
        "Peak MB": mine["peak_mb"],
        "Peer s": theirs["seconds"],
        "Peer MB": theirs["peak_mb"],
        "Time / ours": times,
        "Spread / peer's": spread,
        "Goal": harness.verdict(times >= GOAL_TIMES and abs(spread - 1) <= TOLERANCE),
    }


def main():
    parser = harness.options(__doc__, list(SHAPES))
    parser.add_argument("--peer-python", default=sys.executable, help="where the peers live")
    args = harness.start(parser)
    rows = [measure(name, args) for name in args.names or SHAPES]
    return harness.report(rows, args.data / "bootstrap.json")


if __name__ == "__main__":
    sys.exit(main())
