"""Pictures of a fitted model. They need matplotlib, which the ``plot`` extra installs."""

from ppca_dask.plots.filling import fill_summary
from ppca_dask.plots.genome import genome_loadings
from ppca_dask.plots.maps import component_maps
from ppca_dask.plots.overview import summary
from ppca_dask.plots.scatter import score_scatter
from ppca_dask.plots.series import score_series
from ppca_dask.plots.spectrum import scree

__all__ = [
    "component_maps",
    "fill_summary",
    "genome_loadings",
    "score_scatter",
    "score_series",
    "scree",
    "summary",
]
