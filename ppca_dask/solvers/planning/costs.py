"""What each solver needs in bytes and in core-seconds. Only the ratios of the times matter."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.blocks.rounding import sum_type
from ppca_dask.engine.matrix import ROWS
from ppca_dask.maths import packed
from ppca_dask.solvers.em.state import RARE_BYTES

_FLOPS = 3.2e11  # per second, times the size of a number in bytes
_THIN_FLOPS = 2.6e11  # the same, for a product with a few dozen vectors
_SPARSE_FLOPS = 4.8e10  # the same, for a sparse product
_TOUCH = 1.5e-9  # seconds to make, convert or add one number of a large array
_TYPICAL_EM_PASSES = 10
_BASIS = 512  # vectors; more would cost more between passes than the few passes that they save


@dataclass(frozen=True)
class Size:
    """The job: n × d, q components, and the type of the numbers multiplied."""

    n: int
    d: int
    q: int
    dtype: np.dtype
    density: float | None = None
    whole_spectrum: bool = False
    """Whether q is to be chosen from the eigenvalues."""
    memory: float = np.inf
    """The client's."""
    kept: int | None = None
    """The features that the steps leave, if those are few."""

    @property
    def item(self) -> int:
        return self.dtype.itemsize

    def summed_bytes(self, numbers: int, side: int) -> int:
        """Of a result that is added up over the strips. Column strips return float64."""
        return numbers * (sum_type(numbers, self.dtype).itemsize if side == ROWS else 8)

    def across(self, side: int) -> int:
        """The length of a strip's lines."""
        return self.d if side == ROWS else self.n

    def thin_product(self, vectors: int) -> float:
        flops = 2.0 * self.n * self.d * vectors
        return (
            flops * self.item * (self.density / _SPARSE_FLOPS if self.density else 1 / _THIN_FLOPS)
        )

    @property
    def model_bytes(self) -> int:
        """The finished model, and the temporaries that make it."""
        return 8 * self.d * (3 * self.q + 16)


@dataclass(frozen=True)
class Cost:
    side: int
    passes: int
    state: float
    """Bytes that the caller holds during a pass, what it broadcasts included."""
    update: float
    """The more that it holds for a moment between passes."""
    broadcast: float
    """Bytes that every task is given."""
    result: float
    """Bytes that a task returns, to be merged."""
    task: float
    line: float
    """A task's temporary bytes: fixed, and for each line of its strip."""
    lines: int
    """The fewest lines in a strip that make its fixed costs small."""
    work: float
    """Core-seconds of products, over all passes."""
    per_strip: float
    serial: float
    """Seconds outside the tasks, over all passes."""
    block: int = 0
    capacity: int = 0
    """For a subspace iteration: the vectors multiplied in a pass, and the most kept."""
    solver: str = "em"
    shared: bool = False
    """For a gap model: whether its features share one scatter of z."""
    reserve: float = 0
    """Bytes that the cache leaves free, if it is in the caller's process."""

    @property
    def iterative(self) -> bool:
        """Whether it finds only the eigenvalues that it is asked for."""
        return self.block > 0

    @property
    def client(self) -> float:
        """The most bytes that the caller holds."""
        return self.state + self.update + self.result


Costing = Callable[[Size, int], Cost]


def direct(size: Size, side: int) -> Cost:
    """One pass for the inner products across the strips, and their eigenpairs."""
    m, whole_spectrum = size.across(side), size.whole_spectrum
    m, d = (size.kept or m) if side == ROWS else m, size.kept or size.d
    work = float(size.n) * d * m * size.item / _FLOPS
    if size.density:
        # Only the fullest lines are made dense.
        work = min(work / 2, float(size.n) * d * m * (size.density * size.d / d) ** 2 * 4e-9)
    eigen = 1e-10 * m**3
    return Cost(
        side=side,
        passes=1,
        state=72 * size.d,
        update=8 * m * m * (2 + whole_spectrum),
        broadcast=8 * size.d,
        result=8 * m * m,
        task=(size.item + 8 * bool(size.density)) * m * m,
        line=0,
        lines=min(12 * m, 32768 if size.density else 4096),
        work=work,
        per_strip=4 * _TOUCH * m * m,
        serial=min(eigen, 2e-9 * m * m * (size.q + 6) + 0.02) + 2 * eigen * whole_spectrum,
    )


def census_cost(size: Size, side: int) -> Cost:
    """One pass over row strips for the features' statistics, beside a solver's first vectors."""
    stats, vectors = 24 * size.d, 32 * size.item * size.d
    return Cost(side, 1, vectors + stats, stats, 0, stats, 2 * stats, 0, 1, 0, 0, 0)


