import os
import runpy
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import get_client

from ppca_dask import PPCA, load

pytest.importorskip("dask_jobqueue")

HERE = Path(__file__).parent
SCRIPT = HERE.parents[1] / "deploy" / "slurm.py"


def greeting_without_a_key(port):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection(("127.0.0.1", port), timeout=10)) as stream:
        return stream.recv(1)


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is not called lo")
def test_cluster_wants_a_key_and_removes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(str(SCRIPT))
    args = script["parse"](["--interface", "lo", "--partition", "short", "--", "demo"])
    with script["slurm_cluster"](args) as cluster:
        job = cluster.job_script()
        assert "#SBATCH -p short" in job
        assert "--tls-key" in job
        assert cluster.scheduler_address.startswith("tls://127.0.0.1:")
        with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
            greeting_without_a_key(cluster.scheduler.port)
        [keys] = tmp_path.glob(".dask-keys-*")
        assert keys.stat().st_mode & 0o077 == 0
    assert not keys.exists()


@pytest.mark.parametrize(
    ("walltime", "seconds"),
    [("30", 1800), ("1:40", 100), ("01:00:00", 3600), ("1-6", 108000), ("1-0:10", 87000)],
)
def test_workers_retire_before_their_wall_time(walltime, seconds):
    flags = runpy.run_path(str(SCRIPT))["lifetime"](walltime)
    life, stagger = (dask.utils.parse_timedelta(value) for value in flags[1::2])
    assert (life - stagger, life + stagger) == pytest.approx((0.45 * seconds, 0.95 * seconds))


@pytest.mark.parametrize("walltime", ["0", "UNLIMITED"])
def test_workers_with_no_wall_time_stay(walltime):
    assert runpy.run_path(str(SCRIPT))["lifetime"](walltime) == []


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands: a job is a process group, and the file lists their ids."""
    for name, text in {
        "sbatch": 'cp "$1" job-$$; setsid bash job-$$ >>log 2>&1 & echo $! | tee -a jobs',
        "scancel": 'kill -KILL -- "-$1"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    # Any cluster that this process has started has left Dask's own value here.
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "100ms"}):
        yield tmp_path / "jobs"


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is not called lo")
def test_a_fit_outlives_all_of_its_jobs(submitted, monkeypatch):
    def end_the_first_job(block):
        if os.getpgid(0) == int(submitted.read_text().split()[0]):
            os.killpg(0, signal.SIGKILL)
        return block

    def command(_):
        lazy = da.from_array(x, (100, 6)).map_blocks(end_the_first_job, meta=x[:0, :0])
        model.fit(lazy)
        return get_client().run(lambda: psutil.Process().environ())

    x, model = np.random.default_rng(0).normal(size=(400, 6)) * np.arange(1, 7), PPCA(2)
    monkeypatch.setattr("ppca_dask.cli.main", command)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    jobs = ["--interface", "lo", "--jobs", "1", "--cores", "1", "--memory", "1GB"]
    [started] = runpy.run_path(str(SCRIPT))["main"]([*jobs, "--", "fit"]).values()
    expected = np.linalg.eigvalsh(np.cov(x.T, bias=True))[::-1][:2]
    np.testing.assert_allclose(model.explained_variance_, expected)
    assert len(submitted.read_text().split()) == 2
    assert started["MALLOC_MMAP_THRESHOLD_"] == str(2**25)
    assert started["MALLOC_TRIM_THRESHOLD_"] == str(2**26)


@pytest.mark.skipif(
    not os.environ.get("TEST_SLURM"), reason="starts Slurm, as root: set TEST_SLURM=1"
)
def test_fit_on_a_real_slurm(tmp_path):
    x = np.random.default_rng(0).normal(size=(40_000, 50)) * np.arange(1, 51)
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(2000, 50))
    jobs = "--interface lo --jobs 2 --cores 1 --memory 1GB --wait 60"
    fit = "fit x.zarr -k 3 --output model.zarr"
    subprocess.run(
        ["sh", HERE / "with_slurm.sh", sys.executable, SCRIPT, *f"{jobs} -- {fit}".split()],
        cwd=tmp_path,
        check=True,
        timeout=180,
    )
    expected = np.linalg.eigvalsh(np.cov(x.T, bias=True))[::-1][:3]
    np.testing.assert_allclose(load(tmp_path / "model.zarr").explained_variance_, expected)
    assert (tmp_path / "finished-jobs.txt").read_text().count("Name=ppca-dask") == 2
