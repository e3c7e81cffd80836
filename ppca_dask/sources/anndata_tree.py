"""How AnnData lays out its matrices and tables in groups and arrays, in Zarr and HDF5 alike."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ppca_dask.sources.anndata import Cells, Table, chosen, genes_of, with_gaps
from ppca_dask.sources.cf.variables import Wanted
from ppca_dask.sources.sparse_reader import SparseReader
from ppca_dask.storage.reader import Reader

_COMPRESSED_AXIS = {"csr_matrix": 0, "csc_matrix": 1}
_REMEDY = "Restore or rewrite it."


class Tree(ABC):
    """A node has `attrs` and `name`, and an array also `shape`. A damaged one is its ValueError."""

    @abstractmethod
    def children(self, group: Any, names: Iterable[str], others: bool = False) -> dict[str, Any]:
        """Those of these names that exist and, if asked, any `others` that can be listed."""

    @abstractmethod
    def reader(self, array: Any, of_entries: bool = False) -> Reader:
        """`of_entries` says that it holds a sparse matrix's values or indices."""

    @abstractmethod
    def labels(self, array: Any) -> np.ndarray:
        """The whole array, with any text as Python strings."""

    @abstractmethod
    def describe(self, node: Any) -> str: ...

    def attrs(self, node: Any) -> Any:
        return node.attrs

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """As `map`, for work that may wait for a server."""
        return list(map(function, items))

    def cells(self, group: Any, wanted: Wanted, name: str) -> Cells:
        """X, or the wanted matrices: a layer by its name, and any by its path, such as raw/X."""
        root = self.children(group, ("X", "layers", "raw", "obsm", "obs", "var"))
        nodes = self._matrices(root, wanted)
        # A path to a matrix's own folder comes as it is stored.
        stored = {
            path: getattr(node, "name", path).removeprefix(group.name).lstrip("/")
            for path, node in nodes.items()
        }
        matrices, tables = {}, {}
        for path in chosen(wanted, stored, name):
            matrices[path] = self.matrix(nodes[path], f"{path} of {name}")
            for key, length in zip(("obs", genes_of(path)), matrices[path].shape, strict=True):
                if key and key not in tables:
                    node = self._part(root["raw"], "var") if key == "raw/var" else root.get(key)
                    tables[key] = self._table(node, length, f"{key} of {name}")
        return Cells(matrices, tables)

    def _matrices(self, root: dict[str, Any], wanted: Wanted) -> dict[str, Any]:
        """Every matrix by its path, unless X is all that is wanted."""
        found = {"X": root["X"]} if self._holds(root.get("X")) else {}
        for folder in () if found and not wanted else ("layers", "raw", "obsm"):
            if not _is_group(group := root.get(folder)):
                continue
            if folder == "raw":
                items = self.children(group, ["X"])
            elif (keys := self.attrs(group).get("dict:keys")) is None:
                asked = [re.sub(f"^{folder}[/.]", "", key) for key in wanted or ()]
                items = self.children(group, asked, others=True)
            else:
                numbered = {f"item_{i}": key for i, key in enumerate(keys)}
                items = {numbered[at]: node for at, node in self.children(group, numbered).items()}
            found |= {f"{folder}/{key}": node for key, node in items.items() if self._holds(node)}
        return found

    def _holds(self, node: Any) -> bool:
        if node is None or isinstance(node, ValueError):
            return node is not None
        return bool(self.attrs(node).get("encoding-type") != "null")

    def matrix(self, node: Any, what: str) -> Reader:
        if isinstance(node, ValueError):
            raise node
        if not _is_group(node) and node.ndim == 2:
            return self.reader(node)
        encoding, shape = self.attrs(node).get("encoding-type"), self.attrs(node).get("shape", ())
        if encoding not in _COMPRESSED_AXIS or len(shape) != 2:
            raise ValueError(
                f"{what} is not a dense, CSR or CSC matrix (its encoding is {encoding!r}). "
                "Store it as one."
            )
        *entries, indptr = self.each(partial(self._part, node), ("data", "indices", "indptr"))
        data, indices = (self.reader(array, of_entries=True) for array in entries)
        (n, d), axis = map(int, shape), _COMPRESSED_AXIS[encoding]
        return SparseReader(data, indices, self.reader(indptr), (n, d), axis, what)

    def _part(self, group: Any, key: str) -> Any:
        """A child that the encoding calls for. It is found by name, which needs no listing."""
        part = self.children(group, [key]).get(key)
        if isinstance(part, ValueError):
            raise part
        if part is None:
            raise ValueError(f"{self.describe(group)} has lost its {key!r}. {_REMEDY}")
        return part

    def _table(self, node: Any, length: int, what: str) -> Table:
        attrs = self.attrs(node) if _is_group(node) else {}
        if "df:columns" in attrs:
            keys = {f"column_{i}": key for i, key in enumerate(attrs["df:columns"])}
            index = None if attrs.get("df:index") is None else f"column_{attrs['df:index']}"
            keys.pop(str(index), None)
        elif "_index" in attrs:
            keys, index = {key: key for key in attrs.get("column-order", ())}, attrs["_index"]
        else:
            raise ValueError(f"The table {what} is missing or damaged. {_REMEDY}")

        def column(key: str) -> np.ndarray:
            if (values := self._values(self._part(node, key))).shape != (length,):
                raise ValueError(
                    f"The table {what} has a column of shape {values.shape}, but the matrix calls "
                    f"for {length:,} rows. {_REMEDY}"
                )
            return values

        columns = self.each(column, keys if index is None else [*keys, index])
        names = np.arange(length) if index is None else columns.pop()
        return Table(names, dict(zip(keys.values(), columns, strict=True)))

    def _values(self, node: Any) -> np.ndarray:
        if not _is_group(node):
            return self.labels(node)
        categorical = self.attrs(node).get("encoding-type") == "categorical"
        keys = ("codes", "categories") if categorical else ("values", "mask")
        parts = self.each(lambda key: self._values(self._part(node, key)), keys)
        return self.decoded(node, *parts) if categorical else with_gaps(*parts)

    def decoded(self, node: Any, codes: np.ndarray, categories: np.ndarray) -> np.ndarray:
        if codes.max(initial=-1) >= len(categories):
            raise ValueError(
                f"{self.describe(node)} has codes beyond its {len(categories):,} categories. "
                f"{_REMEDY}"
            )
        values = np.zeros(codes.shape, categories.dtype)
        values[codes >= 0] = categories[codes[codes >= 0]]
        return with_gaps(values, codes < 0)


def _is_group(node: Any) -> bool:
    return hasattr(node, "attrs") and not hasattr(node, "shape")
