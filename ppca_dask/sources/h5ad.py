"""Open .h5ad files, and Cell Ranger's .h5 files. Several are joined by their cells."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.sources.anndata import Cells, Table, genes_of
from ppca_dask.sources.anndata_tree import Tree
from ppca_dask.sources.cf.variables import Wanted, choose
from ppca_dask.sources.formats import Opened, function
from ppca_dask.sources.sparse_reader import SparseReader
from ppca_dask.sources.stacked_reader import StackedReader
from ppca_dask.storage.hdf5 import Hdf5Reader, opened
from ppca_dask.storage.limits import check_labels
from ppca_dask.storage.locations import Location, locate
from ppca_dask.storage.reader import Reader, Selection

_SINGLE = ("encoding-type", "_index", "df:index")
# Where Cell Ranger keeps the labels of genes, since version 3 and before, and scanpy's names.
_FEATURES = {
    "features/name": "name",
    "features/id": "gene_ids",
    "features/feature_type": "feature_types",
    "features/genome": "genome",
    "gene_names": "name",
    "genes": "gene_ids",
}


def open_hdf5(files: Sequence[Location], wanted: Wanted, name: str) -> Opened:
    """Only its groups tell a file of cells from one of fields."""
    opener = function("netcdf:open_netcdf")
    with suppress(OSError), opened(files[0]) as file:
        if _count_groups(file) or "anndata" in str(file.attrs.get("encoding-type")):
            opener = open_h5ad
    return opener(files, wanted, name)


def open_h5ad(files: Sequence[Location], wanted: Wanted, name: str) -> xr.Dataset:
    parts = []
    for place in files:
        with opened(place) as file:
            if isinstance(file.get("obs"), h5py.Dataset):
                raise ValueError(
                    f"{place.name} is in the layout of anndata 0.6. Pass anndata.read_h5ad(path) "
                    "instead, or write that to a new file."
                )
            tree = _Hdf5Tree(place)
            read = tree.counts if _count_groups(file) else tree.cells
            parts.append(read(file, wanted, place.name))
    return (parts[0] if len(parts) == 1 else _joined(parts, files)).dataset()


def _count_groups(file: h5py.File) -> list[str]:
    """Cell Ranger has one called "matrix", and before version 3 had one for each genome."""
    groups = (key for key in file if isinstance(file.get(key), h5py.Group))
    return [key for key in groups if {"barcodes", "indptr"} <= set(file[key])]


def backing(node: Any) -> Reader:
    """The matrix at a group or dataset of a file that its owner has open."""
    tree = _Hdf5Tree(locate(node.file.filename))
    if node.file.mode != "r":
        node.file.flush()
    return tree.matrix(node, tree.describe(node))


class _Hdf5Tree(Tree):
    def __init__(self, place: Location) -> None:
        self._place = place

    def children(self, group: Any, names: Iterable[str], others: bool = False) -> dict[str, Any]:
        return {name: group[name] for name in (group if others else names) if name in group}

    def attrs(self, node: Any) -> dict[str, Any]:
        """R's writers store text as bytes, and a single name as a list of one."""
        found = {key: np.ravel(value).tolist() for key, value in node.attrs.items()}
        found = {k: [v.decode() if isinstance(v, bytes) else v for v in found[k]] for k in found}
        return {k: v[0] if k in _SINGLE and v else v for k, v in found.items()}

    def reader(self, array: Any, of_entries: bool = False) -> Reader:
        return Hdf5Reader(self._place, array)

    def labels(self, array: Any) -> np.ndarray:
        check_labels(array.shape, array.dtype.itemsize, self.describe(array))
        is_text = h5py.check_string_dtype(array.dtype)
        values = (array.asstr("utf-8", "replace") if is_text else array)[...]
        if "categories" not in array.attrs:
            return values
        # As anndata 0.7 wrote a categorical column, in many a published file.
        return self.decoded(array, values, self.labels(array.file[array.attrs["categories"]]))

    def describe(self, node: Any) -> str:
        return f"{node.name.lstrip('/')} of {self._place.name}"

    def counts(self, file: h5py.File, wanted: Wanted, name: str) -> Cells:
        """Cell Ranger's matrix as X. Antibodies, guides and peaks beside genes are left out."""
        groups = _count_groups(file)
        key, *_ = choose(None if wanted == ["X"] else wanted, groups, name, groups)
        group = file[key]
        paths = {column: path for path, column in _FEATURES.items() if path in group}
        genes = {column: self.labels(group[path]) for column, path in paths.items()}
        names, cells = genes.pop("name"), self.labels(group["barcodes"])
        data, indices, indptr = (self.reader(group[key]) for key in ("data", "indices", "indptr"))
        # Its columns are cells, so it is the CSR matrix of cells × genes.
        matrix: Reader = SparseReader(data, indices, indptr, (len(cells), len(names)), 0, name)
        matrix.dtype = np.dtype(np.float32)
        kept = np.flatnonzero(genes.get("feature_types") == "Gene Expression")
        if 0 < len(kept) < len(names):
            matrix, names = Selection(matrix, [range(len(cells)), kept]), names[kept]
            genes = {column: values[kept] for column, values in genes.items()}
        return Cells({"X": matrix}, {"obs": Table(cells, {}), "var": Table(names, genes)})


