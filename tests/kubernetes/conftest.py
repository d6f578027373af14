import pytest

from tests.kubernetes.cluster import cluster_in
from tests.kubernetes.release import Release


@pytest.fixture(autouse=True)
def _kept_together(db):
    """pytest-django runs the tests that use the database apart from the rest, which would start the cluster twice."""


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with cluster_in(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def release(cluster, binaries, postgres_server):
    """Installed and migrated, with no process running. Its gateways have a lease, and all wait long for the stores."""
    settings = {"VAULT_TIMEOUT": 60, "PROMETHEUS_TIMEOUT": 60, "REPLICA_SILENCE_SECONDS": 600, "JOB_LOCK_SECONDS": 600}
    with Release(cluster, binaries, postgres_server) as release:
        yield release.install(settings=settings, gateway={"leaseSeconds": 900})
