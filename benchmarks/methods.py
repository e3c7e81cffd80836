"""Time every method and step through every interface, each beside its floor or a peer.

Give words to run only the cases whose names hold them all: `large transform`, or `sparse`.
A time is the best of a few runs in one warm process, and a lazy result is computed in full.
`tenth` is `large` with a tenth of the samples.
"""

import contextlib
import functools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import scipy.sparse
import xarray as xr
from sklearn import decomposition

import ppca_dask
from ppca_dask import preprocessing

from . import data, harness, reference
from .harness import COMPONENTS

SMALL, LARGE = (1000, 50), (200_000, 256)
METHODS = {
    "fit": lambda matrix, x: fit(x, matrix.q),
    "fit_transform": lambda matrix, x: ppca_dask.PPCA(matrix.q).fit_transform(x),
    "transform": lambda matrix, x: matrix.model.transform(x),
    "project": lambda matrix, x: matrix.model.project(x, return_cov=True),
    "score_samples": lambda matrix, x: matrix.model.score_samples(x),
    "reconstruct": lambda matrix, x: matrix.model.reconstruct(x),
    "impute": lambda matrix, x: matrix.model.impute(x, local=False),
    "impute_interval": lambda matrix, x: matrix.model.impute_interval(x, local=False),
}
PEERS = {
    "fit": lambda matrix: pca(matrix.array, matrix.q),
    "fit_transform": lambda matrix: decomposition.PCA(matrix.q).fit_transform(matrix.array),
    "transform": lambda matrix: matrix.peer.transform(matrix.array),
    "score_samples": lambda matrix: matrix.peer.score_samples(matrix.array),
    "reconstruct": lambda matrix: matrix.peer.inverse_transform(PEERS["transform"](matrix)),
}
STEPS = {
    "Anomalies": preprocessing.Anomalies(),
    "Detrend": preprocessing.Detrend(),
    "Log": preprocessing.Log(),
    "KeepFeatures": preprocessing.KeepFeatures(max_missing=0.5),
    "Standardize": preprocessing.Standardize(clip=10),
    "LogNormalize": preprocessing.LogNormalize(),
}


@dataclass(frozen=True)
class Case:
    name: str
    call: Callable
    versus: str
    baseline: Callable
    expected: Callable | None = None  # the eigenvalues, if `call` returns a fitted PPCA


