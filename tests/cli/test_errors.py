import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ppca_dask import load


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fit absent.zarr -o m.zarr", "absent.zarr"),
        ("fit STORE -o m.zarr", "cloudy"),
        ("fit STORE -o m.zarr --variable tos", "tos"),
        ("fit STORE -o m.zarr --variable sst -k 500", "500"),
        ("fit STORE -o m.zarr --variable sst --weights mass", "mass"),
        ("fit STORE -o m.zarr --variable sst --sample-dims day", "day"),
        ("fit STORE -o m.zarr --variable sst --memory-limit plenty", "plenty"),
        ("fit STORE -o m.zarr --variable sst --slice day=1:", "day"),
        ("fit STORE -o m.zarr --variable cloudy --solver covariance", "em"),
        ("transform MODEL STORE -o s.csv --slice lon=1:", "lon"),
        ("transform MODEL STORE -o s.csv --flip 4", "from 1 to 3"),
        ("transform STORE MODEL -o s.csv", "not a model"),
        ("impute MODEL STORE -o MODEL --overwrite", "is the input"),
        ("fit STORE -o m.zarr --variable lat", "labels of a dimension"),
        ("impute MODEL STORE -o filled.h5", "not a .h5 file"),
        ("info absent.zarr", "absent.zarr"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(run, model, store, words, cause):
    places = {"STORE": store, "MODEL": model}
    (line,) = run(*(places.get(word, word) for word in words.split()), status=1).err.splitlines()
    assert line.startswith("ppca-dask: error: ")
    assert cause in line
    assert "--traceback" not in line
    assert not os.listdir()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-o MODEL", "already exists"),
        ("-o STORE --overwrite", "is the input"),
        ("-o . --overwrite", "the working directory"),
        ("-o m.zarr --scores z.eigenvec --checkpoint z.eigenval", "its own path"),
        ("-o m.zarr --scores s.xlsx", ".eigenvec"),
        ("-o m.zarr --scores old.eigenvec", "old.eigenval already exists"),
        ("-o m.zarr --scores ./m.zarr", "its own path"),
        ("-o m.zarr --figure m.zarr/m.png", "its own path"),
        ("-o m.zarr --unit-variance", "not saved with the model"),
        ("-o m.zarr -k 2 --flip 3", "from 1 to 2"),
        ("-o m.zarr --figure m.docx", ".png"),
        ("-o m.zarr --figure old.eigenval/m.png", "is a file"),
    ],
)
def test_outputs_are_checked_before_the_work(run, model, store, monkeypatch, flags, cause):
    monkeypatch.setattr(
        "ppca_dask.estimators.plain.PPCA.fit", lambda *_: pytest.fail("the fit began")
    )
    Path("old.eigenval").write_text("old")
    words = ({"STORE": store, "MODEL": model}.get(word, word) for word in flags.split())
    assert cause in run("fit", store, "--variable sst", *words, status=1).err
    assert os.listdir() == ["old.eigenval"]


@pytest.mark.parametrize("flag", ["--select", "--exclude"])
def test_a_file_of_labels_without_its_at_sign(run, flag):
    Path("x.csv").write_text("id,a,b\nA,1,2\nB,3,5\nC,4,4\n")
    Path("ids.txt").write_text("A")
    assert "write @ids.txt" in run("plan x.csv", flag, "id=ids.txt", status=1).err


def test_a_list_of_labels_is_an_input(run, model, store):
    Path("keep.csv").write_text("2000-01")
    words = "--select time=@keep.csv -o keep.csv --overwrite"
    assert "is the input" in run("transform", model, store, words, status=1).err
    assert Path("keep.csv").read_text() == "2000-01"


def test_a_truncated_zip_is_named(run):
    Path("cut.zip").write_bytes(b"PK")
    assert "cut.zip is not a whole zip file" in run("plan cut.zip", status=1).err


def test_a_name_that_the_terminal_cannot_show_stops_nothing(run, store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
        run("fit", store, "--variable sst -k 1 -o 海.zarr --scores s.csv")
    assert Path("s.csv").exists()


def test_overwrite_replaces_every_output(run, store):
    words = "--variable sst -o m.zarr --scores s.csv --overwrite"
    run("fit", store, words, "-k 1")
    run("fit", store, words, "-k 2")
    assert load("m.zarr").n_components_ == 2
    assert Path("s.csv").read_text().startswith("time,PC1,PC2\n")


def test_a_figure_needs_the_plot_extra(run, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "ppca-dask[plot]" in run("info", model, "--figure m.png", status=1).err


@pytest.mark.filterwarnings("default::sklearn.exceptions.ConvergenceWarning")
def test_a_warning_is_one_line(run, store):
    result = run("fit", store, "--variable cloudy -k 3 --max-iter 1 --tol 1e-12 -o m.zarr --quiet")
    (line,) = result.err.splitlines()
    assert line.startswith("ppca-dask: warning: ")
    assert not load("m.zarr").report_.converged


@pytest.mark.parametrize("flag", ["", "--traceback"])
def test_an_unforeseen_error_shows_no_credential(run, store, monkeypatch, flag):
    def fail(*_):
        raise RuntimeError("the key\nhunter2 was refused")

    monkeypatch.setattr("ppca_dask.estimators.plain.PPCA.plan", fail)
    options = '--storage-options {"secret":"hunter2"}'
    err = run("plan", store, "--variable sst", options, flag, status=1).err
    assert "error: RuntimeError: the key *** was refused" in err
    assert "hunter2" not in err
    assert ("Traceback" in err) == bool(flag)


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_an_interrupt_exits_cleanly_with_its_workers(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "ppca_dask", "demo", "--samples", "500000", "--workers", "1"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(tmp_path.glob("*/*/temperature/c/3")):
            time.sleep(0.02)
        # As a terminal does, to every process of the command.
        os.killpg(process.pid, signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (130, "ppca-dask: interrupted\n")
    assert not list(tmp_path.glob("ppca-dask-*"))
