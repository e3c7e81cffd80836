"""A command loads only what it needs."""

import os
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pytest
from scipy import sparse

UNUSED = {"sklearn", "distributed", "matplotlib", "anndata", "tqdm", "scipy.fft", "scipy.stats"}
SCRIPT = """
import sys
from ppca_dask.cli import main

first, *others = sys.argv[1:]
sys.argv[1:] = first.split()
assert main() == 0
assert all(main(command.split()) == 0 for command in others)
print(*sys.modules)
"""


def imported(*commands):
    """The modules of a process that has run these commands, the first as a shell would."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    words = [sys.executable, "-c", SCRIPT, *commands]
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.fixture
def files(fields, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    fields.sst.to_zarr("x.zarr")
    fields.sst.to_netcdf("x.nc")
    fields.cloudy[:, 0].drop_vars("lon").to_pandas().add_prefix("site").to_csv("x.csv")
    anndata.AnnData(sparse.csr_matrix(random.poisson(1, (20, 8)))).write_h5ad("x.h5ad")
    calls = random.choice([0, 2, 3], (30, 3, 4)) @ [1, 4, 16, 64]
    Path("x.bed").write_bytes(b"\x6c\x1b\x01" + calls.astype("u1").tobytes())
    Path("x.bim").write_text("".join(f"1 rs{j} 0 {j + 1} C A\n" for j in range(30)))
    Path("x.fam").write_text("".join(f"0 person{i} 0 0 0 -9\n" for i in range(12)))


@pytest.mark.parametrize(
    ("kinds", "output", "unused"),
    [(["nc", "bed", "h5ad", "csv"], "nc", {"zarr"}), (["zarr"], "zarr", {"netCDF4", "h5py"})],
)
def test_no_command_loads_what_it_does_not_use(files, kinds, output, unused):
    commands = [
        command
        for kind in kinds
        for command in (
            f"fit x.{kind} -k 2 -o {kind}.{output}",
            f"plan x.{kind} -k 2",
            f"info {kind}.{output}",
            f"transform {kind}.{output} x.{kind} -o {kind}.csv",
            f"impute {kind}.{output} x.{kind} -o filled_{kind}.{output}",
        )
    ]
    found = imported(*commands, "fill x.csv -o filled.csv")
    assert "xarray" in found
    assert not found & (UNUSED | unused)
