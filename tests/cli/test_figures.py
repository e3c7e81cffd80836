"""The flags of the summary figure."""

from pathlib import Path

import pytest
from matplotlib.figure import Figure

from tests.sources.filesets import dosages, write_bed


@pytest.fixture
def drawn(monkeypatch):
    """The figures that were saved, which are not rendered."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    return figures


def legend_texts(figure):
    legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
    return {text.get_text() for legend in legends for text in legend.get_texts()}


@pytest.mark.parametrize(
    ("header", "line"),
    [("sample_id\tpopulation\n", "p{0}\t{2}\r\n"), ("", "f{1} p{0} {2}\n")],
    ids=["named", "plink"],
)
def test_new_people_are_drawn_over_a_coloured_reference(run, tmp_path, drawn, header, line):
    calls = dosages(36, 200)
    write_bed(tmp_path / "panel", calls[:30])
    write_bed(tmp_path / "new", calls[30:], [("g", f"q{number}") for number in range(6)])
    lines = (line.format(at, at // 2, ["north", "south", "east"][at % 3]) for at in range(30))
    Path("groups.txt").write_text(header + "".join(lines))
    run("fit panel.bed -k 2 --scale binomial -o m.nc")
    flags = "--covariance --figure f.png --reference panel.bed --color @groups.txt"
    run("transform m.nc new.bed -o s.tsv", flags)
    assert {"north", "south", "east"} <= legend_texts(drawn[0])


def test_maps_take_a_projection(run, model, drawn):
    pytest.importorskip("cartopy")
    run("info", model, "--figure f.png --projection robinson --n-effective 9")
    assert "Robinson" in {type(getattr(ax, "projection", None)).__name__ for ax in drawn[0].axes}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--color site", "give --figure"),
        ("--figure f.png --projection flat", "flat"),
        ("--figure f.png --color site", "site"),
        ("--figure f.png --color lat", "of the samples"),
    ],
)
def test_a_mistake_is_found_before_the_fit(run, store, flags, said):
    assert said in run("fit", store, "--variable sst -o m.nc", flags, status=1).err
    assert not Path("m.nc").exists()
