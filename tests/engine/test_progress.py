import contextlib
import os
import re

import dask.array as da
import numpy as np
import pytest
from distributed import Client

from ppca_dask import PPCA
from ppca_dask.engine import progress
from tests.cluster.support import local_cluster, low_rank

FRAME = r"pass (\d+): (\w+) +(\d+)%\|.*\| [\d:]+(?:, objective (\S+), residual (\S+))?"


@pytest.fixture(autouse=True)
def every_frame(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_IN_LOG", 0)


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        yield
        return
    with local_cluster(processes=False, memory_limit=None) as cluster, Client(cluster):
        yield


def frames(text):
    return [re.fullmatch(FRAME, line.strip()).groups() for line in text.split("\r")[1:]]


@pytest.mark.usefixtures("scheduler")
def test_each_pass_fills_the_bar_beside_the_objective_and_residual(capsys):
    x = da.from_array(low_rank(3000, 60, 0.1), (500, -1))
    report = PPCA(3, prior=None, progress=True).fit(x).report_
    output = capsys.readouterr()
    shown = frames(output.err)
    assert output.out == ""
    assert output.err.endswith("\n")
    last_of_pass = {int(number): (label, int(percent)) for number, label, percent, *_ in shown}
    assert list(last_of_pass) == list(range(1, len(last_of_pass) + 1))
    assert last_of_pass.pop(1) == ("covariance", 100)
    assert set(last_of_pass.values()) == {("start", 100), ("em", 100)}
    assert {frame[3] for frame in shown} == {None, *(f"{v:.8g}" for v in report.objective)}
    assert shown[-1][4] == f"{report.residual:.1e}"


def test_a_look_at_the_first_strip_does_not_overfill_the_bar(capsys, tmp_path):
    PPCA(3, solver="krylov", checkpoint=tmp_path / "state", progress=True).fit(low_rank(300, 60))
    shown = frames(capsys.readouterr().err)
    assert {label for _, label, *_ in shown} == {"checksum", "product"}
    assert max(int(frame[2]) for frame in shown) == 100


def test_a_failed_fit_ends_its_line(capsys):
    with pytest.raises(ValueError, match="cannot model") as kept:
        PPCA(3, solver="krylov", progress=True).fit(low_rank(300, 60, 0.1))
    assert capsys.readouterr().err.endswith("\n")
    assert kept.tb is not None


@pytest.mark.parametrize("columns", [0, 80, 200])
def test_the_line_fits_a_terminal(columns):
    termios = pytest.importorskip("termios")
    screen, device = os.openpty()
    termios.tcsetwinsize(device, (columns and 24, columns))
    with open(screen, "rb", 0) as shown, open(device, "w") as terminal:
        with contextlib.redirect_stderr(terminal):
            bar = progress.Progress(shown=True)
            bar.start("product", 1)
            bar.note(-1.23456789e12, 1e-3)
            bar.close()
        terminal.write("\0")
        terminal.flush()
        text = b"".join(iter(lambda: shown.read(1), b"\0")).decode()
    last = text.rstrip().rpartition("\r")[2]
    assert last.endswith("objective -1.2345679e+12, residual 1.0e-03")
    assert len(last) < (columns or 90)


def test_silent_by_default(capsys):
    PPCA(3).fit(np.eye(10))
    assert tuple(capsys.readouterr()) == ("", "")
