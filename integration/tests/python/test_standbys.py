"""Several addresses: finding the leader, following it, and what is and is not sent again."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Timer

import grpc
import pytest

import tieout
from harness.certificates import Certificates
from harness.ports import HeldPort
from harness.service import Service
from harness.waiting import BOUND_SECONDS, until
from tests import wire
from tests.pipeline import CHECK, HOUR, START
from tests.python.conftest import CLEAN, FAULTY, SOURCE
from tests.python.stand_ins import NOT_LEADER, Node
from tests.python.test_gate_waiting import tomorrow
from tieout import _ingest, _routes
from tieout._messages import GateRequest
from tieout._protobuf import decode

pytestmark = pytest.mark.xdist_group("python")
FATES = ["standby", "frozen"]
TOKEN = "admin-0123456789abcdef"


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(_routes, "PROBE_SECONDS", 1.0)
    monkeypatch.setattr(_routes, "WATCH_SECONDS", 0.1)
    monkeypatch.setattr(_routes, "PAUSE_SECONDS", 0.05)


@pytest.fixture
def node(books):
    with ExitStack() as stack:
        yield lambda role: stack.enter_context(Node(books.service, role))


@pytest.fixture
def dead():
    port = HeldPort()
    yield f"127.0.0.1:{port.number}"
    port.release()


class Pair:
    def __init__(self, node):
        self.old, self.new = node("leader"), node("standby")
        self.addresses = [self.old.address, self.new.address]
        self.client = tieout.connect(self.addresses)

    def fail_over(self, fate):
        self.old.role, self.new.role = fate, "leader"

    def fail_over_during_the_call(self, fate):
        self.old.then = lambda: self.fail_over(fate)


@pytest.fixture
def pair(node):
    pair = Pair(node)
    with pair.client:
        yield pair


def test_the_leader_is_found_in_a_list_a_string_or_the_environment(books, node, dead, monkeypatch):
    # One after the other, the frozen address would take longer than the test may.
    monkeypatch.setattr(_routes, "PROBE_SECONDS", BOUND_SECONDS)
    addresses = [node("frozen").address, dead, node("standby").address, books.service.address]
    monkeypatch.setenv("TIEOUT_SERVER", ",".join(addresses))
    started = time.monotonic()
    for server in (addresses, tuple(addresses), ", ".join(addresses), None):
        with tieout.connect(server) as client:
            assert client.gated(CHECK, CLEAN, FAULTY).num_rows == 6
            assert repr(client) == f"<tieout.Client of grpc://{',grpc://'.join(addresses)}>"
    assert time.monotonic() - started < BOUND_SECONDS
    with pytest.raises(tieout.InvalidError, match="closed"):
        client.status()


def test_bad_lists_are_refused(dead, tmp_path):
    for server, settings, message in [
        ([], {}, "one or more"),
        ([dead, 7470], {}, "one or more"),
        (dead.encode(), {}, "one or more"),
        (f"{dead},", {}, "host:port"),
        ([dead, "no-port"], {}, "host:port"),
        ([dead, dead], {"leader_wait": -1}, "not a duration"),
        ([dead, f"grpc://{dead}"], {"tls_ca": tmp_path}, f"grpc://{dead} is not encrypted"),
    ]:
        with pytest.raises(tieout.InvalidError, match=message):
            tieout.connect(server, **settings)


@pytest.mark.parametrize("leader_wait", [0, 1.5])
def test_with_no_leader_the_error_names_each_address_and_why(node, dead, leader_wait):
    standby, frozen = node("standby").address, node("frozen").address
    started = time.monotonic()
    with pytest.raises(tieout.UnavailableError) as raised:
        tieout.connect([standby, frozen, dead], leader_wait=leader_wait)
    assert time.monotonic() - started >= leader_wait
    heading, *reasons = str(raised.value).split("\n  ")
    assert heading == f"no leader was found within {leader_wait} s:"
    assert reasons[:2] == [f"grpc://{standby}: {NOT_LEADER}", f"grpc://{frozen}: did not answer within 1 s"]
    assert reasons[2].startswith(f"grpc://{dead}: failed to connect")


def test_a_leader_is_waited_for(pair):
    pair.old.role = "standby"
    Timer(0.5, pair.fail_over, ["standby"]).start()
    assert pair.client.status().version


def test_one_address_waits_only_when_asked_to(node):
    only = node("standby")
    with pytest.raises(tieout.UnavailableError, match=f"^{NOT_LEADER}$"):
        tieout.connect([only.address])
    assert len(only.peers) == 1
    Timer(0.3, setattr, [only, "role", "leader"]).start()
    tieout.connect(only.address, leader_wait="1m").close()


def test_one_address_connects_anew_after_a_standbys_answer(node):
    """It may be a load balancer's, which sends only new connections to the new leader."""
    only = node("leader")
    with tieout.connect(only.address) as client:
        before, only.role = client._connection.route._channel, "standby"
        with pytest.raises(tieout.UnavailableError, match=f"^{NOT_LEADER}$"):
            client.status()
        only.role = "leader"
        assert client.status().version
        assert client._connection.route._channel is not before


