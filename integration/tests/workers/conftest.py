"""Five workers and each server start when a test first needs them, and serve the rest."""

import pytest

from databases.aws import Minio
from databases.postgres import Postgres
from harness.workers import running
from tests.databases.stores import SqlStore
from tests.workers.comparing import ENVIRONMENT


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    with running(5, tmp_path_factory.mktemp("workers"), env=ENVIRONMENT) as workers:
        yield workers


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield SqlStore(server, "postgres")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server
