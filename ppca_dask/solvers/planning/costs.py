"""What each solver needs in bytes and in core-seconds. Only the ratios of the times matter."""

from dataclasses import dataclass, replace

from ppca_dask.engine.matrix import ROWS
from ppca_dask.maths import packed

_FLOPS = 3.2e11  # per second, times the size of a number in bytes
_THIN_FLOPS = 2.6e11  # the same, for a product with a few dozen vectors
_SPARSE_FLOPS = 3e9
_TOUCH = 1.5e-9  # seconds to make, convert or add one number of a large array
_TYPICAL_PASSES = {"krylov": 3, "em": 7}
_TYPICAL_EM_PASSES = 10


@dataclass(frozen=True)
class Size:
    """The job: n × d, q components, and `item` bytes for each number multiplied."""

    n: int
    d: int
    q: int
    item: int
    density: float | None

    def across(self, side: int) -> int:
        """The length of a strip's lines."""
        return self.d if side == ROWS else self.n

    def thin_product(self, vectors: int) -> float:
        flops = 2.0 * self.n * self.d * vectors
        return flops * (self.density / _SPARSE_FLOPS if self.density else self.item / _THIN_FLOPS)

    @property
    def model_bytes(self) -> int:
        """The finished model, and the temporaries that make it."""
        return 8 * self.d * (3 * self.q + 16)


@dataclass(frozen=True)
class Cost:
    solver: str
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

    @property
    def client(self) -> float:
        """The most bytes that the caller holds."""
        return self.state + self.update + self.result


def direct(size: Size, side: int, whole_spectrum: bool) -> Cost:
    """The covariance solver on row strips, and the Gram solver on column strips."""
    m = size.across(side)
    work = float(size.n) * size.d * m * size.item / _FLOPS
    if size.density:
        work = min(work, float(size.n) * size.d * m * size.density**2 * 8e-9)
    eigen = 1e-10 * m**3
    cost = Cost(
        solver="covariance",
        side=side,
        passes=1,
        state=72 * size.d,
        update=8 * m * m * (2 + whole_spectrum),
        broadcast=8 * size.d,
        result=8 * m * m,
        task=(size.item + 8 * bool(size.density)) * m * m,
        line=0,
        lines=min(12 * m, 4096),
        work=work,
        per_strip=4 * _TOUCH * m * m,
        serial=min(eigen, 2e-9 * m * m * (size.q + 6) + 0.02) + 2 * eigen * whole_spectrum,
    )
    if side == ROWS:
        return cost
    work += 2 * size.thin_product(size.q)
    return replace(cost, solver="gram", passes=2, state=cost.state + 8 * size.q * size.d, work=work)


def subspace(size: Size, side: int, solver: str, memory: float) -> Cost:
    m, q = size.across(side), size.q
    # BLAS multiplies eight vectors at a time.
    block = min(-(-(q + (max(16, q // 2) if solver == "krylov" else 4)) // 8) * 8, m)
    vectors = block * m * size.item
    blocks = int(min(12, max(3, memory / 16 // vectors))) if solver == "krylov" else 3
    passes = _TYPICAL_PASSES[solver]
    dual = side != ROWS
    return Cost(
        solver=solver,
        side=side,
        passes=passes + dual,
        state=(2 * blocks + 1) * vectors + 8 * size.d * (9 + q * dual),
        update=(2 * blocks + 1) * vectors,
        broadcast=vectors + 8 * size.d,
        result=block * m * (8 if dual or block * m < 2**22 else size.item),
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
        solver="em",
        side=side,
        passes=passes,
        state=(2 - dual) * sums * m * size.item + 2 * estimates + 96 * size.d,
        update=estimates + 32 * size.d + 8 * min(2**21, size.n * size.d),
        broadcast=estimates + 48 * size.d if dual else sums * m * size.item,
        result=sums * m * (8 if dual or sums * m < 2**22 else size.item),
        task=sums * m * size.item + 8 * min(2**21, size.n * size.d),
        line=sums * (8 + 2 * size.item),
        lines=512,
        work=passes * (2 * size.thin_product(sums + q) + solving * size.across(1 - side)),
        per_strip=2 * _TOUCH * sums * m,
        serial=passes * (1e-3 + solving * m),
    )
