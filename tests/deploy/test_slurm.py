import os
import runpy
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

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


@pytest.mark.skipif(
    not os.environ.get("TEST_SLURM"), reason="starts Slurm, as root: set TEST_SLURM=1"
)
def test_fit_on_a_real_slurm(tmp_path):
    from ppca_dask import load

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
