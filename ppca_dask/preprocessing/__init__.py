"""Steps that are fitted with a model, saved with it, and applied to all later data.

A saved model may name the steps that are imported here, and no others.
"""

from ppca_dask.preprocessing.anomalies import Anomalies
from ppca_dask.preprocessing.detrend import Detrend
from ppca_dask.preprocessing.highly_variable import HighlyVariable
from ppca_dask.preprocessing.keep_features import KeepFeatures
from ppca_dask.preprocessing.log import Log
from ppca_dask.preprocessing.log_normalize import LogNormalize
from ppca_dask.preprocessing.standardize import Standardize

__all__ = [
    "Anomalies",
    "Detrend",
    "HighlyVariable",
    "KeepFeatures",
    "Log",
    "LogNormalize",
    "Standardize",
]
