"""What every benchmark shares: its options, fresh processes, the clock and the tables."""

import argparse
import compileall
import contextlib
import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORES = 2
COMPONENTS = 10
ROOT = Path(__file__).parent.parent

_imported_on_the_clock = []


def options(description, names=None):
    """Return a parser of the common options; `names` are the cases that can be chosen."""
    parser = argparse.ArgumentParser(description=description)

    def known(name):
        if names and name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    parser.add_argument("names", nargs="*", type=known, help=", ".join(names or ["words to match"]))
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(tempfile.gettempdir()) / "ppca-dask-benchmarks",
        help="folder for the generated data and the results (default: %(default)s)",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the data, to try it out")
    return parser


def start(parser):
    """Parse the command line, make the data folder, and pin all that follows to CORES cores.

    New processes run as on a user's machine: compiled, and with the kernels that BLAS chooses.
    """
    args = parser.parse_args()
    args.data = args.data.resolve()
    if args.scale != 1:
        args.data /= f"scale-{args.scale:g}"
    args.data.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    compileall.compile_dir(ROOT / "ppca_dask", quiet=2)
    return args


def log(message):
    print(message, file=sys.stderr, flush=True)


def peak_megabytes():
    """Return this process's peak resident memory. `getrusage` would include its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextlib.contextmanager
def clock():
    """Time a block. The dict that it yields gains ``seconds`` and ``peak_mb`` at the end."""
    result, loaded, began = {}, set(sys.modules), time.perf_counter()
    yield result
    result.update(seconds=time.perf_counter() - began, peak_mb=peak_megabytes())
    _imported_on_the_clock.extend(name for name in list(sys.modules) if name not in loaded)


def best_time(function, runs=7, budget=2.0):
    """Return the best time and the last result of at least two runs, and more within `budget`."""
    times = []
    while len(times) < 2 or (len(times) < runs and sum(times) < budget):
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return min(times), result


def fresh(function, *args, cap=None, python=sys.executable, imports=None):
    """Call `function` in a new process, and return the dict that it returns.

    A crash gives ``{"failure": why}``, and so does running for more than `cap` seconds.

    Libraries import lazily, so no list written in advance keeps imports off the clock. Given a
    folder as `imports`, the modules that loaded on the clock are noted there, to be loaded
    beforehand from then on, and that run is repeated.
    """
    file = Path(function.__code__.co_filename)
    name = f"{file.stem}.{function.__name__}"
    notes = imports / f"imports-{name}.json" if imports else None
    preload = json.loads(notes.read_text()) if notes and notes.exists() else []
    with tempfile.TemporaryDirectory() as scratch:
        call = Path(scratch) / "call.json"
        call.write_text(json.dumps([name, args, preload], default=str))
        command = [python, "-m", "benchmarks.harness", call]
        with subprocess.Popen(
            command, cwd=ROOT, stderr=subprocess.PIPE, text=True, process_group=0
        ) as child:
            try:
                errors = child.communicate(timeout=cap)[1]
            except subprocess.TimeoutExpired:
                return {"failure": f"stopped after {cap:g} s"}
            finally:
                # The group holds whatever the child started: workers, or PLINK.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        if child.returncode:
            log(errors)
            last_line = errors.strip().rpartition("\n")[2][:100]
            return {"failure": last_line or f"exit status {child.returncode}"}
        result, late = json.loads(call.read_text())
    if notes and (new := [module for module in late if module not in preload]):
        notes.write_text(json.dumps(preload + new))
        return fresh(function, *args, cap=cap, python=python, imports=imports)
    return result


def whole_process(command, folder=ROOT):
    """Return a command's ``seconds``, ``processor_seconds`` and ``peak_mb``."""
    # From a small process, since a child's peak starts at its parent's.
    run = fresh(_run_command, command, folder)
    if "failure" in run:
        raise SystemExit(f"{command[0]} failed: {run['failure']}")
    return run


def _run_command(command, folder):
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=subprocess.DEVNULL)
    seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "seconds": seconds,
        "processor_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss * 1024 / 1e6,
    }


def _serve(call):
    name, args, preload = json.loads(call.read_text())
    module, function = name.split(".")
    for needed in preload:
        # A noted module may since have been removed, or exist only as an alias.
        with contextlib.suppress(ImportError):
            importlib.import_module(needed)
    result = getattr(importlib.import_module(f"benchmarks.{module}"), function)(*args)
    call.write_text(json.dumps([result, _imported_on_the_clock], default=lambda x: x.tolist()))


def local_client(workers, **settings):
    """Return a client of single-threaded worker processes that listen on loopback only."""
    import dask
    from distributed import Client

    from ppca_dask.cli.cluster import WORKER_ALLOCATOR

    dask.config.set(WORKER_ALLOCATOR)
    return Client(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        **settings,
    )


def verdict(met):
    return "met" if met else "MISSED"


def print_table(rows):
    """Print dicts as a Markdown table, with a column for each key."""

    def cell(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, *([cell(row.get(key)) for key in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |")
    print(flush=True)


def report(rows, path):
    """Print and save the rows. Return the exit status: 1 unless every one met its goal."""
    print_table(rows)
    save_results(path, rows)
    return int(any(row["Goal"] != verdict(True) for row in rows))


def save_results(path, results):
    path.write_text(json.dumps(results, indent=1))
    log(f"Wrote {path}")


if __name__ == "__main__":
    # The benchmarks record into the importable copy of this module, not into `__main__`.
    importlib.import_module("benchmarks.harness")._serve(Path(sys.argv[1]))