@dataclass
class Matrix:
    """One matrix in all its forms, each made when first wanted, by a run that is not the best."""

    folder: Path
    shape: tuple[int, int]
    grid: tuple[int, int] = (8, 1)
    dtype: str = "float32"
    q: int = COMPONENTS
    gaps: float = 0.0

    @cached_property
    def array(self):
        return data.knock_out(data.spiked(*self.shape), self.gaps).astype(self.dtype)

    @cached_property
    def path(self):
        path = tempfile.mkdtemp(".zarr", dir=self.folder)
        chunks = tuple(-(-size // parts) for size, parts in zip(self.shape, self.grid, strict=True))
        data.write_matrix(path, self.array, chunks)
        return path

    @cached_property
    def model(self):
        return fit(self.array, self.q)

    @cached_property
    def peer(self):
        return pca(self.array, self.q)

    @cached_property
    def eigenvalues(self):
        return reference.eigenvalues(self.array)

    def through(self, interface):
        if interface == "numpy":
            return self.array
        return (da.from_zarr if interface == "dask" else ppca_dask.open_data)(self.path)

    def read(self):
        return da.from_zarr(self.path)


def fit(x, q=COMPONENTS, **settings):
    return ppca_dask.PPCA(q, **settings).fit(x)


def pca(x, q=COMPONENTS):
    return decomposition.PCA(q, random_state=0).fit(x)


def compute(result):
    """Compute every block of one lazy result or several, and keep none of them."""
    parts = result if isinstance(result, tuple) else (result,)
    lazy = [da.asarray(getattr(x, "data", x)) for x in parts if dask.is_dask_collection(x)]
    if lazy:
        dask.compute([x.map_blocks(_stub, chunks=[1] * x.ndim) for x in lazy])
    return result


def _stub(block):
    return np.ones([1] * block.ndim)


def method_case(label, method, interface, matrix, holed):
    """Return one cell of the grid. `holed` is `matrix` with gaps, for the fills."""
    source = holed if method.startswith("impute") else matrix
    if interface != "numpy":
        versus = "one read", source.read
    elif source is holed:
        versus = "fill with a constant", lambda: np.where(np.isnan(holed.array), 0, holed.array)
    elif method in PEERS:
        versus = "scikit-learn", partial(PEERS[method], matrix)
    else:
        versus = "scikit-learn's transform", partial(PEERS["transform"], matrix)
    return Case(
        f"{label} {interface} {method}",
        lambda: METHODS[method](matrix, source.through(interface)),
        *versus,
        (lambda: matrix.eigenvalues) if method == "fit" else None,
    )


def grid(folder, label, shape, interfaces, methods=METHODS, **form):
    matrix, holed = Matrix(folder, shape, **form), Matrix(folder, shape, gaps=0.2, **form)
    for interface in interfaces:
        for method in methods:
            yield method_case(label, method, interface, matrix, holed)


def step_cases(folder, shape):
    matrix, days = Matrix(folder, shape), xr.date_range("2000-01-01", periods=shape[0])

    def dated():
        return matrix.through("xarray").assign_coords(sample=days)

    for name, step in STEPS.items():
        call = partial(lambda step: fit(dated(), preprocess=[step]), step)
        yield Case(f"step {name} fit", call, "a fit without it", lambda: fit(dated()))


def genotype_cases(folder, n, d):
    path = folder / "cohort.bed"

    @functools.cache
    def fitted():
        data.write_plink(path, (data.knock_out(s, 0.005, -1) for s in data.dosage_strips(n, d)))
        calls = ppca_dask.open_data(path)
        return fit(calls, scale="binomial"), calls

    for name, call in {
        "project": lambda model, calls: model.project(calls, return_cov=True),
        "impute": lambda model, calls: model.impute(calls),
        "match": lambda model, calls: model.match(calls[:, ::2]),
    }.items():
        run = partial(lambda call: call(*fitted()), call)
        yield Case(f"genotypes {name}", run, "decode the calls", lambda: fitted()[1])


def sparse_cases(n, d):
    @functools.cache
    def x():
        return scipy.sparse.random_array((n, d), density=0.01, format="csr", rng=0)

    ours, peer = functools.cache(lambda: fit(x())), functools.cache(lambda: pca(x()))

    @functools.cache
    def cells():
        import anndata

        return anndata.AnnData(x())

    def eigenvalues():
        # On sparse input scikit-learn runs ARPACK to convergence, in float64.
        return peer().explained_variance_ * (1 - 1 / n)

    def transform():
        return peer().transform(x())

    yield Case("sparse fit", lambda: fit(x()), "scikit-learn", lambda: pca(x()), eigenvalues)
    yield Case("sparse transform", lambda: ours().transform(x()), "scikit-learn", transform)
    yield Case(
        "sparse annotate",
        lambda: ppca_dask.annotate(ours(), cells()),
        "scikit-learn's transform",
        transform,
    )


def model_cases(folder, size, shape):
    matrix, saved, (n, d) = Matrix(folder, shape), folder / f"{size}-model.zarr", shape
    rng = np.random.default_rng(0)

    def save():
        matrix.model.save(saved, overwrite=True)

    def load():
        if not saved.exists():
            save()
        return ppca_dask.load(saved)

    def write_dataset():
        matrix.model.to_dataset().to_zarr(folder / "plain.zarr", mode="w", consolidated=False)

    def read_dataset():
        xr.open_zarr(saved, chunks=None, consolidated=False).load()

    scores, chunks = functools.cache(lambda: matrix.model.transform(matrix.array)), n // 8
    yield Case(
        f"{size} numpy inverse_transform",
        lambda: matrix.model.inverse_transform(scores()),
        "scikit-learn",
        lambda: matrix.peer.inverse_transform(scores()),
    )
    yield Case(
        f"{size} numpy sample",
        lambda: matrix.model.sample(n),
        "draw the noise",
        lambda: rng.standard_normal(shape),
    )
    yield Case(
        f"{size} dask sample",
        lambda: matrix.model.sample(n, chunks=chunks),
        "draw the noise",
        lambda: da.random.default_rng(0).standard_normal(shape, chunks=(chunks, d)),
    )
    if size == "small":  # The model does not grow with the samples.
        yield Case("flip", lambda: matrix.model.flip(0), "negate", lambda: -matrix.peer.components_)
        yield Case("save", save, "xarray", write_dataset)
        yield Case("load", load, "xarray", read_dataset)
    yield Case(
        f"{size} numpy factor-analysis fit",
        lambda: ppca_dask.FactorAnalysis(COMPONENTS).fit(matrix.array),
        "scikit-learn",
        lambda: decomposition.FactorAnalysis(COMPONENTS).fit(matrix.array),
    )
    yield Case(
        f"{size} xarray factor-analysis fit",
        lambda: ppca_dask.FactorAnalysis(COMPONENTS).fit(matrix.through("xarray")),
        "one read",
        matrix.read,
    )
    yield Case(
        f"{size} xarray em fit",
        lambda: fit(matrix.through("xarray"), solver="em"),
        "one read",
        matrix.read,
        lambda: matrix.eigenvalues,
    )


def command_cases(folder, shape):
    matrix = Matrix(folder, shape)
    program = shutil.which("ppca-dask", path=Path(sys.executable).parent) or "ppca-dask"
    model, scores = folder / "command-model.zarr", folder / "command-scores.zarr"

    def run(*command):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def fit_command():
        run(program, "fit", matrix.path, "-k", str(COMPONENTS), "--output", model, "--overwrite")

    def transform_command():
        if not model.exists():
            fit_command()
        run(program, "transform", model, matrix.path, "--output", scores, "--overwrite")

    def read_command():
        script = "import sys, dask.array as da, xarray; da.from_zarr(sys.argv[1]).max().compute()"
        run(sys.executable, "-c", script, matrix.path)

    start_python = partial(run, sys.executable, "-c", "")
    yield Case("command help", partial(run, program, "--help"), "start Python", start_python)
    yield Case("command fit", fit_command, "a script that reads", read_command)
    yield Case("command transform", transform_command, "a script that reads", read_command)


def cases(folder, scale):
    def scaled(size):
        return max(200, round(size * scale))

    large, few = (scaled(LARGE[0]), LARGE[1]), ["fit", "transform"]
    more = [*few, "impute_interval"]
    for size, shape in {"small": SMALL, "large": large}.items():
        yield from grid(folder, size, shape, ["numpy", "dask", "xarray"])
        yield from model_cases(folder, size, shape)
    yield from grid(folder, "tenth", (scaled(LARGE[0] / 10), LARGE[1]), ["numpy"])
    yield from grid(folder, "float64", large, ["numpy", "xarray"], few, dtype="float64")
    yield from grid(folder, "q=100", (scaled(4000), 1500), ["numpy"], [*few, "impute"], q=100)
    steps = scaled(500)
    yield from grid(folder, "wide", (steps, 40_000), ["numpy"], more)
    yield from grid(folder, "time-step-chunks", (steps, 40_000), ["xarray"], more, grid=(steps, 1))
    yield from grid(folder, "two-way-tiles", (scaled(5000), 4000), ["xarray"], more, grid=(5, 5))
    yield from step_cases(folder, (scaled(10_000), 2000))
    yield from sparse_cases(scaled(30_000), 3000)
    yield from genotype_cases(folder, 2000, scaled(20_000))
    yield from command_cases(folder, large)
    yield from grid(folder, "large", large, ["cluster"])  # Last, since the cluster then stays.


def timed(call):
    return harness.best_time(lambda: compute(call()), budget=0.2)


def measure(case, baselines):
    seconds, result = timed(case.call)
    if case.baseline not in baselines:
        baselines[case.baseline] = timed(case.baseline)[0]
    baseline = baselines[case.baseline]
    row = {"ms": 1000 * seconds, "Versus": case.versus, "Its ms": 1000 * baseline}
    row["Ours / its"] = seconds / baseline
    if case.expected:
        error = reference.eigenvalue_error(result.explained_variance_[:COMPONENTS], case.expected())
        row["Error"] = f"{error:.1e}"
        if not error <= 1e-4:
            row["Failure"] = "wrong eigenvalues"
    return row


def main():
    parser = harness.options(__doc__)
    args = harness.start(parser)
    rows, client, baselines = [], None, {}
    with tempfile.TemporaryDirectory(dir=args.data) as folder, contextlib.ExitStack() as stack:
        for case in cases(Path(folder), args.scale):
            if not set(args.names) <= set(case.name.split()):
                continue
            if "cluster" in case.name and not client:
                client = stack.enter_context(harness.local_client(2))
            try:
                row = measure(case, baselines)
            except Exception as error:  # One broken cell should not hide the rest.
                row = {"Failure": f"{type(error).__name__}: {error}".splitlines()[0][:100]}
            harness.log(f"{case.name}: {row}")
            rows.append({"Case": case.name} | row)
    if not rows:
        parser.error(f"no case has all of the words {args.names}")
    harness.print_table(rows)
    harness.save_results(args.data / "methods.json", rows)
    return int(any("Failure" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
