"""Run the manual's code."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

from ppca_dask.cli import main
from tests.guide_files import write_all

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
GUIDES = ["climate", "missing-data", "filling", "genomics", "projection", "single-cell"]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page, language, program):
    lines = "".join(blocks(page, language)).replace("\\\n", "").splitlines()
    words = (shlex.split(line.removeprefix("$ ")) for line in lines)
    return [arguments for name, *arguments in words if name == program]


def run_python(page, language):
    pyplot.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for block in blocks(page, language):
        exec(compile(block, str(page), "exec"), namespace)
    pyplot.close("all")


PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page, "python")


@pytest.fixture(scope="module")
def own_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    write_all(folder)
    return folder


@pytest.mark.parametrize(
    "page", [README, *(ROOT / f"docs/{name}.md" for name in GUIDES)], ids=lambda page: page.name
)
def test_a_guide_gives_one_result_from_the_shell_and_from_python(
    page, own_files, tmp_path, monkeypatch
):
    shell, python = tmp_path / "shell", tmp_path / "python"
    monkeypatch.chdir(shutil.copytree(own_files, shell))
    for arguments in commands(page, "sh", "plink2"):
        if not shutil.which("plink2"):
            pytest.skip("needs plink2")
        subprocess.run(["plink2", *arguments, "--threads", "1", "--memory", "640"], check=True)
    if page.stem == "projection":
        assert main(["fit", "panel.bed", "-k", "3", "--scale", "binomial", "-o", "panel.zarr"]) == 0
    given = {path.name for path in shutil.copytree(shell, python).iterdir()}

    for arguments in commands(page, "console", "ppca-dask"):
        assert main(arguments) == 0
    monkeypatch.chdir(python)
    run_python(page, "py")

    made = {path.name for path in python.iterdir()} - given
    assert made <= {path.name for path in shell.iterdir()}
    results = [name for name in made if name.endswith((".csv", ".tsv", ".eigenvec", "filled.nc"))]
    assert results
    for name in results:
        if name.endswith(".nc"):
            xr.testing.assert_allclose(*(xr.load_dataset(side / name) for side in (shell, python)))
        else:
            tables = (
                pd.read_csv(side / name, sep=None, engine="python") for side in (shell, python)
            )
            pd.testing.assert_frame_equal(*tables, atol=1e-4)


def test_the_site_its_home_and_the_readme_list_every_page_alike():
    site = re.findall(r"- (.+): (\S+\.md)", (ROOT / "mkdocs.yml").read_text())
    assert {name for _, name in site} == {page.name for page in ROOT.glob("docs/*.md")}
    readme, home = (
        re.findall(r"\| \[(.+)\]\((?:docs/)?(\S+)\) \| (.+) \|", page.read_text())
        for page in (README, ROOT / "docs/index.md")
    )
    assert readme == home
    assert [row[:2] for row in home] == site[1:]
