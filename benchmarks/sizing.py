"""Hold the planner's model of time and memory to measurements, then project it to large jobs."""

import sys
from dataclasses import replace

from . import harness
from .data import dataset
from .harness import COMPONENTS, clock, fresh

LIMIT = "1GB"
CASES = [
    ("tall", "covariance"),
    ("middling", "covariance"),
    ("steps", "gram"),
    ("square", "krylov"),
    ("square", "em"),
    ("tall-gaps", "auto"),
    ("wide-gaps-by-columns", "auto"),
]
WORKERS, THREADS, WORKER_BYTES, CLIENT_BYTES = 100, 8, 64e9, 16e9
PROJECTED = {
    "10 TB of climate": ((2_408_000, 1_038_240), (24, 1_038_240)),
    "Genotypes": ((500_000, 500_000), (10_000, 1000)),
}


def _planner(x, resources):
    from ppca_dask import PPCA
    from ppca_dask.estimators.parameters import make_request
    from ppca_dask.inputs.samples import Samples
    from ppca_dask.labels.weights import feature_weights
    from ppca_dask.maths.noise import Isotropic
    from ppca_dask.solvers.planning.planner import Planner

    samples = Samples.to_fit(x, None)
    weights = feature_weights(None, samples.layout)
    request = make_request(PPCA(COMPONENTS).get_params(), Isotropic(), samples, weights)
    return Planner.of(samples.matrix, resources, request), request


def _gap_plan(planner, first):
    """For the gap model, if the gaps are scattered."""
    return replace(planner, q=COMPONENTS + 4).gap_model(first.schedule.cut, well_seen=True)


def one_pass(path, solver):
    """Time each pass of a fit, and return the last of its main kind beside the plan's figure."""
    from ppca_dask import PPCA, open_data
    from ppca_dask.engine.resources import find_resources
    from ppca_dask.engine.stream import Stream

    x, model = open_data(path), PPCA(COMPONENTS, solver=solver, memory_limit=LIMIT)
    plan = model.plan(x)
    if gappy := "gaps" in path:
        plan = _gap_plan(_planner(x, find_resources(LIMIT, True))[0], plan)
    passes, reduce = [], Stream.reduce

    def timed(stream, label, *arguments):
        with clock() as result:
            merged = reduce(stream, label, *arguments)
        if label == "em" or not gappy:
            passes.append(result["seconds"])
        return merged

    Stream.reduce, before = timed, harness.peak_megabytes()
    with clock() as result:
        model.fit(x)
    iterative = gappy or plan.cost.iterative
    return {
        "Solver": "em, with gaps" if gappy else solver,
        "Timed": "a later pass" if iterative else "the fit",
        "Model s": plan.pass_seconds if iterative else plan.seconds,
        "Measured s": passes[1 if gappy else -1] if iterative else result["seconds"],
        "Plan MB": plan.memory / 1e6,
        "Measured MB": result["peak_mb"] - before,
    }


def projections():
    import zarr

    from ppca_dask.engine.resources import Resources

    cluster = Resources(THREADS, 0.68 * WORKER_BYTES, CLIENT_BYTES, WORKERS, client=True)
    for name, (shape, chunks) in PROJECTED.items():
        x = zarr.create_array({}, shape=shape, chunks=chunks, dtype="float32")
        planner, request = _planner(x, cluster)
        first = planner.first(request)
        for gaps, plan in (("no", first), ("yes", _gap_plan(planner, first))):
            cut, cost = plan.schedule.cut, plan.cost
            yield {
                "Job": name,
                "Gaps": gaps,
                "Solver": plan.solver,
                "Strips": f"{cut.count:,}",
                "Broadcast MB": cost.broadcast / 1e6,
                "Merged GB": cut.count * cost.result / 1e9,
                "Client GB": cost.client / 1e9,
                "Client s": cost.serial / cost.passes,
                "Pass s": plan.pass_seconds,
            }


def main():
    args = harness.start(harness.options(__doc__, ["measured", "projected"]))
    rows = []
    for name, solver in CASES if args.names != ["projected"] else ():
        data = dataset(f"{name}.zarr", args)
        rows.append({"Store": name} | fresh(one_pass, data.path, solver))
    if rows:
        harness.print_table(rows)
    if args.names != ["measured"]:
        harness.print_table(list(projections()))
    return int(any("failure" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
