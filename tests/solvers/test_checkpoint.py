import errno
import os
import pickle
import signal
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ppca_dask import PPCA, FactorAnalysis
from ppca_dask.solvers.checkpoint import Checkpoint

TALL, WIDE = (1500, 120), (60, 2400)
CASES = {
    "krylov by rows": (PPCA(5, solver="krylov", tol=1e-8), TALL, 0),
    "krylov by columns": (PPCA(5, solver="krylov", tol=1e-8), (120, 1500), 0),
    "em": (PPCA(3, solver="em", tol=1e-10), TALL, 0),
    "gaps by rows": (PPCA(3, tol=1e-7), TALL, 0.4),
    "gaps by columns": (PPCA(3, tol=1e-7), WIDE, 0.4),
    "gaps without a prior": (PPCA(3, prior=None, tol=1e-7), TALL, 0.4),
    "factors from moments": (FactorAnalysis(4), TALL, 0),
    "factors with gaps": (FactorAnalysis(3, tol=1e-7), WIDE, 0.4),
}

# Each fit is killed as it is about to replace its second checkpoint with its third. A fork for
# each spares the imports.
DOOMED = """
import os, pickle, signal, sys
from ppca_dask.solvers import checkpoint

def doomed(estimator, x):
    fsync, saves = os.fsync, []
    def die_at_the_third(descriptor):
        saves.append(fsync(descriptor))
        if len(saves) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
    os.fsync, checkpoint._REST = die_at_the_third, 0
    estimator.fit(x)

for estimator, x in pickle.load(sys.stdin.buffer):
    if not os.fork():
        doomed(estimator, x)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def low_rank(shape, gaps=0.0):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((shape[0], 3)) @ rng.standard_normal((3, shape[1]))
    x += rng.standard_normal(shape)
    x[rng.random(shape) < gaps] = np.nan
    return x


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """For each case, an estimator whose fit was killed, and its data."""
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    fits = {
        name: (
            clone(estimator).set_params(checkpoint=tmp_path_factory.mktemp("fit") / "state"),
            low_rank(shape, gaps),
        )
        for name, (estimator, shape, gaps) in CASES.items()
    }
    command, work = [sys.executable, "-c", DOOMED], pickle.dumps(list(fits.values()))
    codes = subprocess.run(command, input=work, stdout=subprocess.PIPE, check=True).stdout.split()
    assert dict(zip(fits, map(int, codes), strict=True)) == dict.fromkeys(fits, -signal.SIGKILL)
    return fits


@pytest.fixture
def finished(tmp_path):
    x = low_rank((200, 30), 0.1)
    return PPCA(3, checkpoint=tmp_path / "state").fit(x), x


def assert_same_model(actual, expected):
    assert_allclose(actual.report_.objective, expected.report_.objective, rtol=1e-12)
    assert_allclose(actual.noise_variance_, expected.noise_variance_, rtol=1e-10)
    assert_allclose(actual.loadings_, expected.loadings_, atol=1e-9)
    assert_allclose(actual.mean_, expected.mean_, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_resumes_after_a_kill(killed, monkeypatch, name):
    estimator, x = killed[name]
    folder, saves, save = estimator.checkpoint.parent, [], Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", lambda *args: saves.append(save(*args)))
    expected = clone(estimator).set_params(checkpoint=None).fit(x)
    whole = len(saves)
    assert len(list(folder.iterdir())) == 2, "the checkpoint, and the half-made next one"
    assert_same_model(estimator.fit(x), expected)
    assert len(saves) - whole < whole, "it started again"
    assert list(folder.iterdir()) == [estimator.checkpoint]


def test_raising_max_iter_carries_on(tmp_path):
    x = low_rank((200, 30), 0.4)
    estimator = PPCA(3, max_iter=2, checkpoint=tmp_path / "state")
    with pytest.warns(ConvergenceWarning):
        estimator.fit(x)
    assert_same_model(estimator.set_params(max_iter=None).fit(x), PPCA(3).fit(x))


@pytest.mark.parametrize("estimator", [PPCA(3), FactorAnalysis(3)], ids=str)
@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("chunks", [((100, -1), (-1, 100)), ((-1, 100), (100, -1))])
def test_resumes_with_other_chunks(tmp_path, estimator, gaps, chunks):
    x = low_rank((500, 400), gaps)
    estimator = clone(estimator).set_params(checkpoint=tmp_path / "state", tol=1e-6)
    first, second = (clone(estimator).fit(da.from_array(x, each)) for each in chunks)
    assert_allclose(second.log_likelihood_, first.log_likelihood_, rtol=1e-9)


@pytest.mark.parametrize("limits", [("12MB", None), (None, "12MB")])
def test_resumes_with_a_memory_limit_that_changes_the_solver(tmp_path, limits):
    x = low_rank((300, 900))
    estimator = FactorAnalysis(3, checkpoint=tmp_path / "state", tol=1e-6)
    first, second = (clone(estimator).set_params(memory_limit=limit) for limit in limits)
    assert "covariance" in {first.plan(x).solver} ^ {second.plan(x).solver}
    with pytest.warns(ConvergenceWarning):
        first.set_params(max_iter=1).fit(x)
    expected = estimator.set_params(checkpoint=None).fit(x)
    assert_allclose(second.fit(x).log_likelihood_, expected.log_likelihood_, rtol=1e-9)


def test_sparse_and_dense_data_are_the_same_data(tmp_path):
    x = np.maximum(low_rank((200, 80)) - 1, 0)
    estimator = PPCA(3, solver="krylov", checkpoint=tmp_path / "state")
    expected = clone(estimator).fit(x)
    assert_same_model(estimator.fit(sparse.csr_array(x)), expected)


def nudged(x):
    row, column = np.argwhere(~np.isnan(x))[-1]
    x[row, column] = np.nextafter(x[row, column], np.inf)
    return x


def gap_made_zero(x):
    x[tuple(np.argwhere(np.isnan(x))[0])] = 0
    return x


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (nudged, "data"),
        (gap_made_zero, "data"),
        (lambda x: x[::-1], "data"),
        (lambda x: x[:, ::-1], "data"),
        (np.negative, "data"),
        (lambda x: x[1:], "shape"),
    ],
)
def test_other_data_is_refused(finished, change, named):
    estimator, x = finished
    before = estimator.checkpoint.read_bytes()
    with pytest.raises(ValueError, match=f"differs in {named}\\."):
        estimator.fit(change(x))
    assert estimator.checkpoint.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 2),
        ("solver", "em"),
        ("weights", np.arange(1, 31)),
        ("scale", "std"),
        ("prior", None),
        ("tol", 1e-2),
        ("random_state", 1),
    ],
)
def test_other_parameters_are_refused(finished, name, value):
    estimator, x = finished
    with pytest.raises(ValueError, match=f"differs in {name}\\."):
        estimator.set_params(**{name: value}).fit(x)


def test_another_model_is_refused(finished):
    estimator, x = finished
    with pytest.raises(ValueError, match="differs in model"):
        FactorAnalysis(3, checkpoint=estimator.checkpoint).fit(x)


def saved_with(save, *arrays, **named):
    def write(path):
        with path.open("wb") as file:
            save(file, *arrays, **named)

    return write


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("my thesis"),
        lambda path: path.touch(),
        lambda path: path.mkdir(),
        lambda path: path.symlink_to("nowhere"),
        saved_with(np.save, np.ones(3)),
        saved_with(np.savez, values=np.ones(3)),
        saved_with(np.savez, format=np.ones(3)),
        saved_with(np.savez, format=np.array([None])),
    ],
)
def test_a_foreign_file_is_left_alone(tmp_path, make):
    make(path := tmp_path / "state")
    before = path.lstat()
    with pytest.raises(ValueError, match="left as it is"):
        PPCA(3, checkpoint=path).fit(low_rank((200, 30), 0.1))
    assert (path.lstat().st_ino, path.lstat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_file_that_appears_during_the_fit_is_left_alone(tmp_path):
    x, path = low_rank((200, 30), 0.1), tmp_path / "state"

    def read(chunk):
        path.write_text("my thesis")
        return chunk

    with pytest.raises(FileExistsError, match="left as it is"):
        PPCA(3, checkpoint=path).fit(da.from_array(x).map_blocks(read, meta=x[:0, :0]))
    assert path.read_text() == "my thesis"
    assert list(tmp_path.iterdir()) == [path]


def one_bit_flipped(data):
    at = data.index(b"NUMPY", len(data) // 2) + 128
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("damage", [lambda data: data[:-100], one_bit_flipped])
def test_a_damaged_checkpoint_is_refused(finished, damage):
    estimator, x = finished
    estimator.checkpoint.write_bytes(damage(estimator.checkpoint.read_bytes()))
    with pytest.raises(ValueError, match="not a whole checkpoint"):
        estimator.fit(x)


def test_a_path_that_cannot_be_used_is_refused(tmp_path):
    x = low_rank((200, 30))
    with pytest.raises(FileNotFoundError, match="Create it first"):
        PPCA(3, checkpoint=tmp_path / "absent" / "state").fit(x)
    with pytest.raises(ValueError, match="memory:// URL"):
        PPCA(3, checkpoint="memory://state").fit(x)


def test_a_full_disk_is_named_and_leaves_the_checkpoint_whole(finished, monkeypatch):
    estimator, x = finished
    before = estimator.checkpoint.read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"Cannot write \S*state: No space"):
        estimator.fit(x)
    assert [file.read_bytes() for file in estimator.checkpoint.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("gaps", "kind", "names"),
    [
        (
            0,
            "KrylovIterate",
            "errors space space.basis space.earlier space.image space.projected space.riders",
        ),
        (
            0.1,
            "EMIterate",
            "change earlier fell floor heat highest_noise run stage stalled steps state "
            "state.carried state.common state.latent state.rounding "
            "state.earlier_loadings_prior state.estimate state.latent_prior state.loadings_prior "
            "state.next_latent_prior state.objective state.plain_common state.typical_noise",
        ),
    ],
)
def test_the_format_is_not_changed_by_a_renaming(tmp_path, monkeypatch, gaps, kind, names):
    """The arrays are named after the iterates' fields, and users keep these files."""
    monkeypatch.setattr("ppca_dask.solvers.checkpoint._REST", 0)
    PPCA(3, solver="em", checkpoint=tmp_path / "state").fit(low_rank((200, 30), gaps))
    with np.load(tmp_path / "state") as saved:
        assert (saved["format"], saved["kind"]) == ("ppca-dask checkpoint 3", kind)
        paths = [key.split(".")[1:] for key in saved if key.startswith("state.")]
    found = {".".join(path[:depth]) for path in paths for depth in (1, 2)}
    shared = "side objective census census.factor census.rows census.stats"
    assert found == {*shared.split(), *names.split()}
