"""What a standby answers, how clients find the leader, and what a new leader knows."""

from http import HTTPStatus

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from pyarrow import flight

import tieout as package
from databases.aws import Minio
from databases.server import PASSWORD_MARK
from harness.binary import tieout
from harness.ports import HeldPort
from harness.service import CHANNEL_OPTIONS
from harness.standbys import NOT_THE_LEADER, Cluster, SharedLedger
from harness.waiting import BOUND_SECONDS, until
from tests import wire
from tests.pipeline import CHECK, END, START, check, ids
from tests.standby.books import Books, events_of, failures
from tests.test_operations import promtool

pytestmark = pytest.mark.xdist_group("standby")
TOKENS = {role: f"{role}-0123456789abcdef" for role in ("admin", "ingest")}


def with_tokens(**tokens):
    return {"checks": {}, "access": {"tokens": {role: {"token": tokens[role], "role": role} for role in tokens}}}


def health(member, name):
    with grpc.insecure_channel(member.address, CHANNEL_OPTIONS) as channel:
        return HealthStub(channel).Check(HealthCheckRequest(service=name), timeout=BOUND_SECONDS).status


def test_a_standby_is_healthy_but_not_ready_and_does_nothing_with_a_call(cluster, ledger):
    leader, standby = cluster.start(2)
    for member, line in ((leader, "ready"), (standby, "standing by")):
        assert member.process.lines() == [f"tieout is {line}: flight={member.location} http={member.http}"]
        assert member.fetch("/-/healthy").status == HTTPStatus.OK
    assert [member.fetch("/-/ready").status for member in (leader, standby)] == [200, 503]
    assert [health(member, "") for member in (leader, standby)] == [
        HealthCheckResponse.SERVING,
        HealthCheckResponse.NOT_SERVING,
    ]

    assert leader.metrics()["tieout_leader"] == 1
    shown = {name.partition("{")[0].removeprefix("tieout_"): value for name, value in standby.metrics().items()}
    assert shown == {"leader": 0, "standby_following": 1, "config_valid": 1, "build_info": 1}
    promtool("check", "metrics", text=standby.fetch("/metrics").text)

    for reply in (standby.fetch("/"), standby.fetch("/api/v1/sql", {"sql": "SELECT 1"})):
        assert (reply.status, NOT_THE_LEADER in reply.text) == (HTTPStatus.SERVICE_UNAVAILABLE, True), reply
    for call in (
        lambda: standby.client.do_get(flight.Ticket(b"SELECT 1"), standby.options()).read_all(),
        lambda: standby.client.list_actions(standby.options()),
        lambda: wire.put(standby, "failures", failures("e-1")),
    ):
        with pytest.raises(flight.FlightUnavailableError, match=f"message: {NOT_THE_LEADER}"):
            call()
    assert events_of(leader) == []
    ((epoch, holder),) = ledger.execute("SELECT epoch, holder FROM tieout_lease")
    assert (epoch, leader.address in holder) == (1, True)


def test_grpc_health_of_the_flight_service_by_name_is_not_serving_in_a_standby(cluster):
    _, standby = cluster.start(2)
    assert health(standby, "arrow.flight.protocol.FlightService") == HealthCheckResponse.NOT_SERVING


def test_a_standby_asks_for_a_token_for_its_metrics_as_the_leader_does_and_follows_an_edit_of_them(cluster):
    cluster.configure(with_tokens(**TOKENS))
    leader, standby = cluster.add(), cluster.add()
    leader.start()
    cluster.leader()
    standby.start()

    def status(member, token):
        with member.calling_with(token):
            return member.fetch("/metrics").status

    for member in (leader, standby):
        assert [status(member, token) for token in (None, "wrong", TOKENS["ingest"], TOKENS["admin"])] == [
            401,
            401,
            403,
            200,
        ]
        assert member.fetch("/-/healthy").status == HTTPStatus.OK

    cluster.configure(with_tokens(admin="another-0123456789abcdef"))
    until("the new token to be taken", lambda: status(standby, "another-0123456789abcdef") == HTTPStatus.OK)
    assert status(standby, TOKENS["admin"]) == HTTPStatus.UNAUTHORIZED


def test_a_standby_leads_with_the_last_valid_configuration_that_it_saw(cluster):
    leader, standby = cluster.start(2)

    def wait_for(valid):
        until("the edit to be judged", standby.metrics, lambda metrics: metrics["tieout_config_valid"] == valid)

    cluster.configure("checks: [")
    wait_for(0)
    books = Books(standby)
    wait_for(1)
    books.configure(check(window="soon"))
    wait_for(0)
    leader.stop()
    assert cluster.leader() is standby
    assert books.reconcile()["state"] == "passed"
    until("the refusal to show", standby.metrics, lambda metrics: metrics["tieout_config_valid"] == 0)


def test_sigterm_hands_the_lease_over_and_clients_with_every_address_follow(cluster, ledger):
    books = Books(cluster.add())
    first, second = books.service, cluster.add()
    first.start()
    cluster.leader()
    second.start()
    books.fill()
    nobody = HeldPort()
    addresses = f"127.0.0.1:{nobody.number},{second.address},{first.address}"

    def count():
        query = ["sql", "SELECT count(*) AS held FROM failures", "--format", "json"]
        done = tieout(*query, cwd=cluster.folder, env={"TIEOUT_SERVER": addresses})
        assert done.code == 0, done
        return done.stdout

    before = count()
    with package.connect(addresses) as client:
        assert client.failures(CHECK).num_rows == 3
        assert first.stop() == 0
        assert count() == before
        assert ids(client.gated(CHECK, START, END).to_pylist()) == ids(books.good)
        books.are_whole_in(cluster.leader())

        first.start()
        assert second.stop() == 0
        assert client.send_failures(failures("e-3", "e-4")).stored == 1
    assert (cluster.leader(), ledger.epoch()) == (first, 3)
    assert events_of(first) == ["e-1", "e-2", "e-3", "e-4"]
    nobody.release()


def test_sigterm_stops_a_standby_and_leaves_the_leader_be(cluster, ledger):
    leader, standby = cluster.start(2)
    assert standby.stop() == 0
    assert wire.put(leader, "failures", failures("e-1"))[0]["stored"] == 1
    assert ledger.epoch() == 1


def test_a_process_that_cannot_reach_postgresql_stands_by_and_says_why(cluster, ledger):
    member, nobody = cluster.add(), HeldPort()
    member.env["TIEOUT_LEDGER"] = ledger.url(nobody.number)
    member.start()
    assert (member.leads(), member.metrics()["tieout_standby_following"]) == (False, 0)
    assert "cannot be reached" in member.log()
    assert PASSWORD_MARK not in member.log()
    nobody.release()


@pytest.mark.alone
def test_a_process_with_an_empty_data_folder_takes_over_with_every_file_from_s3(postgres, tmp_path):
    with Minio(tmp_path) as minio, Cluster(tmp_path, SharedLedger(postgres, minio), "--lease", "5s") as cluster:
        books = Books(first := cluster.add())
        first.start()
        cluster.leader()
        books.fill()
        first.kill()
        assert {name.partition("/")[0] for name in cluster.ledger.files()} == {"ledger-id", "saved", "failures"}

        (second,) = cluster.start()
        books.are_whole_in(second)
        done = tieout("backup", "copied", cwd=tmp_path, env=cluster.ledger.env)
        assert done.code == 0, done
        assert len(list(tmp_path.glob("copied/saved/*/*"))) >= 4
        assert PASSWORD_MARK not in first.log() + second.log() + second.command("status").stdout
