import inspect
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import xarray as xr

import ppca_dask
from ppca_dask.cli.parser import parse


@pytest.mark.parametrize("words", [["--help"], ["fit", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "ppca_dask", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "ppca-dask" in done.stdout
    assert "argparse" in imported
    assert not imported & {"numpy", "dask", "xarray", "zarr", "sklearn", "matplotlib", "tqdm"}


def test_version(run):
    assert run("--version").out == f"ppca-dask {version('ppca-dask')}\n"


@pytest.mark.parametrize("name", ["PPCA", "FactorAnalysis"])
def test_every_parameter_is_a_flag_with_the_same_default(name):
    parameters = inspect.signature(getattr(ppca_dask, name)).parameters
    defaults = {
        key: p.default for key, p in parameters.items() if key not in ("progress", "preprocess")
    }
    flags = vars(parse(["fit", "data.zarr", "-o", "model.zarr"]))
    assert {key: flags[key] for key in defaults} == defaults


@pytest.mark.parametrize(("text", "value"), [("3", 3), ("0.9", 0.9), ("mle", "mle"), ("cv", "cv")])
def test_n_components(text, value):
    found = parse(["plan", "data.zarr", "-k", text]).n_components
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "COMMAND"),
        ("fit data.zarr", "--output"),
        ("plan data.zarr -k ten", "a count, a fraction, 'cv' or 'mle', got 'ten'"),
        ("plan data.zarr --workers 0", "at least 1"),
        ("plan data.zarr --workers 2 --scheduler there", "not allowed with"),
        ("plan data.zarr --select time", "NAME=START:STOP"),
        ("plan data.zarr --select samples=@absent.txt", "cannot read 'absent.txt'"),
        ("plan data.zarr --slice time=1.5:", "whole numbers"),
        ("plan data.zarr --slice time=::0", "other than 0"),
        ("plan data.zarr --storage-options [1]", "JSON object"),
        ('plan data.zarr --storage-options {"secret":"hunter2"', "not valid JSON"),
        ('plan data.zarr --storage_options {"secret": "hunter2"}', "--storage_options"),
        ('--storage-options {"secret":"hunter2"} plan data.zarr', "invalid choice"),
        ("info model.zarr s3://me:hunter2@bucket/extra", "unrecognized"),
    ],
)
def test_a_usage_error_is_one_line_without_secrets(run, words, cause):
    (line,) = run(words, status=2).err.splitlines()
    assert cause in line
    assert "hunter2" not in line


def test_an_unknown_solver_is_refused_with_the_known_ones(run, tmp_path):
    xr.DataArray(np.eye(4), dims=("time", "site"), name="x").to_zarr(tmp_path / "eye.zarr")
    assert "krylov" in run(f"plan {tmp_path / 'eye.zarr'} --solver svd", status=1).err
