import numpy as np
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from ppca_dask.sources.cf.times import decode_together


@st.composite
def counted_times(draw):
    epoch = draw(
        st.datetimes(np.datetime64("1850-01-01T00").item(), np.datetime64("2100-01-01T00").item())
    )
    step = draw(st.sampled_from(["days", "hours", "seconds"]))
    numbers = draw(st.lists(st.integers(-48_000, 48_000), min_size=1, max_size=3))
    return np.divide(numbers, 4), f"{step} since {epoch.replace(microsecond=0)}"


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(counted_times(), min_size=1, max_size=4), st.sampled_from(["standard", "julian"]))
def test_times_from_many_epochs_are_those_that_xarray_decodes(parts, calendar):
    coded = [xr.Variable("t", x, {"units": units, "calendar": calendar}) for x, units in parts]
    for variable, found in zip(coded, decode_together(coded), strict=True):
        expected = xr.decode_cf(xr.Dataset({"v": variable})).v.variable
        xr.testing.assert_identical(found, expected)
        assert found.encoding["units"] == expected.encoding["units"]
