"""From a raw .h5ad of 100,000 cells to 50 components and their scores, beside scanpy.

Both sides normalise to 10,000 counts, take logarithms, keep 2,000 highly variable genes, and scale
and clip them at 10. scanpy runs with each of its solvers, and the fastest is the one to beat. Its
genes, and the eigenvalues of its most exact solver, are the check on ours. Times leave imports out,
and `Process s` has them in. The case `plain` is PCA alone, of 30,000 × 2,000 sparse logarithms.
"""

import sys
import time

import numpy as np

from . import harness
from .harness import clock

CELLS, GENES, VARIABLE, COMPONENTS, TARGET, CLIP = 100_000, 20_000, 2000, 50, 1e4, 10
TOLERANCE, LIMIT = 1e-4, "500MB"
FILES = {
    "csr": ("csr", None),
    "gzip": ("csr", "gzip"),
    "csc": ("csc", None),
    "plain": ("csr", None),
}
GOALS = {"csr": 2, "plain": 1}  # times as fast as scanpy
SOLVERS = ("arpack", "covariance_eigh", "randomized")  # the most exact first
PLAIN = "cells-plain.h5ad"


def simulate(n_cells):
    """Overdispersed counts of 30 cell types and 40 gene programmes, about 1,500 genes a cell."""
    from scipy import sparse

    rng = np.random.default_rng(0)
    base = rng.normal(0, 2.2, GENES)
    effects = rng.normal(0, 1, (70, GENES)) * (rng.random((70, GENES)) < 0.02)
    effects[:30] *= 2
    effects[30:] *= np.geomspace(0.6, 0.15, 40)[:, None]
    common = rng.dirichlet(np.full(30, 1.5))
    bursts = rng.gamma(4, 1 / 4, 101 * GENES).astype("f4")
    parts = []
    for size in np.diff([*range(0, n_cells, 100), n_cells]):
        state = np.hstack([rng.multinomial(1, common, size), rng.normal(size=(size, 40))])
        rates = np.exp(state.astype("f4") @ effects.astype("f4") + base.astype("f4"))
        rates *= bursts[rng.integers(GENES) :][: rates.size].reshape(rates.shape)
        depth = rng.lognormal(8.2, 0.5, (size, 1))
        counts = rng.poisson(rates * (depth / rates.sum(axis=1, keepdims=True)))
        parts.append(sparse.csr_matrix(counts.astype("f4")))
    return sparse.vstack(parts)


def write(path, n_cells, layout, compression):
    import anndata

    n_cells = n_cells * 3 // 10 if path.name == PLAIN else n_cells
    if (plain := path.with_name("cells-csr.h5ad")).exists():
        cells = anndata.read_h5ad(plain)
    else:
        cells = anndata.AnnData(simulate(n_cells))
        cells.obs_names = [f"cell{number}" for number in range(n_cells)]
        cells.var_names = [f"gene{number}" for number in range(GENES)]
    if path.name == PLAIN:
        cells = anndata.AnnData(cells.X[:n_cells, :VARIABLE].log1p())
    cells.X = cells.X.asformat(layout)
    cells.write_h5ad(partial := path.with_suffix(".partial"), compression=compression)
    partial.rename(path)


def ours(path, memory_limit):
    from ppca_dask import PPCA, open_data
    from ppca_dask.preprocessing import HighlyVariable, LogNormalize, Standardize

    with clock() as result:
        cells = open_data(path)
        steps = [LogNormalize(TARGET), HighlyVariable(VARIABLE), Standardize(CLIP)]
        steps = None if path.endswith(PLAIN) else steps
        model = PPCA(COMPONENTS, preprocess=steps, memory_limit=memory_limit).fit(cells)
        scores = model.project(cells).values
    genes = np.flatnonzero(model.mean_.notnull())
    return result | {"genes": genes, "eigenvalues": scores.var(axis=0)}


def peer(path, solver):
    import scanpy as sc

    sc.settings.n_jobs = harness.CORES
    with clock() as result:
        cells = sc.read_h5ad(path)
        genes = np.arange(cells.n_vars)
        if not path.endswith(PLAIN):
            sc.pp.normalize_total(cells, target_sum=TARGET)
            sc.pp.log1p(cells)
            sc.pp.highly_variable_genes(cells, n_top_genes=VARIABLE)
            genes = np.flatnonzero(cells.var["highly_variable"])
            cells = cells[:, genes].copy()
            # Made dense by hand it stays float32, which is faster than what `scale` would make.
            cells.X = cells.X.toarray()
            sc.pp.scale(cells, max_value=CLIP)
        sc.pp.pca(cells, COMPONENTS, svd_solver=solver)
    return result | {"genes": genes, "eigenvalues": cells.obsm["X_pca"].var(axis=0, dtype="f8")}


def best(runs, function, *args, **options):
    results = []
    for _ in range(runs):
        began = time.perf_counter()
        result = harness.fresh(function, *args, **options)
        if "failure" in result:
            sys.exit(f"{function.__name__}{args} failed: {result['failure']}")
        results.append(result | {"process": time.perf_counter() - began})
    process = min(result["process"] for result in results)
    return min(results, key=lambda result: result["seconds"]) | {"process": process}


def measure(name, args):
    if not (path := args.data / f"cells-{name}.h5ad").exists():
        harness.log(f"Making {path}")
        write(path, int(CELLS * args.scale), *FILES[name])
    options = {"python": args.peer_python, "imports": args.data}
    theirs = {solver: best(args.runs, peer, path, solver, **options) for solver in args.solvers}
    results = {f"scanpy, {solver}": result for solver, result in theirs.items()}
    results["ppca-dask"] = best(args.runs, ours, path, None, imports=args.data)
    results[f"ppca-dask, {LIMIT}"] = best(args.runs, ours, path, LIMIT, imports=args.data)
    exact = theirs[min(theirs, key=SOLVERS.index)]
    fastest = min(result["seconds"] for result in theirs.values())
    for who, result in results.items():
        error = np.abs(np.divide(result["eigenvalues"], exact["eigenvalues"]) - 1).max()
        same, times = result["genes"] == exact["genes"], fastest / result["seconds"]
        fast = times >= GOALS.get(name, 0) or who != "ppca-dask"
        yield {
            "File": name,
            "Who": who,
            "Seconds": result["seconds"],
            "Process s": result["process"],
            "Peak MB": result["peak_mb"],
            "Fastest scanpy / this": times,
            "Same genes": same,
            "Error": f"{error:.1e}",
            "Goal": harness.verdict(fast and same and error <= TOLERANCE) if "ppca" in who else "",
        }


def main():
    parser = harness.options(__doc__, list(FILES))
    parser.add_argument("--peer-python", default=sys.executable, help="where scanpy lives")
    parser.add_argument("--runs", type=int, default=2, help="the best of these is reported")
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=SOLVERS, help="scanpy's")
    args = harness.start(parser)
    rows = [row for name in args.names or FILES for row in measure(name, args)]
    harness.print_table(rows)
    harness.save_results(args.data / "cells.json", rows)
    return int(any(row["Goal"] == harness.verdict(False) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
