"""Time fits beside the peers and the floor, and check every answer.

The error is the largest relative error of the top eigenvalues against float64; for "gappy" it is
the log-likelihood's distance from the optimum, in nats per row. The exit status is 1 if one of
our fits fails or is wrong. A missed goal for speed only shows in the table.
"""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from . import chart, contenders, floor, harness
from .data import IN_MEMORY, dataset
from .harness import fresh, log, verdict
from .reference import eigenvalue_error

US = "ppca-dask"
EIGENVALUE_TOLERANCE = 1e-4
NATS_PER_ROW = 1e-3
WARM_ALLOWANCE = 0.003  # seconds


@dataclass(frozen=True)
class Workload:
    data: str
    goal: float  # times faster than the main peer
    peers: dict[str, Callable]  # the main one first
    settings: dict = field(default_factory=dict)


MATRIX_PEERS = {"scikit-learn": contenders.scikit_learn, "dask-ml": contenders.dask_ml}
CLIMATE_PEERS = {
    "xeofs": contenders.xeofs_in_memory,
    "xeofs on Dask": contenders.xeofs_on_dask,
    "eofs": contenders.eofs,
}
COSLAT = {"weights": "coslat"}
WORKLOADS = {
    "tall": Workload("tall.zarr", 3.5, MATRIX_PEERS),
    "middling": Workload("middling.zarr", 4, MATRIX_PEERS),
    "square": Workload("square.zarr", 4, MATRIX_PEERS),
    "climate": Workload("climate.zarr", 15, CLIMATE_PEERS, COSLAT),
    "steps": Workload("steps.zarr", 2, CLIMATE_PEERS, COSLAT),
    "float64": Workload("float64.zarr", 2, MATRIX_PEERS),
    "hundred": Workload("hundred.zarr", 2, MATRIX_PEERS),
    "flat": Workload("flat.zarr", 2, MATRIX_PEERS),
    "gappy": Workload("gappy.npy", 100, {"ppca-rs": contenders.ppca_rs}),
}


def error_of(run, data):
    if data.log_likelihood is None:
        return eigenvalue_error(run["eigenvalues"], data.eigenvalues)
    return abs(data.log_likelihood - run["log_likelihood"]) / data.shape[0]


def notes_on(run, data):
    notes = [f"{key} {run[key]}" for key in ("solver", "passes", "iterations") if key in run]
    if "objective" in run:
        target = data.log_likelihood - NATS_PER_ROW * data.shape[0]
        close = [i for i, value in enumerate(run["objective"], 1) if value >= target]
        notes.append(f"within {NATS_PER_ROW:g} nat/row at {close[0] if close else 'none'}")
    if run.get("unfinished"):
        notes.append("stopped short of the optimum")
    return ", ".join(notes)


def summarise(contender, runs, data):
    """Return a contender's row. Keys in lower case go to the JSON file, but not to the table."""
    row = {"Contender": contender, "runs": runs, "wrong": contender == US}
    if "failure" in runs[-1]:
        return row | {"Notes": runs[-1]["failure"]}
    error = max(error_of(run, data) for run in runs)
    tolerance = EIGENVALUE_TOLERANCE if data.log_likelihood is None else NATS_PER_ROW
    wrong = contender == US and not error <= tolerance
    return row | {
        "Seconds": statistics.median(run["seconds"] for run in runs),
        "Peak MB": max(run["peak_mb"] for run in runs) if "peak_mb" in runs[0] else None,
        "Error": f"{error:.1e}" + " WRONG" * wrong,
        "Notes": notes_on(runs[0], data),
        "wrong": wrong,
        "unfinished": runs[-1].get("unfinished", False),
    }


def compare(title, runs, data, floor_seconds, goal, allowance=0.0):
    """Return a workload's rows. `runs` holds each contender's runs: ours, then the main peer's."""
    us, *peers = rows = [summarise(name, results, data) for name, results in runs.items()]
    us.update({"Workload": f"{title}, {data.shape[0]:,} × {data.shape[1]:,}"})
    us["Floor s"] = floor_seconds
    for peer in peers:
        if "Seconds" in us and "Seconds" in peer:
            ratio = peer["Seconds"] / us["Seconds"]
            peer["Time / ours"] = f"{'> ' * peer['unfinished']}{ratio:.2f}"
            if peer is peers[0]:
                met = goal * us["Seconds"] <= peer["Seconds"] + allowance and not us["wrong"]
                peer["Goal"] = f"{goal:g}× {verdict(met)}"
    return rows


