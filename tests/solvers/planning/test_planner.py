"""What a fit reads and holds, against what its plan said."""

import re

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

from ppca_dask import PPCA
from tests.solvers.helpers import field, stored, svd_fit, with_gaps


def unread(shape, chunks):
    return zarr.create_array({}, shape=shape, chunks=chunks, dtype="float32")


@pytest.mark.parametrize("wrap", [lambda z: z, da.from_zarr, lambda z: da.from_zarr(z) + 1])
@pytest.mark.parametrize("chunks", [(40, 120), (300, 16), (70, 50)])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "em"])
def test_each_chunk_is_read_once_when_memory_allows(solver, chunks, wrap, small_strips):
    array = stored(field(300, 120), chunks)
    plan = PPCA(3, solver=solver).plan(wrap(array))
    assert not array.store.reads
    model = PPCA(3, solver=solver).fit(wrap(array))
    assert len(array.store.reads) == array.nchunks
    assert set(array.store.reads.values()) == {1}
    assert model.report_.passes == plan.passes == 1


@pytest.mark.parametrize(
    ("solver", "shape", "chunks", "passes"),
    [("covariance", (20000, 50), (500, 50), 1), ("gram", (100, 10000), (100, 250), 2)],
)
def test_direct_solvers_on_data_larger_than_memory(solver, shape, chunks, passes):
    array = stored(field(*shape), chunks)
    model = PPCA(3, solver=solver, memory_limit="4MB")
    assert model.plan(array).passes == passes
    assert model.fit(array).report_.passes == max(array.store.reads.values()) == passes


def test_gaps_cost_no_second_read_when_the_cache_holds_them(small_strips):
    array = stored(with_gaps(field(600, 30), 0.1), (50, 30))
    model = PPCA(3).fit(array)
    assert (model.report_.solver, model.report_.passes) == ("em", 1)
    assert set(array.store.reads.values()) == {1}


@pytest.mark.parametrize("wrap", [lambda z: z, lambda z: da.from_zarr(z) * 1])
def test_chunks_that_run_the_wrong_way_are_read_in_pieces(wrap):
    x = field(20000, 50)
    array = stored(x, (20000, 1))
    model = PPCA(3, solver="covariance", memory_limit="5MB")
    plan = model.plan(wrap(array))
    assert "reads a chunk" in str(plan)
    model.fit(wrap(array))
    assert 1 < plan.passes == model.report_.passes == max(array.store.reads.values())
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, 3)[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("shape", "chunks", "solver"),
    [
        ((2_000_000, 256), (30_000, 256), "covariance"),
        ((300, 2_000_000), (300, 30_000), "gram"),
        ((20_000, 20_000), (400, 20_000), "krylov"),
        ((500_000, 500_000), (10_000, 100), "krylov"),
    ],
)
def test_auto_takes_the_cheapest(shape, chunks, solver):
    plan = PPCA(10, memory_limit="4GB").plan(unread(shape, chunks))
    assert plan.solver == solver
    assert plan.memory <= 4e9
    assert solver in str(plan)


def test_a_large_chunk_lowers_the_tasks_in_flight():
    array = unread((1_000_000, 250), (100_000, 250))
    roomy, tight = (PPCA(5, memory_limit=limit).plan(array) for limit in ("4GB", "400MB"))
    assert tight.schedule.in_flight == 1 < roomy.schedule.in_flight
    assert tight.passes == 1


@pytest.mark.parametrize(
    ("parameters", "shape", "chunks", "remedy"),
    [
        ({"solver": "covariance"}, (50_000, 50_000), (100, 50_000), 'use solver="em" or "krylov"'),
        ({}, (1_000_000, 250), (1_000_000, 250), "chunks smaller than its 1 GB"),
        ({"n_components": "mle"}, (50_000, 50_000), (100, 50_000), "a count or a fraction"),
    ],
)
def test_an_impossible_request_is_refused_with_what_would_work(parameters, shape, chunks, remedy):
    array = unread(shape, chunks)
    with pytest.raises(MemoryError, match=remedy) as refusal:
        PPCA(memory_limit="500MB", **parameters).fit(array)
    enough = re.search(r"raise memory_limit to (\S+ \S+)", str(refusal.value))[1]
    assert PPCA(memory_limit=enough, **parameters).plan(array).memory > 500e6


def test_a_flat_spectrum_hands_over_to_the_direct_solver():
    x = np.random.default_rng(0).normal(size=(12000, 1500)).astype(np.float32)
    assert PPCA(10).plan(x).solver == "krylov"
    model = PPCA(10).fit(x)
    assert model.report_.solver == "covariance"
    values = np.linalg.eigvalsh(np.cov(x.T, bias=True))[::-1]
    np.testing.assert_allclose(model.explained_variance_, values[:10], rtol=1e-5)


def test_a_fraction_that_comes_to_too_many_components_is_refused():
    x = np.random.default_rng(0).normal(size=(100, 20_000))
    with pytest.raises(MemoryError, match=r"n_components comes to 9\d"):
        PPCA(0.99, memory_limit="20MB").fit(x)


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_strips_that_are_loaded_ahead_are_read_and_counted_once(threads, small_strips):
    array = stored(x := field(3000, 400), (500, 400))
    with dask.config.set(num_workers=threads):
        model = PPCA(3, solver="krylov").fit(array)
    assert set(array.store.reads.values()) == {model.report_.passes} == {1}
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, 3)[0], rtol=1e-4)
