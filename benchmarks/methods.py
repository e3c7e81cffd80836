"""Time every method through every interface, each beside its floor or a peer.

Give words to run only the cases whose names hold them all: `large transform`, or `sparse`.
A time is the best of a few runs in one warm process, and a lazy result is computed in full.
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
from sklearn import decomposition

import ppca_dask

from . import data, harness, reference
from .harness import COMPONENTS

SIZES = {"small": (1000, 50), "large": (200_000, 256)}
METHODS = ["fit", "transform", "score_samples", "reconstruct", "impute"]


@dataclass(frozen=True)
class Case:
    name: str
    call: Callable
    versus: str
    baseline: Callable
    expected: Callable | None = None  # the eigenvalues, if `call` returns a fitted PPCA
    on_cluster: bool = False


@dataclass
class Matrix:
    """One matrix in all its forms, each made when first wanted, by a run that is not the best."""

    folder: Path
    shape: tuple[int, int]
    grid: tuple[int, int] = (8, 1)
    dtype: str = "float32"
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
        return fit(self.array)

    @cached_property
    def peer(self):
        return pca(self.array)

    def eigenvalues(self):
        return reference.eigenvalues(self.array)

    def through(self, interface):
        if interface == "numpy":
            return self.array
        return (da.from_zarr if interface == "dask" else ppca_dask.open_data)(self.path)

    def read(self):
        return da.from_zarr(self.path)


def fit(x, **settings):
    return ppca_dask.PPCA(COMPONENTS, **settings).fit(x)


def pca(x):
    return decomposition.PCA(COMPONENTS, random_state=0).fit(x)


def compute(result):
    """Compute every block of a lazy result, and keep none of them."""
    if dask.is_dask_collection(result):
        lazy = da.asarray(getattr(result, "data", result))
        lazy.map_blocks(lambda block: np.ones([1] * block.ndim), chunks=[1] * lazy.ndim).compute()
    return result


def method_case(label, method, interface, matrix, holed):
    """Return one cell of the grid. `holed` is `matrix` with gaps, for `impute`."""
    source = holed if method == "impute" else matrix

    def call():
        x = source.through(interface)
        return fit(x) if method == "fit" else getattr(matrix.model, method)(x)

    def peer():
        if method == "fit":
            return pca(matrix.array)
        if method == "reconstruct":
            return matrix.peer.inverse_transform(matrix.peer.transform(matrix.array))
        return getattr(matrix.peer, method)(matrix.array)

    if interface != "numpy":
        versus = "one read", source.read
    elif method == "impute":
        versus = "fill with a constant", lambda: np.where(np.isnan(holed.array), 0, holed.array)
    else:
        versus = "scikit-learn", peer
    expected = matrix.eigenvalues if method == "fit" else None
    return Case(f"{label} {interface} {method}", call, *versus, expected, interface == "cluster")


def grid(folder, label, shape, interfaces, methods=METHODS, **form):
    matrix, holed = Matrix(folder, shape, **form), Matrix(folder, shape, gaps=0.2, **form)
    for interface in interfaces:
        for method in methods:
            yield method_case(label, method, interface, matrix, holed)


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
        import xarray as xr

        xr.open_zarr(saved, chunks=None, consolidated=False).load()

    @functools.cache
    def sparse():
        return scipy.sparse.random_array((n // 4, 20 * d), density=0.01, format="csr", rng=0)

    chunks = n // 8
    yield Case(
        f"{size} numpy sample",
        lambda: matrix.model.sample(n),
        "draw the noise",
        lambda: rng.standard_normal(shape, np.float32),
    )
    yield Case(
        f"{size} dask sample",
        lambda: matrix.model.sample(n, chunks=chunks),
        "draw the noise",
        lambda: da.random.default_rng(0).standard_normal(shape, chunks=(chunks, d)),
    )
    yield Case(f"{size} save", save, "xarray", write_dataset)
    yield Case(f"{size} load", load, "xarray", read_dataset)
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
        matrix.eigenvalues,
    )
    yield Case(
        f"{size} sparse fit",
        lambda: fit(sparse()),
        "scikit-learn",
        lambda: pca(sparse()),
        # On sparse input scikit-learn runs ARPACK to convergence, in float64.
        lambda: pca(sparse()).explained_variance_ * (1 - 1 / (n // 4)),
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
    n, d = SIZES["large"]
    large = (max(1000, round(n * scale)), d)
    for size, shape in (SIZES | {"large": large}).items():
        yield from grid(folder, size, shape, ["numpy", "dask", "xarray"])
        yield from model_cases(folder, size, shape)
    few, steps = ["fit", "transform"], max(50, round(1000 * scale))
    yield from grid(folder, "large float64", large, ["numpy", "xarray"], few, dtype="float64")
    yield from grid(folder, "time-step-chunks", (steps, 40_000), ["xarray"], few, grid=(steps, 1))
    tiled = (large[0] // 20, 5000)
    yield from grid(folder, "two-way-tiles", tiled, ["xarray"], [*few, "impute"], grid=(5, 5))
    yield from command_cases(folder, large)
    yield from grid(folder, "large", large, ["cluster"])


def measure(case):
    timed = partial(harness.best_time, budget=0.3)
    seconds, result = timed(lambda: compute(case.call()))
    baseline, _ = timed(lambda: compute(case.baseline()))
    row = {"ms": 1000 * seconds, "Versus": case.versus, "Its ms": 1000 * baseline}
    row["Ours / its"] = seconds / baseline
    if case.expected:
        error = reference.eigenvalue_error(result.explained_variance_, case.expected())
        row["Error"] = f"{error:.1e}"
        if not error <= 1e-4:
            row["Failure"] = "wrong eigenvalues"
    return row


def main():
    parser = harness.options(__doc__)
    args = harness.start(parser)
    rows = []
    with tempfile.TemporaryDirectory(dir=args.data) as folder:
        for case in cases(Path(folder), args.scale):
            if not set(args.names) <= set(case.name.split()):
                continue
            harness.log(case.name)
            try:
                with harness.local_client(2) if case.on_cluster else contextlib.nullcontext():
                    row = measure(case)
            except Exception as error:  # One broken cell should not hide the rest.
                row = {"Failure": f"{type(error).__name__}: {error}".splitlines()[0][:100]}
            rows.append({"Case": case.name} | row)
    if not rows:
        parser.error(f"no case has all of the words {args.names}")
    harness.print_table(rows)
    harness.save_results(args.data / "methods.json", rows)
    return int(any("Failure" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
