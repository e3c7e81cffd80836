"""VCF Zarr's call_DS."""

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, open_data
from ppca_dask.cli import main
from tests.estimators.test_genomics import cohort, genotypes

nan = np.nan
MISSING, FILL = 0x7F800001, 0x7F800002


def floats(values):
    """With -1 and -2 as the NaNs that stand for a missing value and for padding."""
    stored = np.array(values, "f4")
    missing, padding = stored == -1, stored == -2
    stored.view("u4")[missing], stored.view("u4")[padding] = MISSING, FILL
    return stored


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encode", [floats, lambda values: np.array(values, "i1")])
def test_alternates_are_added_and_padding_is_not_a_gap(tmp_path, encode):
    stored = [[[1, -2], [-1, -2], [2, -2]], [[1, 1], [-1, -1], [1, -1]], [[0, 1], [-2, -2], [0, 0]]]
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    group.create_array("call_DS", data=encode(stored), chunks=(2, 2, 1))
    expected = np.array([[1, nan, 2], [2, nan, nan], [1, nan, 0]], "f4").T
    assert_array_equal(open_data(tmp_path).values.astype(float), expected)
    assert_array_equal(open_data(tmp_path)[1:, ::2], expected[1:, ::2])
    group.create_array("call_DS", data=encode(stored)[..., 0], overwrite=True)
    assert_array_equal(open_data(tmp_path).values.T.astype(float)[0], [1, nan, 2])


def test_dosages_have_the_variants_labels_and_fit_as_an_array_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = cohort(tmp_path / "c.vcz", genotypes())
    imputed = (0.9 * calls.fillna(1).values + 0.1).astype("f4")
    group = zarr.open_group("c.vcz")
    group.create_array("call_DS", data=imputed.T, chunks=(250, 50))
    assert_array_equal(open_data("c.vcz"), calls)
    for named in (open_data("c.vcz", "call_DS"), open_data("c.vcz/call_DS")):
        assert named.identical(calls.copy(data=imputed).rename("call_DS"))

    main(["fit", "c.vcz", "--variable", "call_DS", "-k", "2", "--scale", "binomial", "-o", "m"])
    main(["transform", "m", "c.vcz", "--classical", "-o", "s.csv"])
    expected = PPCA(2, scale="binomial").fit(imputed).project(imputed)
    assert_allclose(pd.read_csv("s.csv")[["PC1", "PC2"]], expected, atol=1e-3)

    del group["call_genotype"]
    assert open_data("c.vcz").equals(calls.copy(data=imputed))
    with pytest.raises(ValueError, match="Choose from: 'dosage', 'call_DS'"):
        open_data("c.vcz", "call_genotype")