def posteriors(size: Size, side: int) -> Cost:
    """One pass over column strips for each sample's posterior, beside a solver's last vectors."""
    numbers = packed.size(size.q + 1)
    sums, given = 8 * numbers * size.n, numbers * size.n * size.item
    state = given + 8 * (size.q + 16) * (size.d + 3 * size.n)
    line = 5 * numbers * size.item
    return Cost(
        side, 1, state, 3 * sums + 16 * size.q * size.d, given, sums, sums / 3, line, 1, 0, 0, 0
    )


def subspace(size: Size, side: int, spare: int, most_blocks: int, passes: int) -> Cost:
    """An iteration on blocks of q + `spare` vectors, of which it keeps up to `most_blocks`."""
    m, q = size.across(side), size.q
    # Counts are noisy, so their spectrum soon turns flat.
    passes += passes * min(q, 50) // 15 if size.density else 0
    # BLAS multiplies eight vectors at a time.
    block = min(-(-(q + spare) // 8) * 8, m)
    vectors = block * m * size.item
    blocks = int(min(most_blocks, max(3, min(size.memory / 16 // vectors, _BASIS // block))))
    dual = side != ROWS
    return Cost(
        side=side,
        passes=passes + dual,
        state=(2 * blocks + 1) * vectors + 8 * size.d * (9 + q * dual),
        update=(2 * blocks + 1) * vectors,
        broadcast=vectors + 8 * size.d,
        result=size.summed_bytes(block * m, side),
        task=2 * vectors,
        line=3 * block * size.item,
        lines=8 * block,
        work=(2 * passes + dual / 2) * size.thin_product(block),
        per_strip=2 * _TOUCH * block * m,
        serial=passes * (1e-3 + 30.0 * block**2 * m * size.item / _THIN_FLOPS + 2e-8 * block**3),
        block=block,
        capacity=blocks * block,
    )


def em(size: Size, side: int) -> Cost:
    """EM with gaps, or for factor analysis."""
    m, q, passes = size.across(side), size.q, _TYPICAL_EM_PASSES
    sums = packed.size(q) + 2 * q
    estimates = 2 * (q + 2) * size.d * size.item
    solving = 1e-9 * (q + 4) ** 3
    dual = side != ROWS
    return Cost(
        side=side,
        passes=passes,
        state=(2 - dual) * sums * m * size.item + 2 * estimates + 96 * size.d,
        update=estimates + 32 * size.d + min(RARE_BYTES, 8 * size.n * size.d),
        broadcast=estimates + 48 * size.d if dual else sums * m * size.item,
        result=size.summed_bytes(sums * m, side),
        task=(2 - dual) * sums * m * size.item + min(packed.WORK_BYTES, 8 * size.n * size.d),
        line=sums * (8 + 2 * size.item),
        lines=512,
        work=passes * (2 * size.thin_product(sums + q) + solving * size.across(1 - side)),
        per_strip=2 * _TOUCH * sums * m,
        serial=passes * (1e-3 + solving * m),
    )


def _rehearsed(size: Size, side: int) -> Cost:
    """EM beside two gap models and the rehearsal's samples."""
    return replace(em(size, side), reserve=16 * (size.q + 8) * size.d + size.memory / 4)


def gap_model(size: Size, side: int) -> Cost:
    """EM, and then products with the expected covariance, which take q² numbers a sample."""
    cost, per_sample = _rehearsed(size, side), 8 * size.q**2
    if side == ROWS:
        return replace(cost, line=max(cost.line, 2 * per_sample))
    return replace(cost, result=max(cost.result, per_sample * size.n))


def shared_gap_model(size: Size, side: int) -> Cost:
    """The same when the features share one scatter of z, so that nothing is of size d q²."""
    cost, q, dual = _rehearsed(size, side), size.q, side != ROWS
    vectors, sums = (q + 2) * size.d * size.item, 8 * packed.size(q + 1)
    return replace(
        cost,
        state=6 * vectors + 96 * size.d + 2 * sums * size.n * dual,
        update=3 * vectors,
        broadcast=(2 + dual) * vectors,
        result=sums * size.n if dual else size.summed_bytes((q + 2) * size.d, side),
        # A strip's residuals take the room that reading it has left.
        task=(3 * sums * size.n if dual else vectors) + packed.WORK_BYTES / 4,
        line=32 * q * size.item if dual else 4 * sums,
        lines=4 * q,
        work=cost.passes * size.thin_product(packed.size(q + 3)),
        per_strip=_TOUCH * packed.size(q) * size.across(side),
        serial=cost.passes * 1e-9 * ((q + 4) ** 3 * size.n * dual + 50 * q * size.d * (not dual)),
        shared=True,
    )
