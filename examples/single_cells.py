"""From raw counts to principal components, with a matrix that is never made dense as a whole.

python single_cells.py                        # on cells that the example makes
python single_cells.py raw.h5ad cell_type     # on your own raw counts, coloured by a column
"""

import sys
from tempfile import TemporaryDirectory

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from ppca_dask import PPCA, open_data, plots, write_table
from ppca_dask.preprocessing import HighlyVariable, LogNormalize, Standardize


def make_cells(path, n_cells=1500, n_genes=400):
    """Counts of three cell types, each with forty marker genes."""
    random = np.random.default_rng(0)
    kind = np.arange(n_cells) % 3
    is_marker = np.arange(n_genes) // 40 == kind[:, None]
    counts = random.poisson(np.where(is_marker, 1.5, 0.1))
    cells = pd.DataFrame(
        {"cell_type": pd.Categorical.from_codes(kind, ["B", "NK", "T"])},
        index=[f"cell{number}" for number in range(n_cells)],
    )
    anndata.AnnData(sparse.csr_matrix(counts), cells).write_h5ad(path)
    return path


def analyse(path, label=None):
    cells = open_data(path)
    steps = [LogNormalize(1e4), HighlyVariable(2000), Standardize(clip=10)]
    model = PPCA(n_components=10, preprocess=steps).fit(cells)
    print(model.summary())

    scores = model.project(cells).compute()
    write_table(scores, "cells.csv", overwrite=True)
    plots.score_scatter(scores, color=label).figure.savefig("cells.png")
    print("Wrote cells.csv and cells.png")


if len(sys.argv) > 1:
    analyse(*sys.argv[1:3])
else:
    with TemporaryDirectory() as folder:
        analyse(make_cells(f"{folder}/cells.h5ad"), "cell_type")
