import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers have a core each, and BLAS's idle threads would spin on the others'.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    threadpool_limits(1, "blas")

settings.register_profile(
    "quick", derandomize=True, max_examples=25, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, which is kept outside the project."""
    folder = os.environ.get("PPCA_DASK_TEST_DATA")
    if not folder:
        pytest.skip("PPCA_DASK_TEST_DATA does not name the folder of real data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(data_dir):
    return json.loads((data_dir / "reference.json").read_text())
