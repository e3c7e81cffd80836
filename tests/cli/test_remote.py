"""The command line on clusters and object stores, all of them on loopback."""

import json
from argparse import Namespace
from pathlib import Path

import pandas as pd
import psutil
from numpy.testing import assert_allclose

from ppca_dask import load
from ppca_dask.cli.cluster import cluster
from tests.s3_fixture import KEY, SECRET, s3, s3_server  # noqa: F401


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    connections = [c for process in processes for c in process.net_connections("tcp")]
    return {c.laddr for c in connections if c.status == psutil.CONN_LISTEN}


def test_our_cluster_stays_on_loopback_and_serves_a_fit(run, model, store):
    before = listening()
    with cluster(Namespace(scheduler=None, workers=1)) as client:
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        flags = (
            f"--variable sst -k 3 -o m.zarr --scores s.csv --scheduler {client.scheduler.address}"
        )
        run("fit", store, flags)
        (worker_tasks,) = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert worker_tasks > 0
    assert_allclose(load("m.zarr").explained_variance_, load(model).explained_variance_)
    assert pd.read_csv("s.csv").shape == (24, 4)


def test_s3_in_and_out(run, model, store, fields, s3):  # noqa: F811
    s3.fs.put(str(store), f"{s3.url}/fields.zarr", recursive=True)
    Path("options.json").write_text(json.dumps(s3.options))
    data, saved, options = (
        f"{s3.url}/fields.zarr",
        f"{s3.url}/m.zarr",
        "--storage-options @options.json",
    )

    run("fit", data, "--variable sst -k 3 -o", saved, options)
    run("transform", saved, data, "-o s.csv", options)
    run("impute", model, data, f"-o {s3.url}/filled.zarr", options)

    assert_allclose(pd.read_csv("s.csv", index_col=0), load(model).transform(fields["sst"]))
    assert s3.fs.exists(f"{s3.url}/filled.zarr/sst_std/zarr.json")
    (line,) = run("info", f"{s3.url}/absent.zarr", options, status=1).err.splitlines()
    assert "absent.zarr" in line
    written = line.encode() + b"".join(s3.fs.cat(saved, recursive=True, on_error="omit").values())
    assert KEY.encode() not in written
    assert SECRET.encode() not in written
