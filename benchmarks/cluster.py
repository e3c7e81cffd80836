"""Measure how a fit scales with workers, with bytes and with chunks. Workers use loopback."""

import contextlib
import functools
import sys
import time
import warnings

import numpy as np

from . import harness, reference
from .contenders import describe
from .data import dataset, knock_out, spiked
from .harness import COMPONENTS, CORES, best_time, clock, fresh, local_client, verdict

TOLERANCE = 1e-4
THREADS = 0  # in place of a number of workers

_first_chunk_at = None


def _scheduler(workers):
    return local_client(workers) if workers else contextlib.nullcontext()


def _label(workers):
    return f"{workers} worker{'s' * (workers > 1)}" if workers else f"{CORES} threads"


def _require(run):
    if "failure" in run:
        raise RuntimeError(run["failure"])
    return run


def _error(run, expected):
    error = reference.eigenvalue_error(_require(run)["eigenvalues"], expected)
    if not error <= TOLERANCE:
        raise RuntimeError(f"the eigenvalues are wrong, by {error:.1e}")
    return f"{error:.1e}"


def _warm_up():
    """Have every worker import what a fit needs."""
    import dask.array as da

    from ppca_dask import PPCA

    for gaps in (0, 0.2):
        PPCA(2).fit(da.from_array(knock_out(spiked(4000, 64), gaps), chunks=(500, 64)))


def time_fit_and_iteration(workers, tall, gappy):
    from sklearn.exceptions import ConvergenceWarning

    from ppca_dask import PPCA, open_data
    from ppca_dask.solvers.checkpoint import Checkpoint
    from ppca_dask.solvers.em.iteration import EMIterate

    # Each iteration ends by offering its state to the checkpoint. Only those in float32 are
    # timed: with tol=0, the fit goes on in float64 once rounding stalls it.
    ends = []

    def note_the_time(_, state):
        if isinstance(state, EMIterate) and state.single_precision:
            ends.append(time.perf_counter())

    Checkpoint.save = note_the_time
    warnings.simplefilter("ignore", ConvergenceWarning)
    with _scheduler(workers):
        _warm_up()
        seconds, model = best_time(lambda: PPCA(COMPONENTS).fit(open_data(tall)), budget=8)
        ends.clear()
        PPCA(COMPONENTS, max_iter=6, tol=0).fit(open_data(gappy))
    return describe(model) | {"Tall fit": seconds, "EM iteration": np.median(np.diff(ends))}


def scaling(args):
    tall, gappy = dataset("tall.zarr", args), dataset("tall-gaps.zarr", args)
    runs = {n: fresh(time_fit_and_iteration, n, tall.path, gappy.path) for n in (THREADS, 1, 2)}
    for run in runs.values():
        _error(run, tall.eigenvalues)
    for task, data in (("Tall fit", tall), ("EM iteration", gappy)):
        row = {"Seconds": f"{task}, {data.shape[0]:,} × {data.shape[1]:,}"}
        row |= {_label(workers): run[task] for workers, run in runs.items()}
        for other, goal in ((THREADS, 1.25), (1, 0.6)):
            ratio = runs[2][task] / runs[other][task]
            row[f"2 workers / {_label(other)} (≤ {goal})"] = f"{ratio:.2f} {verdict(ratio <= goal)}"
        yield row


def _spilled_bytes(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


def fit_on_small_workers(path):
    from ppca_dask import PPCA, open_data

    with local_client(4, memory_limit="500MB") as client:
        # A restarted worker comes back at a new address.
        before = set(client.nthreads())
        with clock() as result:
            model = PPCA(COMPONENTS).fit(open_data(path))
        health = {
            "restarted": len(before - set(client.nthreads())),
            "spilled": sum(client.run(_spilled_bytes).values()),
            "worker_peak_mb": max(client.run(harness.peak_megabytes).values()),
        }
    return result | describe(model) | health


def small_workers(args):
    data = dataset("tall-8gb.zarr", args)
    run = fresh(fit_on_small_workers, data.path, cap=600)
    yield {
        "4 workers of 500 MB": f"{4 * np.prod(data.shape) / 1e9:.3g} GB",
        "Error": _error(run, data.eigenvalues),
        "Seconds": run["seconds"],
        "Worker peak MB": run["worker_peak_mb"],
        "Restarted": run["restarted"],
        "Spilled MB": run["spilled"] / 1e6,
        "Goal": verdict(run["restarted"] == run["spilled"] == 0),
    }


@functools.cache
def _pattern(shape):
    x = spiked(*shape)
    return x - x.mean(axis=0, dtype=np.float64).astype(np.float32)


def _chunk(gain, shape):
    global _first_chunk_at
    _first_chunk_at = _first_chunk_at or time.time()
    return _pattern(shape) * gain


def _first_chunk():
    return _first_chunk_at or np.inf


def fit_generated(workers, chunks, shape):
    """Fit an array whose chunks are one centred pattern, each times its own gain.

    That costs far less than random numbers, and the answer is known: the pattern's covariance
    times the mean squared gain.
    """
    import dask.array as da

    from ppca_dask import PPCA

    shape, gains = tuple(shape), np.linspace(0.5, 2, chunks, dtype=np.float32)[:, None]
    x = da.from_array(gains, chunks=1).map_blocks(
        _chunk, shape, chunks=shape, meta=np.empty((0, 0), np.float32)
    )
    with _scheduler(workers) as client:
        _warm_up()
        began = time.time()
        with clock() as result:
            model = PPCA(COMPONENTS, memory_limit="500MB").fit(x)
        first = min(client.run(_first_chunk).values()) if client else _first_chunk()
    expected = reference.eigenvalues(_pattern(shape)) * np.mean(gains.astype(np.float64) ** 2)
    return result | describe(model) | {"expected": expected, "preparing": first - began}


def _generated(workers, chunks, shape):
    run = _require(fresh(fit_generated, workers, chunks, shape, cap=600))
    harness.log(f"{chunks:,} chunks on {_label(workers)}: {run['seconds']:.2f} s")
    return run | {"error": _error(run, run["expected"])}


def huge(args):
    shape = (62_500, 128)  # 32 MB
    for gigabytes in (10, 100):
        chunks = max(2, round(gigabytes * args.scale / 0.032))
        run = _generated(THREADS, chunks, shape)
        yield {
            'Generated, memory_limit="500MB"': f"{chunks * 0.032:.3g} GB",
            "Seconds": run["seconds"],
            "Peak MB": run["peak_mb"],
            "Error": run["error"],
        }


def graph(args):
    for workers in (THREADS, 2):
        for size in (1000, 10_000, 100_000):
            chunks = max(2, round(size * args.scale))
            # Chunks this small leave nothing to time but the graph and the scheduler.
            run = _generated(workers, chunks, (32, 16))
            yield {
                "Scheduler": _label(workers),
                "Chunks": f"{chunks:,}",
                "Seconds to the first chunk": run["preparing"],
                "Seconds in all": run["seconds"],
                "ms per chunk": 1000 * run["seconds"] / chunks,
                "Client peak MB": run["peak_mb"],
            }


BENCHMARKS = {"scaling": scaling, "small-workers": small_workers, "huge": huge, "graph": graph}


def main():
    args = harness.start(harness.options(__doc__, list(BENCHMARKS)))
    failed = False
    for name in args.names or BENCHMARKS:
        rows = []
        try:
            rows.extend(BENCHMARKS[name](args))
        except RuntimeError as error:
            failed = True
            rows.append({"Failure": f"{name}: {error}"})
        harness.print_table(rows)
        harness.save_results(args.data / f"cluster-{name}.json", rows)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