def test_a_bad_token_is_raised_at_once_and_tls_covers_every_address(dead, tmp_path):
    with Service(tmp_path, tls=Certificates(tmp_path)) as service:
        access = {"tokens": {"admin": {"token": TOKEN, "role": "admin"}}, "tls": service.tls.settings}
        service.configure({"checks": {}, "access": access})
        service.start()
        settings = {"tls_ca": service.tls.authority, "leader_wait": "1d"}
        with pytest.raises(tieout.UnauthenticatedError):
            tieout.connect([dead, service.address], token="not-one-of-the-tokens", **settings)
        with tieout.connect([dead, service.address], token=TOKEN, **settings) as client:
            assert client.status().version


@pytest.mark.parametrize("fate", FATES)
def test_the_next_call_goes_to_the_new_leader_even_if_it_changes_something(pair, fate):
    pair.fail_over(fate)
    assert pair.client.test_alerts().receivers
    assert (len(pair.old.calls), len(pair.new.calls)) == (0, 1)


def test_a_change_that_a_standby_refused_goes_to_the_leader(node):
    """The lease ends between the probe and the call. The refusal is a bare gRPC status, as the service's is."""
    leader = node("standby")

    def refuse(_, context):
        leader.role, refused[:] = "leader", [True]
        context.abort(grpc.StatusCode.UNAVAILABLE, NOT_LEADER)

    refused = []
    methods = {
        "ListActions": grpc.unary_stream_rpc_method_handler(lambda *call: refuse(*call) if refused else iter([])),
        "DoAction": grpc.unary_stream_rpc_method_handler(refuse),
    }
    with ThreadPoolExecutor(2) as threads:
        server = grpc.server(
            threads, [grpc.method_handlers_generic_handler("arrow.flight.protocol.FlightService", methods)]
        )
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            with tieout.connect([address, leader.address]) as client:
                assert client.test_alerts().receivers
        finally:
            server.stop(0).wait()
    assert (refused, len(leader.calls)) == ([True], 1)


@pytest.mark.parametrize("fate", FATES)
def test_a_change_that_reached_a_leader_is_not_sent_again(pair, fate):
    pair.fail_over_during_the_call(fate)
    with pytest.raises(tieout.UnavailableError, match=f"{pair.old.address} and may have been carried out"):
        pair.client.test_alerts()
    assert (len(pair.old.calls), pair.new.calls) == (1, [])
    assert pair.client.status().version


def test_only_actions_that_change_nothing_are_sent_again(pair, monkeypatch):
    sent = []

    def drop(_connection, _channel, asked, *_):
        sent.append(asked.type)
        raise tieout.UnavailableError("Socket closed")

    monkeypatch.setattr("tieout._connection.Connection.act_on", drop)
    client, span, why = pair.client, (CHECK, CLEAN, FAULTY), {"reason": "why"}
    reads = [client.status, client.verify_audit, lambda: client.replay(1)]
    reads += [lambda call=call: call(*span) for call in (client.gate, client.report, client.repair)]
    changes = [
        client.test_alerts,
        lambda: client.accept(CHECK, CLEAN, "o-1", **why),
        lambda: client.revoke(1, **why),
        lambda: client.ack(1, **why),
        lambda: client.forget(CHECK, "0", **why),
        lambda: client.pause(CHECK, "1h", **why),
        lambda: client.resume(CHECK, **why),
        lambda: client.freeze(CHECK, CLEAN, **why),
        lambda: client.repair(*span, apply=True, **why),
        lambda: client.recheck(CHECK, CLEAN),
        lambda: client.recheck_range(*span),
        lambda: client.backfill(*span),
        lambda: client.cancel_backfill(1),
        lambda: client.resume_backfill(1),
    ]
    # A leader that stays the leader gets a read twice, and no more.
    for calls, count in ((reads, 2), (changes, 1)):
        for call in calls:
            sent.clear()
            with pytest.raises(tieout.UnavailableError, match="Socket closed"):
                call()
            assert len(sent) == count, sent


def test_a_read_that_ends_every_leader_is_given_up(pair):
    def swap():
        pair.old.role, pair.new.role = pair.new.role, pair.old.role

    pair.old.then = pair.new.then = swap
    with pytest.raises(tieout.UnavailableError, match="the lease ended"):
        pair.client.status()
    assert len(pair.old.calls + pair.new.calls) == _routes.MAX_SENDS


@pytest.mark.parametrize("fate", FATES)
def test_a_query_starts_again_and_gives_each_row_once(pair, fate):
    pair.fail_over_during_the_call(fate)
    assert pair.client.sql("SELECT value FROM range(30000)")["value"].to_pylist() == [*range(30000)]
    assert pair.new.role == "leader"


