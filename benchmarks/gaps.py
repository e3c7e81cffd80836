"""Hold fits with gaps to their goals for speed, and for accuracy under patterned gaps.

"patterns" takes some minutes, and runs only if it is named.
"""

import sys

import numpy as np

from . import contenders, harness
from .data import dataset, knock_out, spiked
from .harness import best_time, fresh, verdict
from .reference import eigenvalue_error

ONE_GAP_RATIO, CHOOSING_RATIO, SPARE_SECONDS, READS, SECONDS = 3, 3, 2, 10, 30
EIGENVALUE_ERROR, NATS = 0.05, 5


def time_one_gap(shape, q):
    from ppca_dask import PPCA

    x = spiked(*shape)
    complete = best_time(lambda: PPCA(q).fit(x))[0]
    x[5, 7] = np.nan
    return {"ratio": best_time(lambda: PPCA(q).fit(x))[0] / complete}


def time_spare_components():
    from ppca_dask import PPCA

    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 3)) @ rng.normal(size=(3, 30_000)) + rng.normal(size=(100, 30_000))
    knock_out(x, 0.02)
    return {"seconds": best_time(lambda: PPCA().fit(x))[0]}


def time_choosing(shape, gaps):
    from ppca_dask import PPCA

    x = spiked(*shape)
    if gaps:
        knock_out(x, gaps)
    q = PPCA("cv").fit(x).n_components_
    seconds, plain = (best_time(lambda k=k: PPCA(k).fit(x))[0] for k in ("cv", q))
    return {"q": q, "seconds": seconds, "ratio": seconds / plain}


def row(case, measured, goal, met):
    return {"Case": case, "Measured": measured, "Goal": goal, "Verdict": verdict(met)}


def one_gap(_):
    for n, d in (3000, 300), (100_000, 500):
        for q in 10, 100:
            ratio = fresh(time_one_gap, (n, d), q)["ratio"]
            case = f"One NaN in {n:,} × {d}, q = {q}"
            yield row(case, f"{ratio:.1f} × complete", ONE_GAP_RATIO, ratio <= ONE_GAP_RATIO)


def spare_components(_):
    seconds = fresh(time_spare_components)["seconds"]
    case = "100 × 30,000 of rank 3, 2% gaps, q = 10"
    yield row(case, f"{seconds:.2f} s", f"{SPARE_SECONDS} s", seconds <= SPARE_SECONDS)


def choosing(_):
    for n, d, gaps in (5000, 200, 0), (40_000, 1000, 0), (1000, 20_000, 0), (5000, 200, 0.2):
        run = fresh(time_choosing, (n, d), gaps)
        measured = f"q = {run['q']} in {run['seconds']:.2f} s, {run['ratio']:.1f} × that fit"
        case = f'"cv" on {n:,} × {d:,}, {gaps:.0%} gaps'
        yield row(case, measured, CHOOSING_RATIO, run["ratio"] <= CHOOSING_RATIO)


def by_samples(args):
    data = dataset("wide-gaps-by-rows.zarr", args)
    run = fresh(contenders.ours, data.path, {"memory_limit": "500MB"})
    case = f"{data.shape[0]:,} × {data.shape[1]:,}, 20% gaps, chunked by samples, 500 MB"
    error = eigenvalue_error(run["eigenvalues"], data.eigenvalues)
    measured = f"{run['passes']} reads, {run['seconds']:.0f} s, error {error:.1%}"
    met = run["passes"] <= READS and run["seconds"] <= SECONDS and error <= 0.02
    yield row(case, measured, f"{READS} reads, {SECONDS} s", met)


def patterns(_):
    from ppca_dask import PPCA
    from tests.solvers.patterns import CASES, Q, case, likelihood_from_the_truth

    errors, shortfalls = [], []
    for found in (case(*which) for which in CASES):
        expected = np.linalg.eigvalsh(np.cov(found.complete.T, ddof=0))[::-1][:Q]
        errors.append(eigenvalue_error(PPCA(Q).fit(found.x).explained_variance_, expected))
        reached = PPCA(Q, prior=None).fit(found.x).log_likelihood_
        shortfalls.append(likelihood_from_the_truth(found) - reached)
    for name, values, limit in (
        ("Patterned gaps: eigenvalues' error", errors, EIGENVALUE_ERROR),
        ("Patterned gaps, prior=None: nats short", shortfalls, NATS),
    ):
        good = int(np.sum(np.less_equal(values, limit)))
        measured = f"{good} of {len(values)} within the goal; at worst {max(values):.3g}"
        yield row(name, measured, limit, good == len(values))


PARTS = {
    "one-gap": one_gap,
    "spare-components": spare_components,
    "cv": choosing,
    "by-samples": by_samples,
    "patterns": patterns,
}


def main():
    args = harness.start(harness.options(__doc__, list(PARTS)))
    rows = [each for name in args.names or list(PARTS)[:-1] for each in PARTS[name](args)]
    harness.print_table(rows)
    harness.save_results(args.data / "gaps.json", rows)
    return int(any(each["Verdict"] != verdict(True) for each in rows))


if __name__ == "__main__":
    sys.exit(main())
