import pytest

from databases.postgres import Postgres
from harness.standbys import Cluster, SharedLedger
from tests.standby.books import LONG_LEASE


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def ledger(postgres, tmp_path):
    return SharedLedger(postgres, tmp_path / "storage")


@pytest.fixture
def cluster(ledger, tmp_path):
    """It has no members yet, and no checks."""
    with Cluster(tmp_path, ledger, *LONG_LEASE) as cluster:
        cluster.configure({"checks": {}})
        yield cluster
