"""Open and fit each format, and write each output, beside the least work that could do it.

The floor of a read is a bare decode, on two threads where the library allows it, and then the same
fit from memory. That of a write is a bare encode. `Growth` is the time over that of a tenth of the
data. The web server is on loopback, and answers each request after 50 ms.
"""

import asyncio
import contextlib
import multiprocessing
import os
import shutil
import socket
import sys
import warnings
from functools import cache, partial

import numpy as np

from . import harness
from .format_cases import CASES, on_threads, sst, table
from .harness import COMPONENTS
from .reference import eigenvalue_error

DELAY, MOST_GROWTH, TOLERANCE = 0.05, 15, 1e-3  # Packing rounds the values.
WRITES = ("write-zarr", "write-netcdf", "write-csv", "write-parquet")

best = partial(harness.best_time, runs=3, budget=0.5)


def _serve(listener, folder):
    from aiohttp import web

    async def answer(request):
        await asyncio.sleep(DELAY)
        file = folder / request.path.lstrip("/")
        return web.Response(body=file.read_bytes()) if file.is_file() else web.Response(status=404)

    (app := web.Application()).router.add_get("/{key:.*}", answer)
    web.run_app(app, sock=listener, print=None, access_log=None)


@contextlib.contextmanager
def served(path):
    os.environ["no_proxy"] = "127.0.0.1"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        processes = multiprocessing.get_context("spawn")
        (server := processes.Process(target=_serve, args=(listener, path.parent))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/{path.name}"
        finally:
            server.kill()


def prepared(case, folder, scale):
    """The path of the case's file or folder, which is written if need be."""
    path = folder / f"formats-{scale:g}" / case.file.removesuffix("/*.nc")
    if not (done := path.with_name(f"{path.name}.done")).exists():
        path.parent.mkdir(exist_ok=True)
        shutil.rmtree(path, ignore_errors=True)
        case.write(path, scale)
        done.touch()
    return path


def fit(x, **settings):
    from ppca_dask import PPCA

    return np.asarray(PPCA(COMPONENTS, **settings).fit(x).explained_variance_)


@cache
def fit_held(held, folder, scale):
    from ppca_dask import open_data

    if held is None:
        return best(lambda: fit(open_data(folder / "calls.bed"), scale="binomial"))
    x = held(scale)
    return best(partial(fit, x))


def read(case, folder, scale, floor):
    from ppca_dask import open_data

    path = prepared(case, folder, scale)
    with served(path) if case.served else contextlib.nullcontext() as url:
        source, opening = url or path.parent / case.file, []

        def ours():
            with harness.clock() as opened:
                x = open_data(source)
            opening.append(opened["seconds"])
            return fit(x, **case.settings)

        seconds, found = best(ours)
        if not floor:
            return {"Seconds": seconds}
        decoding = best(partial(case.decode, path, *filter(None, [url])))[0]
    fitting, expected = fit_held(case.held, path.parent, scale)
    return {
        "Seconds": seconds,
        "Opening": min(opening),
        "Codec": decoding,
        "Floor": decoding + fitting,
        "Error": eigenvalue_error(found, expected),
    }


def _writers(name, path, scale):
    """Ours, and the bare encoder."""
    import xarray as xr

    from ppca_dask import write_netcdf, write_table
    from ppca_dask.outputs.stores import write_store

    if name in WRITES[2:]:
        import pyarrow.csv
        import pyarrow.parquet

        frame = table(scale).iloc[:, :30] / 7
        scores = xr.DataArray(frame.values, {"id": frame.index, "component": range(30)})
        encode = pyarrow.csv.write_csv if name == "write-csv" else pyarrow.parquet.write_table
        ours = partial(write_table, scores, path, overwrite=True)
        return ours, lambda bare: encode(pyarrow.table(frame), bare)

    from numcodecs import Zstd

    lazy = sst(scale).chunk(time=100)
    parts = np.array_split(sst(scale).values, lazy.data.npartitions)

    def plain(bare, blocks=parts):
        with bare.open("wb") as file:
            file.writelines(blocks)
            if name == "write-netcdf":
                os.fsync(file.fileno())

    if name == "write-netcdf":
        return partial(write_netcdf, lazy, path, overwrite=True), plain
    ours = partial(write_store, lazy.to_dataset(), path, "imputed", overwrite=True)
    return ours, lambda bare: plain(bare, on_threads(Zstd(1, checksum=True).encode, parts))


def write(name, folder, scale, floor):
    (folder := folder / "formats-written").mkdir(exist_ok=True)
    suffix = name.removeprefix("write-").replace("netcdf", "nc")
    ours, bare = _writers(name, folder / f"out.{suffix}", scale)
    row = {"Seconds": best(ours)[0]}
    if floor:
        row["Codec"] = row["Floor"] = best(partial(bare, folder / "bare"))[0]
    shutil.rmtree(folder)
    return row


def measure(name, args):
    run = partial(read, CASES[name]) if name in CASES else partial(write, name)
    tenth, row = run(args.data, args.scale / 10, False), run(args.data, args.scale, True)
    error, growth = row.pop("Error", 0), row["Seconds"] / tenth["Seconds"]
    linear = growth <= MOST_GROWTH
    return {
        "Case": name,
        **row,
        "Over floor": row["Seconds"] / row["Floor"],
        "Growth": growth,
        "Goal": harness.verdict(error <= TOLERANCE and linear),
    }


def main():
    warnings.filterwarnings("ignore", "Consolidated metadata")
    args = harness.start(harness.options(__doc__, names := [*CASES, *WRITES]))
    if not shutil.which("plink2"):
        names.remove("pgen")
    rows = [measure(name, args) for name in args.names or names]
    return harness.report(rows, args.data / "formats.json")


if __name__ == "__main__":
    sys.exit(main())