def floors(cases):
    return fresh(floor.floors, cases).get("seconds", [None] * len(cases))


def race(name, args):
    workload = WORKLOADS[name]
    data = dataset(workload.data, args)
    q, dtype = len(data.eigenvalues), "float64" if name == "float64" else "float32"
    [floor_seconds] = floors([(data.path, data.shape, dtype, q)])
    calls = {US: (contenders.ours, data.path, workload.settings, q)}
    peer_arguments, peer_cap = (q,), args.cap
    if data.log_likelihood is not None:
        calls[US] = (contenders.ours_with_gaps, data.path)
        # This peer watches the cap itself, so that it can say how far it got.
        target = data.log_likelihood - NATS_PER_ROW * data.shape[0]
        peer_arguments, peer_cap = (target, args.cap), None
    peers = list(workload.peers)[: {"ours": 0, "main": 1, "all": None}[args.only]]
    calls |= {peer: (workload.peers[peer], data.path, *peer_arguments) for peer in peers}

    runs = {contender: [] for contender in calls}
    # Taking turns spreads any drift in the machine's speed over all of them.
    for repeat in range(args.repeats):
        for contender, call in calls.items():
            last = runs[contender][-1] if repeat else {}
            if "failure" in last or last.get("unfinished") or (repeat and contender in peers[1:]):
                continue
            where = {} if contender == US else {"cap": peer_cap, "python": args.peer_python}
            run = fresh(*call, imports=args.data, **where)
            log(f"{name}: {contender}: {run.get('failure') or format(run['seconds'], '.3f')}")
            runs[contender].append(run)
    return compare(name, runs, data, floor_seconds, workload.goal)


def race_in_memory(args):
    """Return the rows of each NumPy array: the best of several fits in a warm process."""
    arrays = [dataset(f"{n}x{d}.npy", args) for n, d in IN_MEMORY]
    cases = [(data, dtype) for data in arrays for dtype in ("float32", "float64")]
    paths = [(data.path, dtype) for data, dtype in cases]
    answers = {US: fresh(contenders.ours_warm, paths)}
    if args.only != "ours":
        answers["scikit-learn"] = fresh(
            contenders.scikit_learn_warm, paths, python=args.peer_python
        )
    least = floors([(data.path, data.shape, dtype, harness.COMPONENTS) for data, dtype in cases])
    workloads = []
    for i, (data, dtype) in enumerate(cases):
        runs = {name: [a["results"][i] if "results" in a else a] for name, a in answers.items()}
        workloads.append(compare(f"NumPy {dtype}", runs, data, least[i], 1, WARM_ALLOWANCE))
    return workloads


def main():
    parser = harness.options(__doc__, [*WORKLOADS, "numpy"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--only",
        choices=["ours", "main", "all"],
        default="main",
        help="no peers, the main peer of each workload, or the others too (once each)",
    )
    parser.add_argument("--cap", type=float, default=60, help="seconds allowed to a peer")
    parser.add_argument("--peer-python", default=sys.executable, help="where the peers live")
    parser.add_argument("--chart", type=Path, help="default: docs/benchmarks.svg, for a full run")
    args = harness.start(parser)
    names = args.names or [*WORKLOADS, "numpy"]

    from_stores = [race(name, args) for name in names if name != "numpy"]
    in_memory = race_in_memory(args) if "numpy" in names else []
    rows = [row for workload in from_stores + in_memory for row in workload]
    columns = ["Workload", "Contender", "Seconds", "Floor s", "Peak MB", "Error"]
    columns += ["Time / ours", "Goal"] * (args.only != "ours") + ["Notes"]
    harness.print_table([{column: row.get(column) for column in columns} for row in rows])
    harness.save_results(args.data / "fits.json", rows)

    failed = any(row["wrong"] for row in rows)
    full_run = not args.names and args.scale == 1 and args.only != "ours"
    if from_stores and (args.chart or full_run):
        chart.draw(from_stores, args.chart or harness.ROOT / "docs" / "benchmarks.svg")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
