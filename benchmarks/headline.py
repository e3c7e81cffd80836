"""The README's table, in one run: each job beside its fastest peer, with time and memory."""

import json
import subprocess
import sys
from pathlib import Path

from . import harness

FITS = ["tall", "middling", "square", "climate", "gappy"]


def rows_of(module, results, args, *words):
    """Run a benchmark, which prints its own table, and return the rows that it saved."""
    (file := args.data / f"{results}.json").unlink(missing_ok=True)
    command = [sys.executable, "-m", module, *words, "--data", args.data]
    subprocess.run(list(map(str, command)), cwd=harness.ROOT)
    return json.loads(file.read_text())


def pairs(args):
    """Yield each job, our row, the peer's name and its row."""
    peers = "--peer-python", args.peer_python
    fits = rows_of("benchmarks", "fits", args, *FITS, *peers)
    for ours, theirs in zip(fits[::2], fits[1::2], strict=True):
        yield ours["Workload"], ours, theirs["Contender"], theirs
    plink = rows_of("benchmarks.genotypes", "genotypes", args, "large", "--pcaone", args.pcaone)
    yield plink[0]["Data"], plink[0], "PCAone", plink[1]
    fastest = "--solvers", "covariance_eigh", "--runs", 3
    theirs, ours, _ = rows_of("benchmarks.cells", "cells", args, "csr", *peers, *fastest)
    yield "cells", ours, theirs["Who"], theirs
    paths = "--fields", args.fields, "--dineof", args.dineof
    theirs, ours = rows_of("benchmarks.filling", "filling", args, "dineof", *paths)["dineof"]
    yield "a field under clouds", ours, "DINEOF", theirs


def main():
    parser = harness.options(__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="where the peers live")
    for name in ("--pcaone", "--dineof", "--fields"):
        parser.add_argument(name, required=True, type=lambda path: Path(path).resolve())
    args = harness.start(parser)
    rows = [
        {
            "Job": job,
            "Seconds": ours["Seconds"],
            "Peak MB": ours["Peak MB"],
            "Peer": peer,
            "Peer, s": theirs["Seconds"],
            "Peer, MB": theirs["Peak MB"],
            "Times faster": theirs["Seconds"] / ours["Seconds"],
        }
        for job, ours, peer, theirs in pairs(args)
    ]
    harness.print_table(rows)


if __name__ == "__main__":
    main()
