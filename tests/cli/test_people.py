"""Genotypes at the command line: PLINK's lists of people, and its files of results."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ppca_dask import load, open_data
from ppca_dask.cli.selection import subset
from ppca_dask.cli.values import label_selection
from tests.sources.filesets import dosages, write_bed

PEOPLE = [(f"f{number // 10}", f"p{number % 10}") for number in range(30)]


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """Three families, whose members have the same names."""
    return write_bed(tmp_path_factory.mktemp("people") / "panel", dosages(30, 200, 0), PEOPLE)


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        (b"f0 p3\nf2\tp1\n", [3, 21]),
        ("#FID\tIID\r\nf2\tp1\r\nf0\tp3\r\n".encode("utf-16"), [3, 21]),
        ('"FID","IID","age"\r\n"f2","p1",40\r\n'.encode("utf-8-sig"), [21]),
        (b"f1 p0 0 0 1 -9\n", [10]),
        (b"#IID\np3\n", [3, 13, 23]),
        (b"p3\n", [3, 13, 23]),
        (b"0 p3\n", [3, 13, 23]),
    ],
)
def test_lists_select_and_exclude(panel, tmp_path, content, kept):
    (tmp_path / "ids.txt").write_bytes(content)
    data = open_data(panel).assign_coords(row=("samples", np.arange(30)))
    listed = [label_selection(f"samples=@{tmp_path}/ids.txt")]
    assert subset(data, listed, []).row.values.tolist() == kept
    assert subset(data, [], [], listed).row.values.tolist() == np.delete(range(30), kept).tolist()


def test_someone_absent_stops_a_selection_but_not_an_exclusion(run, panel):
    Path("ids.txt").write_text("f0 p3\nf9 p1\n")
    assert "'f9 p1'" in run("plan", panel, "--select samples=@ids.txt", status=1).err
    assert "warning" in run("fit", panel, "-k 2 -o m.nc --exclude samples=@ids.txt").err
    assert load("m.nc").n_samples_ == 29


@pytest.mark.parametrize("name", ["panel.bed", "panel.fam", "panel.bim"])
@pytest.mark.parametrize("given", ["panel.bed", "panel", "pa*.bed"])
def test_no_file_of_a_set_is_replaced(run, panel, given, name):
    words = "fit", panel.parent / given, "-o m.nc --checkpoint", panel.parent / name
    assert "is the input" in run(*words, status=1).err


def test_new_people_are_matched_corrected_and_given_ellipses(run, tmp_path):
    calls = dosages(90, 600)
    write_bed(tmp_path / "panel", calls[:60])
    write_bed(tmp_path / "new", calls[60:, :500], [("g", f"q{number}") for number in range(30)])
    run("fit panel -k 2 --scale binomial -o m.nc")
    model, new = load("m.nc"), open_data("new.bed")
    assert str(model.match(new)) in run("transform m.nc new.bed -o a.tsv").out
    run("transform m.nc new.bed -o b.tsv --correct no --covariance")
    plain, covariance = model.project(new, return_cov=True, correct=False)
    corrected, table = (pd.read_table(name) for name in ("a.tsv", "b.tsv"))
    assert_allclose(corrected[["PC1", "PC2"]], plain / model.shrinkage_, rtol=1e-5)
    assert_allclose(table[["PC1", "PC2"]], plain, rtol=1e-5)
    assert_allclose(table.filter(like="cov_"), covariance.values[:, [0, 0, 1], [0, 1, 1]], 1e-5)


def test_plink_takes_the_scores_as_covariates(run, panel):
    run("fit", panel, "-k 2 --scale binomial -o m.nc --scores pca.eigenvec")
    table = pd.read_table("pca.eigenvec")
    assert list(table) == ["#FID", "IID", "PC1", "PC2"]
    assert list(zip(table["#FID"], table["IID"], strict=True)) == PEOPLE
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not on the PATH")
    flags = "--covar pca.eigenvec --write-covar cols=fid --out back --memory 640 --threads 1"
    subprocess.run(["plink2", "--bfile", panel.with_suffix(""), *flags.split()], check=True)
    pd.testing.assert_frame_equal(pd.read_table("back.cov"), table)


@pytest.mark.parametrize(
    ("flags", "method", "name"),
    [
        ("", "project", "PC1"),
        ("--rotation varimax", "transform", "RC1"),
        ("--model fa", "transform", "F1"),
    ],
)
def test_scores_are_classical_unless_the_model_has_other_axes(run, panel, flags, method, name):
    run("fit", panel, "-k 2 --scale binomial -o m.nc --scores s.csv", flags)
    expected = getattr(load("m.nc"), method)(open_data(panel))
    assert_allclose(pd.read_csv("s.csv")[name], expected[:, 0], atol=1e-5)
