"""KeepFeatures learns from packed genotypes without unpacking them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ppca_dask import PPCA, open_data
from ppca_dask.preprocessing import KeepFeatures


@pytest.mark.parametrize("weighted", [False, True])
def test_frequencies_and_missing_shares(data_dir, weighted):
    calls = open_data(data_dir / "hapmap3.bed")[:, :1500]
    weights = np.arange(len(calls)) % 3 if weighted else None
    step = KeepFeatures(max_missing=0.002, min_maf=0.2)
    model = PPCA(2, scale="binomial", preprocess=[step]).fit(calls, sample_weight=weights)
    x = calls.values.astype(float).repeat(1 if weights is None else weights, axis=0)
    common = abs(np.nanmean(x, axis=0) / 2 - 0.5) <= 0.3 + 1e-12
    assert_array_equal(model.mean_.notnull(), common & (np.isnan(x).mean(axis=0) <= 0.002))
