"""Run the manual's code."""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from ppca_dask import load
from ppca_dask.cli import main
from tests.solvers.helpers import field, with_gaps

ROOT = Path(__file__).parents[1]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, str(page), "exec"), namespace)


def test_the_readme_example_and_its_command_give_one_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = with_gaps(field(200, 60), 0.1).reshape(200, 6, 10)
    coords = {"time": range(200), "lat": np.linspace(-50, 50, 6), "lon": range(10)}
    xr.DataArray(values, coords, name="sst").to_zarr("sst.zarr")
    readme, namespace = ROOT / "README.md", {}
    exec(*blocks(readme, "py"), namespace)
    assert not namespace["filled"].isnull().any()
    command = re.search(r"`ppca-dask (fit .*?)`", readme.read_text())[1]
    assert main([*command.split(), "--overwrite"]) == 0
    xr.testing.assert_allclose(load("model.zarr").loadings_, namespace["model"].loadings_)


def test_the_site_and_the_readme_list_every_page():
    for listing in ("mkdocs.yml", "README.md"):
        text = (ROOT / listing).read_text()
        pages = {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}
        assert not [name for name in pages if name not in text]