def _joined(parts: list[Cells], files: Sequence[Location]) -> Cells:
    """The cells of each file in turn, with the genes and the columns of obs that all have."""
    if any(part.matrices.keys() != parts[0].matrices.keys() for part in parts):
        raise ValueError(
            "The files hold different matrices. Name one that all have with variable=."
        )
    obs = [part.tables["obs"] for part in parts]
    names = [PurePosixPath(file.name).stem for file in files]
    names = names if len(set(names)) == len(names) else [file.name for file in files]
    columns = {"file": np.repeat(np.array(names, object), [len(table.index) for table in obs])}
    for key in obs[0].columns:
        if all(key in table.columns for table in obs):
            columns[key] = np.concatenate([table.columns[key] for table in obs])
    tables, orders = {"obs": Table(np.concatenate([table.index for table in obs]), columns)}, {}
    for key in parts[0].tables.keys() - {"obs"}:
        tables[key], orders[key] = _shared_genes([part.tables[key] for part in parts], files)
    matrices = {}
    for path in parts[0].matrices:
        readers = [part.matrices[path] for part in parts]
        if not (genes := genes_of(path)) and len({reader.shape[1] for reader in readers}) > 1:
            raise ValueError(f"The files' {path} differ in width. Open each by itself.")
        order = orders[genes] if genes else [np.arange(readers[0].shape[1])] * len(parts)
        matrices[path] = StackedReader(readers, order)
    return Cells(matrices, tables)


def _shared_genes(tables: list[Table], files: Sequence[Location]) -> tuple[Table, list[np.ndarray]]:
    """The first file's table of the genes that all have, and where those stand in each file."""
    indexes = [pd.Index(table.index) for table in tables]
    if all(index.equals(indexes[0]) for index in indexes):
        return tables[0], [np.arange(len(indexes[0]))] * len(tables)
    for index, file in zip(indexes, files, strict=True):
        if not index.is_unique:
            raise ValueError(
                f"The files' genes differ, and cannot be matched because {file.name} has "
                f"{index[index.duplicated()][0]!r} twice. Use var_names_make_unique on each."
            )
    shared = reduce(lambda left, right: left[left.isin(right)], indexes)
    if not len(shared):
        raise ValueError(
            f"No gene is in all the files: the first has {list(indexes[0][:2])}, and the last "
            f"{list(indexes[-1][:2])}. Name the genes alike in each."
        )
    if len(shared) < (most := max(map(len, indexes))):
        warnings.warn(
            f"Only the {len(shared):,} genes that every file has are opened. One has {most:,}.",
            stacklevel=2,
        )
    orders = [index.get_indexer(shared) for index in indexes]
    columns = {key: values[orders[0]] for key, values in tables[0].columns.items()}
    return Table(tables[0].index[orders[0]], columns), orders
