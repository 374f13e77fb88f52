"""Each connector has one service. It is started with a check for each test that is to run on that connector."""

import pytest

from harness.binary import tieout_binary
from harness.service import Service
from tests.conformance.connectors import CONNECTORS, Systems
from tests.conformance.pairs import Pair
from tests.databases.checks import ENVIRONMENT
from tests.databases.stores import ROLES

# One worker runs all of a connector's tests, so that its service starts once.
EACH_CONNECTOR = [pytest.param(name, marks=pytest.mark.xdist_group(f"conformance-{name}")) for name in CONNECTORS]


def pytest_configure(config):
    config.addinivalue_line("markers", "case: the rows and settings of a conformance test's pair of tables")


@pytest.fixture(scope="module")
def systems(tmp_path_factory):
    with Systems(tmp_path_factory.mktemp("systems")) as systems:
        yield systems


@pytest.fixture(scope="module", params=EACH_CONNECTOR)
def pairs(request, systems, tmp_path_factory):
    """The pairs of one connector, by the test that each is for."""
    store = CONNECTORS[request.param](systems)
    binary = tieout_binary(getattr(store, "binary_variable", "TIEOUT_BIN"))
    with Service(tmp_path_factory.mktemp(request.param), ENVIRONMENT, binary=binary) as service:
        pairs = {}
        for test in request.session.items:
            mark = test.get_closest_marker("case")
            if mark and test.callspec.params["pairs"] == request.param:
                pairs[test] = Pair(service, store, test.callspec.params["pair"], *mark.args)
        connections = {name: value for pair in pairs.values() for name, value in pair.connections.items()}
        service.configure({"connections": connections, "checks": {pair.name: pair.rule for pair in pairs.values()}})
        service.start()
        yield pairs


@pytest.fixture(params=ROLES)
def pair(request, pairs):
    """The two tables that the test's `case` describes, in a running service."""
    return pairs[request.node]
