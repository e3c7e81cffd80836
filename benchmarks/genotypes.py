"""Time whole processes from a .bed file to saved results, beside PCAone and PLINK 2.

The error is the largest relative error of the eigenvalues against a float64 fit that models the
missing calls, which the peers set to the mean. "biobank" is "large" with ten copies of each person,
under a memory limit. The exit status is 1 if one of our fits is wrong.
"""

import json
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse

from . import harness
from .data import dosage_strips, write_plink
from .harness import CORES, fresh, log, verdict
from .reference import eigenvalue_error

TOLERANCE = 1e-3
MISSING = 0.005


@dataclass(frozen=True)
class Case:
    n: int = 0
    d: int = 0
    q: int = 10
    goal: float | None = None  # times faster than PCAone
    megabytes: float | None = None
    populations: int = 5  # on each continent
    linked: int = 1


CASES = {
    "small": Case(3000, 80_000, goal=3, megabytes=500),
    "large": Case(20_000, 100_000, goal=4, megabytes=1000),
    "linked": Case(2500, 60_000, q=20, populations=2, linked=10),
    "real": Case(q=20),
}


def shape_of(bed):
    return [bed.with_suffix(suffix).read_text().count("\n") for suffix in (".fam", ".bim")]


def packed_strips(bed):
    n, d = shape_of(bed)
    stored = np.memmap(bed, np.uint8, "r", offset=3).reshape(d, -1)
    return np.array_split(stored, 1 + n * d // 2**24)


def simulate(bed, name, scale):
    case, rng = CASES[name], np.random.default_rng(1)

    def with_gaps(strip):
        strip.ravel()[rng.integers(strip.size, size=int(MISSING * strip.size))] = -1
        return strip

    n, d = (4 * max(round(size * scale / 4), 100) for size in (case.n, case.d))
    write_plink(Path(bed), map(with_gaps, dosage_strips(n, d, case.populations, case.linked)))
    return {}


def exact_eigenvalues(bed, q):
    """In float64: fill the gaps from the last fit, and fit again, until that changes nothing."""
    n, strips = shape_of(Path(bed))[0], packed_strips(Path(bed))
    table = np.array([2, np.nan, 1, 0])[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
    # Where the whole Gram matrix is too dear, each round is also a step of subspace iteration.
    basis = np.random.default_rng(0).normal(size=(n, q + 30)) if n > 4000 else None
    scores, shares, values = np.zeros((n, q)), np.zeros(q), np.ones(q)
    for _ in range(30):
        image, total, lost, d = 0, 0, 0, 0
        for strip in strips:
            x = table.take(strip, axis=0).reshape(len(strip), -1)[:, :n]
            variants, samples = np.nonzero(np.isnan(x))
            x[variants, samples] = 0
            seen = 1 - np.bincount(variants, minlength=len(x))[:, None] / n
            mean = x.mean(axis=1, keepdims=True) / np.maximum(seen, 1e-9)
            varies = (mean > 0) & (mean < 2)
            x -= mean
            x *= varies / np.sqrt(np.where(varies, mean * (1 - mean / 2), 1))
            x[variants, samples] = 0
            sums, theirs = x @ scores, scores[samples]
            fills = scipy.sparse.coo_array((np.zeros(len(samples)), (variants, samples)), x.shape)
            for _ in range(10):
                loadings = (sums + fills @ scores) * shares
                fills.data = np.vecdot(loadings[variants], theirs) + fills.sum(axis=1)[variants] / n
            x[variants, samples] = fills.data
            x -= x.mean(axis=1, keepdims=True)
            image += x.T @ (x if basis is None else x @ basis) / n
            total, lost, d = total + np.vdot(x, x) / n, lost + len(samples) / n, d + varies.sum()
        found, axes = np.linalg.eigh(image if basis is None else basis.T @ image)
        found, scores = found[::-1][:q], axes[:, ::-1][:, :q]
        if basis is not None:
            scores, basis = np.linalg.qr(image @ scores)[0], np.linalg.qr(image)[0]
        noise = abs(total - found.sum()) / (d - q - lost)
        previous, values = values, found + noise * lost / d
        shares = np.clip(1 - noise / values, 0, 1)
        if eigenvalue_error(values, previous) < 1e-5:
            return {"eigenvalues": values}
    raise RuntimeError("the reference did not converge")


def prepared(name, args):
    """Return the case's .bed file and its right answer, making them first if need be."""
    bed = args.real if name == "real" else args.data / f"plink-{name}.bed"
    answer = args.data / f"{bed.stem}.eigenvalues.json"
    if not (answer.exists() and bed.exists()):
        log(f"Making {answer}")
        made = {} if name == "real" else fresh(simulate, bed, name, args.scale)
        made = made or fresh(exact_eigenvalues, bed, CASES[name].q)
        if "failure" in made:
            raise SystemExit(f"Could not make {answer}: {made['failure']}")
        answer.write_text(json.dumps(made))
    return bed, json.loads(answer.read_text())["eigenvalues"]


def saved_eigenvalues(path):
    from ppca_dask import load

    return {"eigenvalues": np.asarray(load(path).explained_variance_)}


def ours(bed, q, out, args, *flags):
    command = [sys.executable, "-m", "ppca_dask", "fit", bed, "--n-components", q, *flags]
    run = harness.whole_process([*command, "--scale", "binomial", "--output", out])
    return run | fresh(saved_eigenvalues, out)


def pcaone(bed, q, out, args):
    n, d = shape_of(bed)
    # It refuses -m where the data would fit in that many gigabytes, and then works in memory.
    blocks = ["-m", 2] if 8 * n * d > 2 * 2**30 else []
    command = [args.pcaone, "-b", bed.with_suffix(""), "-k", q, "-n", CORES, *blocks, "-S"]
    run = harness.whole_process([*command, "-o", out])
    return run | {"eigenvalues": np.loadtxt(f"{out}.eigvals") * d / n}


def plink2(bed, q, out, args):
    n, d = shape_of(bed)
    command = ["plink2", "--bfile", bed.with_suffix(""), "--pca", q, *["approx"] * (n > 5000)]
    run = harness.whole_process([*command, "--threads", CORES, "--out", out])
    return run | {"eigenvalues": np.loadtxt(f"{out}.eigenval") * d / n}


def measured(contender, bed, q, args, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        run = contender(bed, q, Path(scratch) / "out.zarr", args, *flags)
    log(f"{bed.stem}: {contender.__name__}: {run['seconds']:.2f}")
    return run


def summary(title, bed, runs, expected):
    error = max(eigenvalue_error(run["eigenvalues"], expected) for run in runs)
    return {
        "Data": "{}, {:,} × {:,}".format(bed.stem, *shape_of(bed)),
        "Contender": title,
        "Seconds": statistics.median(run["seconds"] for run in runs),
        "Peak MB": max(run["peak_mb"] for run in runs),
        "Error": f"{error:.1e}" + " WRONG" * (title.startswith("ppca-dask") and error > TOLERANCE),
    }


def race(name, args):
    (bed, expected), case = prepared(name, args), CASES[name]
    runs = {"ppca-dask": (ours, [])} | ({"PCAone": (pcaone, [])} if args.pcaone else {})
    measured(ours, bed, case.q, args)  # Brings the file into memory.
    # Taking turns spreads any drift in the machine's speed over both.
    for _ in range(args.repeats):
        for contender, own in runs.values():
            own.append(measured(contender, bed, case.q, args))
    if args.plink and shutil.which("plink2"):
        runs["PLINK 2"] = plink2, [measured(plink2, bed, case.q, args)]
    us, *peers = rows = [summary(title, bed, own, expected) for title, (_, own) in runs.items()]
    if case.megabytes:
        us["Goal"] = f"{case.megabytes:g} MB {verdict(us['Peak MB'] < case.megabytes)}"
    for peer in peers:
        peer["Time / ours"] = ratio = peer["Seconds"] / us["Seconds"]
        if case.goal and peer["Contender"] == "PCAone":
            peer["Goal"] = f"{case.goal:g}× {verdict(ratio >= case.goal)}"
    return rows


def stack(bed, source, copies):
    """Copies of every person leave the covariance, and so the right answer, as it is."""
    bed, source = Path(bed), Path(source)
    with bed.open("wb") as file:
        file.write(b"\x6c\x1b\x01")
        for strip in packed_strips(source):
            file.write(np.tile(strip, copies))
    shutil.copy(source.with_suffix(".bim"), bed.with_suffix(".bim"))
    people = range(copies * shape_of(source)[0])
    bed.with_suffix(".fam").write_text("".join(f"S{i} S{i} 0 0 0 -9\n" for i in people))
    return {}


def biobank(args):
    source, expected = prepared("large", args)
    rows = []
    for copies in (1, 3, 10):
        with tempfile.TemporaryDirectory(dir=args.data) as scratch:
            fresh(stack, bed := Path(scratch) / "biobank.bed", source, copies)
            run = measured(ours, bed, CASES["large"].q, args, "--memory-limit", "1GB")
            row = summary("ppca-dask under 1GB", bed, [run], expected)
            rows.append(row | {"Seconds / GB": run["seconds"] / bed.stat().st_size * 1e9})
    return rows


def main():
    parser = harness.options(__doc__, [*CASES, "biobank"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pcaone", help="the path of PCAone, built with `make OPENBLAS=1`")
    parser.add_argument("--plink", action="store_true", help="also run plink2, once")
    parser.add_argument("--real", type=lambda path: Path(path).resolve(), help="a .bed of your own")
    args = harness.start(parser)
    if "real" in args.names and not args.real:
        parser.error('"real" needs --real')
    names = args.names or [name for name in [*CASES, "biobank"] if name != "real" or args.real]
    rows = [row for x in names for row in (biobank(args) if x == "biobank" else race(x, args))]
    harness.print_table(rows)
    harness.save_results(args.data / "genotypes.json", rows)
    return int(any("WRONG" in row["Error"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
