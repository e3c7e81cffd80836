"""Fit stores of 2 GB under memory_limit="500MB", and hold the process's peak to 800 MB."""

import sys

from . import contenders, harness
from .data import dataset
from .reference import eigenvalue_error

LIMIT, GOAL_MB = "500MB", 800

# The answer for a store with gaps is that of the data before 20% of it was lost, so it is loose.
TOLERANCES = {
    "tall": 1e-4,
    "middling": 1e-4,
    "square": 1e-4,
    "tall-gaps": 0.02,
    "wide-gaps-by-columns": 0.02,
    "wide-gaps-by-rows": 0.02,
}


def measure(name, args):
    data = dataset(f"{name}.zarr", args)
    run = harness.fresh(contenders.ours, data.path, {"memory_limit": LIMIT}, cap=args.cap)
    harness.log(f"{name}: {run.get('failure') or format(run['peak_mb'], '.0f') + ' MB'}")
    row = {"Store": f"{name}, {data.shape[0]:,} × {data.shape[1]:,}"}
    if "failure" in run:
        return row | {"Goal": harness.verdict(False), "Notes": run["failure"]}
    error = eigenvalue_error(run["eigenvalues"], data.eigenvalues)
    right = error <= TOLERANCES[name] and run["converged"]
    return row | {
        "Peak MB": run["peak_mb"],
        "Goal": harness.verdict(right and run["peak_mb"] <= GOAL_MB),
        "Seconds": run["seconds"],
        "Error": f"{error:.1e}" + " WRONG" * (not right),
        "Notes": ", ".join(f"{key} {run[key]}" for key in ("solver", "passes", "iterations")),
    }


def main():
    parser = harness.options(__doc__, list(TOLERANCES))
    parser.add_argument("--cap", type=float, default=600, help="seconds allowed to a fit")
    args = harness.start(parser)
    rows = [measure(name, args) for name in args.names or TOLERANCES]
    return harness.report(rows, args.data / "memory.json")


if __name__ == "__main__":
    sys.exit(main())
