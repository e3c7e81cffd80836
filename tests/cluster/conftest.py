import dask
import pytest
from distributed import Client

from tests.cluster.support import local_cluster, task_keys, until


@pytest.fixture(scope="module")
def shared_client():
    # By default a cluster gives up on a worker that happens to be dead 15 s after a first death.
    patience = {"distributed.deploy.lost-worker-timeout": "1h"}
    with dask.config.set(patience), local_cluster() as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def client(shared_client):
    """Two worker processes, on which a test must leave nothing."""
    shared_client.wait_for_workers(2, timeout=120)
    yield shared_client
    until(lambda: not task_keys(shared_client))


@pytest.fixture(autouse=True)
def two_threads():
    """As many as the cluster has, so that both cut the data alike."""
    with dask.config.set(num_workers=2):
        yield
