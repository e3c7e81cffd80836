"""Compute a box of a derived array inside one task, a chunk at a time."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dask.sizeof import sizeof
from dask.task_spec import GraphNode
from dask.typing import Key
from scipy import sparse

from ppca_dask.storage.reader import Box, read_only, stitch, unmasked


@dataclass(frozen=True)
class Recipe:
    """The steps behind some chunks, less those that are given from outside."""

    tasks: Mapping[Key, GraphNode]
    counts: list[int]
    chunks: list[tuple[Key, Box | None]]
    room: float
    """The bytes that may be kept for a later chunk. What does not fit is computed again."""
    retries: int

    def __call__(self, given: Mapping[Key, Any]) -> Any:
        chunks = zip(self._compute(given), self.chunks, strict=True)
        parts = [_plain(chunk, inside) for chunk, (_, inside) in chunks]
        # A lone chunk may be the user's own memory.
        return read_only(parts[0]) if len(parts) == 1 else stitch(self.counts, parts)

    def _attempt(self, task: GraphNode, values: dict[Key, Any]) -> Any:
        for _ in range(self.retries):
            with suppress(Exception):
                return task(values)
        return task(values)

    def _compute(self, given: Mapping[Key, Any]) -> Iterator[Any]:
        tasks, values = self.tasks, dict(given)
        pending = _uses(tasks, tasks) + Counter(key for key, _ in self.chunks)
        kept: dict[Key, int] = {}
        done: set[Key] = set()

        def settle(key: Key) -> None:
            """This chunk is finished with a value: keep it only for a later one."""
            kept.pop(key, None)
            if pending[key] > 0 and sum(kept.values()) + (size := sizeof(values[key])) <= self.room:
                kept[key] = size
            elif key in tasks:
                del values[key]

        for wanted, _ in self.chunks:
            steps = ancestors(tasks, [wanted], known=values)
            uses = _uses(tasks, steps)
            for key in steps:
                values[key] = self._attempt(tasks[key], values)
                for other in tasks[key].dependencies & tasks.keys():
                    uses[other] -= 1
                    pending[other] -= key not in done
                    if not uses[other]:
                        settle(other)
                done.add(key)
            yield values[wanted]
            pending[wanted] -= 1
            settle(wanted)


def ancestors(
    tasks: Mapping[Key, GraphNode], keys: Iterable[Key], known: Container[Key] = ()
) -> list[Key]:
    """These keys and all that they need among the tasks, depth first, each after its inputs."""
    order: list[Key] = []
    seen: set[Key] = set()
    waiting = [(key, False) for key in keys]
    while waiting:
        key, ready = waiting.pop()
        if ready:
            order.append(key)
        elif key in tasks and key not in seen and key not in known:
            seen.add(key)
            waiting.append((key, True))
            waiting.extend((other, False) for other in tasks[key].dependencies)
    return order


def _uses(tasks: Mapping[Key, GraphNode], keys: Iterable[Key]) -> Counter[Key]:
    return Counter(other for key in keys for other in tasks[key].dependencies)


def _plain(chunk: Any, inside: Box | None) -> Any:
    """The wanted part of a chunk, holding nothing of the rest, with NaN for whatever is masked."""
    if inside is not None:
        chunk = chunk.tocsr()[inside] if sparse.issparse(chunk) else chunk[inside].copy()
    return chunk if sparse.issparse(chunk) else unmasked(chunk)
