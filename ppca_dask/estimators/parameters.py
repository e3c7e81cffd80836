"""Check an estimator's parameters, and turn them into a solver's request."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from ppca_dask.inputs.samples import Samples
from ppca_dask.labels.pairing import Rules
from ppca_dask.maths.noise import Noise
from ppca_dask.maths.rank import Rank
from ppca_dask.maths.scaling import Scaling
from ppca_dask.solvers.request import Request
from ppca_dask.solvers.spectral.registry import SOLVERS

DEFAULT_MAX_ITER = 1000


def make_request(
    parameters: dict[str, Any], noise: Noise, samples: Samples, weights: np.ndarray
) -> Request:
    def choice(name: str, allowed: Sequence[str | None]) -> Any:
        value = parameters[name]
        if not (value is None or isinstance(value, str)) or value not in allowed:
            options = ", ".join(map(repr, allowed))
            raise ValueError(f"{name}={value!r} is not known. Use one of {options}.")
        return value

    Rules(parameters["match_by"], parameters["flip_strands"])
    choice("rotation", (None, "varimax"))
    scale = choice("scale", (None, "std", "binomial", "variable"))
    if np.isnan(weights.sum()):
        weights = np.nan_to_num(weights)
    return Request(
        rank=_rank(parameters["n_components"], noise.isotropic),
        solver=choice("solver", ["auto", *(SOLVERS if noise.isotropic else ("covariance", "em"))]),
        noise=noise,
        scaling=Scaling(weights, None if scale == "variable" else scale, samples.layout.ploidy),
        prior=choice("prior", ("auto", None)) is not None,
        tol=_tolerance(parameters["tol"]),
        max_iter=_iterations(parameters["max_iter"]),
        seed=seed_of(parameters["random_state"]),
        gaps_objection=samples.gaps_objection,
    )


def is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def chosen_components(wanted: Any, q: int) -> list[int]:
    """From a number, a sequence of them or a slice."""
    chosen = np.unique(np.arange(q)[wanted] if isinstance(wanted, slice) else wanted)
    if len(chosen) and (chosen.dtype.kind not in "iu" or chosen[0] < 0 or chosen[-1] >= q):
        raise ValueError(f"components={wanted!r} must be whole numbers from 0 to {q - 1}.")
    return chosen.tolist()


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise ValueError(
            f"random_state={random_state!r} must be a whole number from 0, a NumPy generator, "
            "or None."
        )
    return int(random_state)


def _rank(value: Any, isotropic: bool) -> Rank:
    if value is None:
        return None
    if is_count(value):
        return int(value)
    if isinstance(value, str) and value == "cv":
        return value
    fraction = isinstance(value, Real) and 0 < float(value) < 1
    if not (fraction or (isinstance(value, str) and value == "mle")):
        raise ValueError(
            f"n_components={value!r} must be a whole number from 1, a fraction of the variance "
            'between 0 and 1, "cv", "mle" or None.'
        )
    if not isotropic:
        raise ValueError(
            f"n_components={value!r} is defined only for PPCA. For factor analysis give a count, "
            'or "cv".'
        )
    return float(value) if fraction else value


def _tolerance(value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < np.inf):
        raise ValueError(f"tol={value!r} must be a number from 0, or None.")
    return None if value is None else float(value)


def _iterations(value: Any) -> int:
    if value is not None and not is_count(value):
        raise ValueError(f"max_iter={value!r} must be a whole number from 1, or None.")
    return DEFAULT_MAX_ITER if value is None else int(value)
