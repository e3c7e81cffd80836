import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run an example as a script in an empty folder, and return its variables."""
    pyplot.switch_backend("agg")
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    yield run
    pyplot.close("all")


def spread_within(table, groups):
    """The share of each column's variance that the groups do not explain."""
    return (table - table.groupby(groups).transform("mean")).var() / table.var()


def test_climate_finds_the_oscillation(run):
    peak = run("climate.py")["model"].components_[0].to_series().idxmax()
    assert_allclose(peak, (0, 230), atol=8)
    assert Path("climate_summary.png").exists()


def test_climate_on_a_given_file(run, data_dir, reference):
    model = run("climate.py", data_dir / "pacific_sst.nc", "sst")["model"]
    expected = reference["closed_form"]["cases"]['pacific_sst.nc, weights="coslat"']
    assert_allclose(model.explained_variance_, expected["explained_variance"][:4], rtol=1e-6)


def test_genotypes_separates_the_populations(run):
    run("genotypes.py")
    vectors = pd.read_table("cohort.eigenvec")[["PC1", "PC2"]]
    assert (spread_within(vectors, np.arange(300) % 3) < 0.05).all()


def test_single_cells_separates_the_cell_types(run):
    run("single_cells.py")
    cells = pd.read_csv("cells.csv")
    assert (spread_within(cells[["PC1", "PC2"]], cells["cell_type"]) < 0.1).all()


def test_choose_components_finds_the_true_number(run):
    assert run("choose_components.py")["best"] == 4


def test_the_picture_shows_what_was_simulated(run):
    found = run("three_jobs.py")
    assert abs(xr.corr(found["index"], found["oscillation"])) > 0.98
    truth = found["truth"]
    assert (found["filled"] - truth).where(found["cloudy"].isnull()).std() < 0.2 * truth.std()
    assert Path("three_jobs.png").exists()
