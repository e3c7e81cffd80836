"""Steps that are fitted with a model, saved with it, and applied to all later data.

A saved model may name the steps that are imported here, and no others.
"""

from ppca_dask.preprocessing.anomalies import Anomalies
from ppca_dask.preprocessing.detrend import Detrend
from ppca_dask.preprocessing.keep_features import KeepFeatures
from ppca_dask.preprocessing.log import Log

__all__ = ["Anomalies", "Detrend", "KeepFeatures", "Log"]
