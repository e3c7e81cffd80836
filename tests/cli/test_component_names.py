"""A name such as PC1 stands for one thing, in every output."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose

from ppca_dask import load, plots

MAPS = {"PC": "EOF", "RC": "REOF", "F": "F"}


@pytest.fixture
def figures(monkeypatch):
    """Those that a command draws, which it would close."""
    pyplot.switch_backend("agg")
    drawn = []
    with monkeypatch.context() as patch:
        patch.setattr(pyplot, "close", drawn.append)
        yield drawn
    pyplot.close("all")


def panels(figure):
    return {ax.get_title(): ax for ax in figure.axes}


@pytest.mark.parametrize(("flag", "name"), [("", "RC"), ("--classical", "PC")])
def test_the_figure_and_the_table_agree(run, store, figures, flag, name):
    outputs = "-o m.zarr --scores s.csv --figure f.png"
    done = run("fit", store, f"--variable sst -k 3 --rotation varimax {outputs} {flag}")
    model, table, drawn = load("m.zarr"), pd.read_csv("s.csv"), panels(figures[0])
    assert list(table.columns) == ["time", f"{name}1", f"{name}2", f"{name}3"]
    assert_allclose(drawn[f"{name}1 scores"].lines[0].get_ydata(), table[f"{name}1"])
    pattern, share = {
        "RC": (model.loadings_[0], model.rotated_variance_ratio_[0]),
        "PC": (model.components_[0], model.explained_variance_ratio_[0]),
    }[name]
    assert_allclose(drawn[f"{MAPS[name]}1 ({share:.1%})"].collections[0].get_array(), pattern)
    [words] = [line.split() for line in done.out.splitlines() if f"{name}1" in line]
    assert f"{share:.2%}" in words[words.index(f"{name}1") :][:3]


@pytest.mark.parametrize(("flags", "name"), [("--rotation varimax", "RC"), ("--model fa", "F")])
def test_only_principal_axes_are_called_pc(run, store, fields, figures, flags, name):
    run("fit", store, f"--variable sst -k 2 {flags} -o m.zarr --scores s.zarr")
    run("transform m.zarr", store, "-o s.tsv")
    run("transform m.zarr", store, "-o classical.csv --classical")
    model = load("m.zarr")
    assert list(pd.read_csv("s.tsv", sep="\t").columns[1:]) == [f"{name}1", f"{name}2"]
    centred = (fields["sst"] - fields["sst"].mean("time")).values.reshape(24, -1)
    expected = centred @ np.ravel(model.components_[0])
    assert_allclose(pd.read_csv("classical.csv")["PC1"], expected, atol=1e-8)

    scores = xr.open_zarr("s.zarr")["scores"]
    assert plots.score_scatter(scores, components=(1, 0)).get_xlabel().split()[0] == f"{name}2"
    assert plots.score_series(scores).axes[0].get_ylabel().split()[0] == f"{name}1"
    for maps in (model.loadings_, model.regression_maps(), model.correlation_maps()):
        assert plots.component_maps(maps).axes[1].get_title().split()[0] == f"{MAPS[name]}2"
    assert plots.component_maps(model).axes[0].get_title().startswith("EOF1 (")