@pytest.mark.parametrize("fate", FATES)
def test_a_stream_that_has_given_rows_fails(pair, fate):
    pair.fail_over_during_the_call(fate)
    with pair.client.stream("SELECT value FROM range(30000)") as batches:
        assert batches.read_next_batch().num_rows
        with pytest.raises(tieout.UnavailableError):
            batches.read_all()


@pytest.mark.parametrize("fate", FATES)
def test_ingest_goes_on_from_the_first_row_that_was_not_acknowledged(pair, fate, monkeypatch):
    monkeypatch.setattr(_ingest, "MAX_BATCH_ROWS", 2)
    pair.fail_over_during_the_call(fate)
    rows = [wire.failure(f"{fate}-{number}", check_name="standbys") for number in range(5)]
    assert pair.client.send_failures(rows) == tieout.PutAck(5, 5, 0)
    assert [[len(batch) for batch in each.calls] for each in (pair.old, pair.new)] == [[2], [2, 1]]


@pytest.mark.parametrize("fate", FATES)
def test_reconcile_is_answered_by_the_new_leader(pair, fate):
    start = START + 600 * HOUR
    pair.fail_over_during_the_call(fate)
    close = {"check_name": "scratch", "window_start": start, "window_end": start + HOUR, "watermark": start + HOUR}
    answers = pair.client.reconcile([close])
    assert (answers["state"].to_pylist(), pair.new.role) == (["passed"], "leader")


def test_a_gate_is_asked_again_for_what_is_left_of_its_wait(pair):
    pair.fail_over_during_the_call("frozen")
    assert pair.client.gate(CHECK, CLEAN, FAULTY, wait="10m").complete
    first, second = (decode(GateRequest, each.calls[0].body.to_pybytes()) for each in (pair.old, pair.new))
    assert first.wait_seconds == 600
    assert 600 - BOUND_SECONDS < second.wait_seconds < 599


def test_a_slow_call_is_left_with_a_leader_that_has_two_names(node):
    first, second = node("leader"), node("standby")
    with tieout.connect([first.address, second.address]) as client:
        second.role = "leader"
        with pytest.raises(tieout.RefusedError):
            client.gate(CHECK, *tomorrow(), wait=0.6)
    assert (len(first.calls), second.calls) == (1, [])


def test_a_call_leaves_a_frozen_leader_whose_address_another_has_taken(node):
    """As when a pod is replaced, or a load balancer turns to the new leader. The old connection stays open."""
    old, new = node("leader"), node("leader")
    with tieout.connect(old.address, leader_wait="1m") as client:
        route, dial = client._connection.route, client._connection.route._dial
        route._dial = lambda location: _routes.Channel(location, dial(f"grpc://{new.address}").flight)
        old.then = lambda: setattr(old, "role", "frozen")
        assert client.status().version
    assert (len(old.calls), len(new.calls)) == (1, 1)


def test_a_call_to_a_frozen_leader_ends_when_nobody_takes_over(node):
    frozen = node("leader")
    frozen.then = lambda: setattr(frozen, "role", "frozen")
    client = tieout.connect([frozen.address, node("standby").address], leader_wait=0.5)
    with client, pytest.raises(tieout.UnavailableError, match=r"^no leader was found within 0\.5 s"):
        client.status()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=lambda number: number.name)
def test_a_waiting_gate_outlives_a_real_service(books, node, tmp_path, number):
    start, new = START + (700 + number) * HOUR, node("standby")
    with Service(tmp_path) as old, ThreadPoolExecutor() as threads, ExitStack() as stack:
        configuration = (books.service.folder / "tieout.yaml").read_text()
        old.configure(configuration.replace('"path": "."', f'"path": "{books.service.folder}"'))
        old.start()
        client = stack.enter_context(tieout.connect([old.address, new.address]))
        waiting = threads.submit(client.gate, "scratch", start, start + HOUR, wait="1m")
        time.sleep(0.5)
        assert not waiting.done()
        if number == signal.SIGSTOP:
            stack.enter_context(old.frozen())
        else:
            old.stop(number)
        new.role = "leader"
        until("the gate to be asked again", lambda: new.calls or waiting.done())
        books.close(start, "scratch")
        assert waiting.result().complete


def test_threads_that_share_a_client_all_follow(pair):
    def ask(number):
        if number == 4:
            pair.fail_over("standby")
        return pair.client.sql("SELECT ? AS n", [number])["n"][0].as_py()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(12))) == [*range(12)]


def test_a_program_ends_without_waiting_for_its_probes(books, node):
    addresses = [node("frozen").address, node("standby").address, books.service.address]
    program = f"import tieout; tieout._routes.PROBE_SECONDS = 600; tieout.connect({addresses}).status()"
    done = subprocess.run(
        [sys.executable, "-c", program], env={"PYTHONPATH": str(SOURCE)}, capture_output=True, timeout=BOUND_SECONDS / 2
    )
    assert (done.returncode, done.stderr) == (0, b"")
