"""What `dask.annotate` says of the input still holds, and the process is left as it was."""

import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import pytest
from distributed import get_worker
from numpy.testing import assert_allclose

from ppca_dask import PPCA
from ppca_dask.preprocessing import Anomalies, Detrend, KeepFeatures, Log
from tests.cluster.support import assert_same_model, low_rank, on_threads
from tests.preprocessing.fields import field

VALUES = low_rank(600, 20)


def fails_once(block, mark):
    if not (own := Path(mark, str(block[0, 0]))).exists():
        own.touch()
        raise OSError("a passing error")
    return block


def only_on(block, address):
    assert get_worker().address == address
    return block


def derived(function, argument, **annotations):
    with dask.annotate(**annotations):
        marked = da.from_array(VALUES, (100, 20)).map_blocks(function, argument, meta=VALUES[:0])
    return marked + 1


def check(x, before_each=lambda: None):
    expected = PPCA(3).fit(VALUES + 1)
    model = PPCA(3).fit(x)
    assert_allclose(model.loadings_, expected.loadings_, atol=1e-9)
    before_each()
    assert_allclose(model.posterior(x)[0].compute(), expected.transform(VALUES + 1), atol=1e-9)


def test_retries(client, tmp_path):
    check(
        derived(fails_once, str(tmp_path), retries=1),
        lambda: [mark.unlink() for mark in tmp_path.iterdir()],
    )


@pytest.mark.parametrize("pick", [min, max])
def test_workers(client, pick):
    address = pick(client.nthreads())
    check(derived(only_on, address, workers=[address]))


def test_resources(client):
    address = min(client.nthreads())

    async def grant(dask_worker):
        await dask_worker.set_resources(licence=1)

    client.run(grant, workers=[address])
    check(derived(only_on, address, resources={"licence": 1}))


@pytest.mark.parametrize("scatter", [False, True])
def test_steps(client, monkeypatch, scatter):
    if scatter:
        monkeypatch.setattr("ppca_dask.engine.cluster._SCATTER_BYTES", 0)
    x = field(12_000, "D").chunk(time=1000, lat=2)
    steps = [KeepFeatures(max_missing=0.5), Log(), Anomalies("dayofyear"), Detrend()]
    estimator = PPCA(2, preprocess=steps, solver="krylov", memory_limit="2MB")
    expected, model = on_threads(estimator, x), estimator.fit(x)
    assert_same_model(model, expected)
    assert_allclose(model.reconstruct(x), expected.reconstruct(x.compute()))


# glibc maps a large array afresh while its threshold is pinned low, and counts such maps.
ALLOCATOR = """
import ctypes, numpy as np, dask.array as da
from ppca_dask import PPCA

def maps_afresh():
    class Info(ctypes.Structure):
        _fields_ = [(f"f{i}", ctypes.c_int) for i in range(10)]
    (info := ctypes.CDLL(None).mallinfo).restype = Info
    before, array = info().f3, np.empty(2**21)
    return info().f3 > before

x = da.random.default_rng(0).normal(size=(2000, 20), chunks=(500, 20))
before = maps_afresh()
PPCA(2).fit(x).transform(x).compute()
assert before and maps_afresh()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the allocator is glibc's")
def test_the_allocator_is_left_alone(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")  # As Dask sets it for a LocalCluster.
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    subprocess.run([sys.executable, "-c", ALLOCATOR], check=True)
