"""Wait for several answers from a server at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_AT_ONCE = 32


def at_once(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """As `map`, on threads."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(function, items))
