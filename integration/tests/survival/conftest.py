import resource

import pytest
from survive.shim import Shim, build

from harness.service import QueryError, Service
from harness.webhook import Webhook
from tests.pipeline import Pipeline
from tests.survival.form import SEED
from tests.survival.job import Job

MEMORY_BYTES = 2 * 2**30


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def shim(library, tmp_path):
    return Shim(library, tmp_path)


@pytest.fixture
def service(shim, tmp_path):
    """Not started yet. It runs on the shim."""
    with Service(tmp_path.resolve(), shim.environment) as service:
        yield service


@pytest.fixture
def job(service, webhook):
    return Job(Pipeline(service, webhook), SEED)


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    with Webhook() as webhook, Service(tmp_path_factory.mktemp("shared")) as service:
        yield Pipeline(service, webhook)


@pytest.fixture
def shared(shared_service):
    """One process for a module's bad input. If a test ends it, that test fails, and the next gets a new one."""
    service = shared_service.service
    if not service.http:
        shared_service.sides([], [])
        shared_service.serve()
        # If it asks for all of the machine's memory, it is the one to die.
        resource.prlimit(service.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    yield shared_service
    try:
        service.rows("SELECT 1")
    except QueryError:
        service.stop()
        service.http = ""
        pytest.fail(f"the service did not survive:\n{service.log()[-1000:]}")
