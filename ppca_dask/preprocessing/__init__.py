"""Steps that are fitted with a model, saved with it, and applied to all later data."""

from ppca_dask.preprocessing.anomalies import Anomalies
from ppca_dask.preprocessing.detrend import Detrend
from ppca_dask.preprocessing.keep_features import KeepFeatures
from ppca_dask.preprocessing.log import Log

# A saved model may name these, and no others.
__all__ = ["Anomalies", "Detrend", "KeepFeatures", "Log"]
