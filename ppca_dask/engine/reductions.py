"""Small results inside a user's graph, such as a climatology, that many chunks make and use.

Left in the graph, they would hold every chunk in memory until they were complete.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import GraphNode
from dask.typing import Key

from ppca_dask.engine import dask_internals as da
from ppca_dask.engine.recipes import ancestors

ROOM = 1 / 4  # of the memory limit
_FEW_GROUPS = 4  # so that a mean and a deviation always share a read
_MOST_OVERLAP = 50  # beyond this, most of them need most of the graph, and batches gain nothing


def find_reductions(array: da.Array, memory: float) -> dict[str, float]:
    """The small layers that are made from much data and feed a large layer, with their bytes.

    Together they take at most a quarter of the memory, and of the array's own bytes.
    """
    graph, budget = array.dask, ROOM * min(memory, array.nbytes)
    sizes = {name: size.nbytes for name, size in da.layer_sizes(graph).items()}
    large = {name for name, size in sizes.items() if not size <= budget}

    def follows_much(name: str) -> bool:
        """A large layer, or many small sources, as a groupby of an opened store has."""
        seen, waiting, read = {name}, [name], 0.0
        while waiting and read <= budget:
            inputs = graph.dependencies[layer := waiting.pop()]
            if inputs & large:
                return True
            read += 0 if any(other in sizes for other in inputs) else sizes.get(layer, 0)
            waiting.extend(inputs - seen)
            seen |= inputs
        return read > budget

    feeding = (name for name in sorted(sizes.keys() - large) if graph.dependents[name] & large)
    chosen = {name: sizes[name] for name in feeding if follows_much(name)}
    return chosen if sum(chosen.values()) <= budget else {}


def chunk_keys(graph: HighLevelGraph, name: str) -> list[Key]:
    keys = graph.layers[name].get_output_keys()
    return sorted(key for key in keys if isinstance(key, tuple) and key[0] == name)


def in_batches(
    tasks: Mapping[Key, GraphNode], keys: list[Key], nbytes: float, chunk_bytes: float, room: float
) -> list[list[Key]]:
    """Which reductions of `nbytes` of data may share their reads, and still fit in the room.

    Dask finishes one group of a groupby at a time, and meanwhile holds the other groups' parts
    of each chunk that it reads. Groups with parts in the same chunks keep pace, and each hold
    about a chunk twice: in parts, and joined. Any others may hold all their data.
    """
    share = nbytes / len(keys)
    if nbytes <= room:
        return [keys]
    behind, allowed = {}, _MOST_OVERLAP * len(tasks)
    for key in keys:
        behind[key] = ancestors(tasks, [key])
        if (allowed := allowed - len(behind[key])) < 0:
            return [keys]
    uses = Counter(task for found in behind.values() for task in found)
    in_step = defaultdict(list)
    for key in keys:
        in_step[frozenset(task for task in behind.pop(key) if uses[task] > 1)].append(key)
    most = max(_FEW_GROUPS, int(room // (2 * min(share, chunk_bytes))))
    batches: list[list[Key]] = []
    for group in in_step.values():
        for start in range(0, len(group), most):
            run = group[start : start + most]
            if batches and (len(batches[-1]) + len(run)) * share <= room:
                batches[-1] += run
            else:
                batches.append(run)
    return batches
