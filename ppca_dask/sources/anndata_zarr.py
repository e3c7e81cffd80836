"""Open an AnnData Zarr store."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
import zarr

from ppca_dask.sources.anndata_tree import Tree
from ppca_dask.sources.cf.variables import Wanted
from ppca_dask.storage.reader import Reader
from ppca_dask.storage.requests import at_once
from ppca_dask.storage.zarr.fetch import describe
from ppca_dask.storage.zarr.nodes import Children, members, named_members
from ppca_dask.storage.zarr.reader import ZarrReader

_MOST_STORED_ZEROS = 1000  # in a row, as the values or the indices of a sparse matrix


def is_anndata(group: zarr.Group) -> bool:
    return group.attrs.get("encoding-type") == "anndata"


def open_anndata(group: zarr.Group, wanted: Wanted, name: str) -> xr.Dataset:
    return ZarrTree().cells(group, wanted, name).dataset()


class ZarrTree(Tree):
    each = staticmethod(at_once)

    def children(self, group: Any, names: Iterable[str], others: bool = False) -> Children:
        listed = members(group) if others else {}
        return listed | named_members(group, set(names) - set(listed))

    def reader(self, array: Any, of_entries: bool = False) -> Reader:
        return (
            ZarrReader(array, most_absent=_MOST_STORED_ZEROS) if of_entries else ZarrReader(array)
        )

    def labels(self, array: Any) -> np.ndarray:
        return ZarrReader(array).labels()

    def describe(self, node: Any) -> str:
        return describe(node.store_path)
