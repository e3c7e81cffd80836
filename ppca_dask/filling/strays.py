"""Find a value that is a code for "missing", such as −9999, and not a measurement."""

import re
from dataclasses import dataclass

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.engine.tile import Steps, Tile

_SUSPECTS = 16
_CODE = re.compile(r"-?(999+(\.9*)?|99\.9+|888+|3276[78]|65535)|-99")
_CODE_APART = 1.5  # ranges of the rest of its feature
_APART = 100  # ranges of the widest feature: a heavy tail thins out, and leaves no such space
_ALIKE = 1e-4  # copies of one code differ by the rounding of the steps


@dataclass(frozen=True)
class Stray:
    value: float
    row: int
    column: int
    low: float
    high: float
    """The range of the feature's other values."""


def suspects(variance: np.ndarray) -> np.ndarray:
    """A stray that matters makes its feature's variance one of the largest."""
    return np.sort(np.argsort(-variance, kind="stable")[:_SUSPECTS])


def extremes(block: Block, columns: np.ndarray, steps: Steps) -> list[np.ndarray]:
    """(value, row, column) of the two highest and lowest values in these columns, as given."""
    found, mine, _ = np.intersect1d(block.columns, columns, True, return_indices=True)
    if not len(found):
        return []
    picker = np.zeros((len(mine), len(block.columns)), block.dtype)
    picker[np.arange(len(mine)), mine] = 1
    seen = block.mask.times(picker)[0] > 0.5
    values = np.where(seen, block.unweighted(block.times(picker)), np.nan).T + block.origin[mine]
    values, rows = steps.undo(Tile(values, block.rows, found))[0], block.rows
    return [
        np.array([line[at], rows[at], column])
        for line, column in zip(values.T, found, strict=True)
        for sign in (1, -1)
        for at in _top_two(sign * line)
    ]


def find_stray(entries: list[np.ndarray]) -> Stray | None:
    """The largest among the `extremes`, if there is any."""
    values, rows, columns = np.array(sorted(entries, key=lambda entry: entry[1])).reshape(-1, 3).T
    candidates = []
    for column in np.unique(columns):
        line, at = values[columns == column], rows[columns == column]
        top = _top_two(np.abs(line))[0]
        codes = np.array([bool(_CODE.fullmatch(f"{value:.6g}")) for value in line])
        if len(rest := line[~codes & (np.abs(line - line[top]) > _ALIKE * abs(line[top]))]):
            candidates.append(Stray(line[top], int(at[top]), int(column), rest.min(), rest.max()))
    widest = max((stray.high - stray.low for stray in candidates), default=0)

    def stands_apart(stray: Stray) -> bool:
        distance = max(stray.low - stray.value, stray.value - stray.high)
        if _CODE.fullmatch(f"{stray.value:.6g}"):
            return distance > _CODE_APART * (stray.high - stray.low)
        return distance > _APART * widest > 0

    return max(filter(stands_apart, candidates), key=lambda s: abs(s.value), default=None)


def _top_two(line: np.ndarray) -> list[int]:
    """Where the largest value first stands, and where the largest that is unlike it does."""
    found: list[int] = []
    while len(found) < 2 and not np.isnan(top := np.fmax.reduce(line)):
        alike = line >= top - _ALIKE * abs(top)
        found.append(int(alike.argmax()))
        line = np.where(alike, np.nan, line)
    return found
