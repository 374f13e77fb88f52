"""Leaders are killed, frozen and cut off, and PostgreSQL restarts, while a real Flink job and a Python client send.

`make failover` runs the long form, which alone judges how soon the gate answers again.
"""

import contextlib
import http.client
import itertools
import json
import os
import statistics
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus

import pytest

import tieout as package
from databases.postgres import Postgres
from databases.relay import Relay
from harness.binary import tieout
from harness.files import replace_parquet
from harness.flink import CHECK, START_BOUND_SECONDS, PaymentsJob, payments_check
from harness.orders import OrderMaker, write_orders
from harness.service import QueryError, call_headers, gated
from harness.standbys import Cluster, SharedLedger
from harness.waiting import BOUND_SECONDS, until
from tests import wire
from tests.pipeline import END, HOUR, START, check, ids, orders_table, pick, read
from tests.standby.books import failures
from tests.survival.job import NO_ACKNOWLEDGEMENT, payload_of

IS_LONG = os.environ.get("TIEOUT_FAILOVER") == "long"
OTHER_FAULTS = ["freeze", "cut_off", "restart_postgres", "stop_postgres"]
# The faults, by the seconds of the lease.
PLAN = {3: ["kill"] * 2 + OTHER_FAULTS}
if IS_LONG:
    PLAN = {2: ["kill"] * 50 + OTHER_FAULTS, 10: ["kill", "freeze", "cut_off"]}
PYTHON_CHECK = "sent_from_python"
PAUSE_SECONDS = 0.1

EPOCH_FALLS = """
    SELECT * FROM (
      SELECT name, version, epoch, lag(epoch) OVER (PARTITION BY name ORDER BY version, epoch DESC) AS before
      FROM tieout_rows) AS written
    WHERE epoch < before"""
OUTSIDE_THEIR_TERM = """
    WITH terms AS (
      SELECT *, lead(after_version) OVER (PARTITION BY name ORDER BY epoch) AS last_version FROM tieout_terms)
    SELECT name, id, version, epoch FROM tieout_rows LEFT JOIN terms USING (name, epoch)
    WHERE after_version IS NULL OR version <= after_version OR version > last_version"""


class Shop:
    """Gives the job an hour of orders at a time, and orders to reject. Every third hour loses one on the way."""

    def __init__(self, job, hours):
        self.job, self.maker, self.rejected = job, OrderMaker(seed=3), []
        starts = [START + HOUR * number for number in range(hours)]
        # One channel is one partition, so no order can be overtaken by the watermark.
        self.hours = {start: [self.maker.order(start + HOUR * n / 4, "card") for n in range(4)] for start in starts}
        self.lost = {start: self.hours[start][1] for start in starts[1::3]}
        self._unsent = iter(starts)
        write_orders(job.folder / "shop" / "orders" / "orders.parquet", list(itertools.chain(*self.hours.values())))

    def send_hour(self):
        """This closes the hour before."""
        start = next(self._unsent)
        self.job.send(*(order for order in self.hours[start] if order != self.lost.get(start)))

    def keep_sending(self, stop):
        while not stop.wait(PAUSE_SECONDS):
            self.rejected.append(replace(self.maker.order(START, "card"), status="SETTLED"))
            self.job.send(self.rejected[-1])


class Sender:
    """Never sends again what was acknowledged, so a row that is acknowledged and then lost stays lost."""

    def __init__(self, addresses):
        self.addresses, self.sent, self.events, self.windows = addresses, set(), set(), set()

    def keep_sending(self, stop):
        client = package.connect(self.addresses, timeout=5)
        for number in itertools.count():
            if stop.wait(PAUSE_SECONDS):
                return
            events = [f"e-{number}-{row}" for row in range(5)]
            rows = [wire.failure(event, check_name=PYTHON_CHECK, payload=payload_of(event)) for event in events]
            self.sent.update(events)
            with contextlib.suppress(package.UnavailableError, package.TimedOutError):
                client.send_failures(wire.table(*rows))
                self.events.update(events)
                if number % 10 == 0:
                    start = datetime(2010, 1, 1, tzinfo=UTC) + HOUR * number
                    close = {"window_start": start, "window_end": start + HOUR, "watermark": start + HOUR}
                    client.send_closes(wire.table({"check_name": PYTHON_CHECK, **close}))
                    self.windows.add(start)


class Faults:
    """Each returns the seconds until the gate answered: from the fault, or from PostgreSQL's return."""

    def __init__(self, cluster, relays, first_hour):
        self.cluster, self.relays, self.first_hour = cluster, relays, first_hour
        self.query = {"sql": f"SELECT order_id FROM {gated(CHECK, START, END, 'strict')}"}
        self.readers = []

    def gate_answers(self, member):
        caller = f"reader-{len(self.readers)}"
        try:
            reply = member.fetch("/api/v1/sql", self.query, call_headers(caller))
        except (OSError, http.client.HTTPException):
            return False
        if reply.status != HTTPStatus.OK:
            assert reply.status == HTTPStatus.SERVICE_UNAVAILABLE, reply
            return False
        assert ids(reply.body["rows"]) == ids(self.first_hour)
        self.readers.append(caller)
        return True

    def time_gate(self, but=None):
        started, others = time.monotonic(), [member for member in self.cluster.members if member is not but]
        while not any(map(self.gate_answers, others)):
            assert time.monotonic() < started + BOUND_SECONDS, "the gate never answered again"
            for member in others:
                member.process.require_running()
            time.sleep(PAUSE_SECONDS / 2)
        return time.monotonic() - started

    def kill(self, leader):
        leader.kill()
        waited = self.time_gate(but=leader)
        leader.start()
        return waited

    def freeze(self, leader):
        """Calls are waiting in its sockets when it wakes, so they race its finding out that the lease has gone."""
        waiting = http.client.HTTPConnection(leader.http.removeprefix("http://"), timeout=BOUND_SECONDS)
        with contextlib.closing(waiting), ThreadPoolExecutor(2) as pool:
            waiting.connect()
            with contextlib.suppress(QueryError):
                leader.rows("SELECT 1")
            with leader.frozen():
                reading = pool.submit(read, leader, START, END, "strict")
                writing = pool.submit(wire.put, leader, "failures", failures("sent to a frozen leader"))
                waiting.request("POST", "/api/v1/sql", json.dumps(self.query), {"content-type": "application/json"})
                waited = self.time_gate(but=leader)
            with contextlib.suppress(OSError):
                assert waiting.getresponse().status == HTTPStatus.SERVICE_UNAVAILABLE
            assert isinstance(reading.exception(), QueryError)
            assert isinstance(writing.exception(), NO_ACKNOWLEDGEMENT)
        assert not self.gate_answers(leader)
        return waited

    def cut_off(self, leader):
        """What it wrote meanwhile reaches PostgreSQL in the end, after its successor's writes."""
        with self.relays[leader].silent():
            waited = self.time_gate(but=leader)
            assert not leader.leads()
            assert not self.gate_answers(leader)
        return waited

    def restart_postgres(self, _):
        with self.cluster.ledger.postgres.stopped():
            pass
        return self.time_gate()

    def stop_postgres(self, leader):
        with self.cluster.ledger.postgres.stopped():
            assert not self.gate_answers(leader)
            for member in self.cluster.members:
                until(f"{member} to stand by", member.metrics, lambda now: now.get("tieout_standby_following") == 0)
        return self.time_gate()

    def settle(self):
        """Returns the leader, once each of the others could take over."""

        def role(member):
            now = member.metrics()
            return "leads" if now.get("tieout_leader") else "follows" if now.get("tieout_standby_following") else "no"

        def roles():
            return sorted(map(role, self.cluster.members))

        until("a leader, and standbys that follow", roles, lambda roles: roles == ["follows", "follows", "leads"])
        return self.cluster.leader()


def configure(cluster):
    replace_parquet(cluster.folder / "empty.parquet", orders_table([]))
    empty = {"table": "empty.parquet"}
    connections = {
        "shop": {"type": "files", "path": "shop"},
        "lake": {"type": "paimon", "warehouse": "warehouse"},
        "files": {"type": "files", "path": "."},
    }
    checks = {CHECK: payments_check(window="1h", deadline="2s"), PYTHON_CHECK: check(empty, empty)}
    cluster.configure({"connections": connections, "checks": checks})


def only_leaders_wrote(ledger):
    assert ledger.execute(EPOCH_FALLS) == []
    assert ledger.execute(OUTSIDE_THEIR_TERM) == []


def nothing_is_lost_or_doubled(rows, shop, sender, readers):
    def rejected():
        return sorted(row["key"] for row in rows(f"SELECT key FROM failures WHERE check_name = '{CHECK}'"))

    assert until("the job's failures", rejected, lambda keys: len(keys) >= len(shop.rejected)) == ids(shop.rejected)

    held = rows(f"SELECT event_id, payload FROM failures WHERE check_name = '{PYTHON_CHECK}'")
    events = Counter(row["event_id"] for row in held)
    assert sender.events <= set(events) <= sender.sent
    assert [row for row in held if row["payload"] != payload_of(row["event_id"])] == []

    recorded = rows("SELECT check_name, window_start FROM audit WHERE kind = 'close'")
    closes = Counter(pick(recorded, "check_name", "window_start"))
    assert {(CHECK, start) for start in list(shop.hours)[:-1]} <= set(closes)
    assert {(PYTHON_CHECK, start) for start in sender.windows} <= set(closes)
    assert [row for row, copies in (events + closes).items() if copies > 1] == []
    assert set(readers) <= {row["caller"] for row in rows("SELECT caller FROM reads")}


def windows_get_their_true_state(rows, shop):
    closed = list(shop.hours)[:-1]
    truth = {start: ("failed", 3) if start in shop.lost else ("passed", 4) for start in closed}

    def wrong():
        windows = rows(f"SELECT * FROM windows WHERE check_name = '{CHECK}' AND closed_by = 'job'")
        states = {window["window_start"]: (window["state"], window["target_rows"]) for window in windows}
        return {start: states.get(start) for start in truth if states.get(start) != truth[start]}

    until("every window to have its true state", wrong, lambda wrong: not wrong)
    history = rows(f"SELECT window_start, body FROM audit WHERE kind = 'window' AND check_name = '{CHECK}'")
    ever_passed = {record["window_start"] for record in history if json.loads(record["body"])["state"] == "passed"}
    assert ever_passed & set(shop.lost) == set()
    missing = rows(f"SELECT key FROM differences WHERE check_name = '{CHECK}' AND resolved_at IS NULL")
    assert sorted(row["key"] for row in missing) == ids(shop.lost[start] for start in closed if start in shop.lost)


def report(waits):
    print(
        f"\n\nUntil the gate answers again, in leases\n{'':18}{'lease':>6}{'times':>7}{'min':>7}{'median':>7}{'max':>7}"
    )
    for (fault, lease), leases in waits.items():
        figures = "".join(f"{figure(leases):7.2f}" for figure in (min, statistics.median, max))
        print(f"{fault:18}{lease:4} s{len(leases):7}{figures}")


@pytest.mark.alone
def test_nothing_is_lost_doubled_or_falsely_passed_as_leaders_come_and_go(tmp_path, capsys):
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        ledger = SharedLedger(postgres, tmp_path / "storage")
        links = [stack.enter_context(Relay(postgres, passes_closes=True)) for _ in range(3)]
        cluster = stack.enter_context(Cluster(tmp_path, ledger))
        relays = {cluster.add(): relay for relay in links}
        job = stack.enter_context(PaymentsJob(tmp_path))
        shop, sender = Shop(job, hours=2 + sum(map(len, PLAN.values()))), Sender(cluster.addresses)
        faults = Faults(cluster, relays, shop.hours[START])
        configure(cluster)
        shop.send_hour()
        shop.send_hour()
        job.start(cluster.addresses.replace(",", ",grpc://"), "--window", "1h", "--checkpoint-interval", "2s")
        until("the first rows to land", job.has_rows, bound_seconds=START_BOUND_SECONDS)

        def serve(lease):
            for member, relay in relays.items():
                member.stop()
                member.env["TIEOUT_LEDGER"] = ledger.url(relay.port)
                member.serve_options = ["--lease", f"{lease}s"]
                member.start()

        def rows(sql):
            return client.sql(sql).to_pylist()

        serve(next(iter(PLAN)))
        client = package.connect(cluster.addresses)
        until("a window to pass", lambda: client.windows(CHECK, start=START, end=END, state="passed").num_rows)

        waits, stop = defaultdict(list), threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(stop.set)
        sending = [pool.submit(source.keep_sending, stop) for source in (shop, sender)]
        for number, (lease, names) in enumerate(PLAN.items()):
            if number:
                serve(lease)
            for name in names:
                acknowledged = len(sender.events)
                until("an acknowledgement", lambda n=acknowledged: sending[1].done() or len(sender.events) > n)
                leader, epoch = faults.settle(), ledger.epoch()
                shop.send_hour()
                waits[name, lease].append(getattr(faults, name)(leader) / lease)
                assert name == "restart_postgres" or ledger.epoch() > epoch
                only_leaders_wrote(ledger)
        stop.set()
        for source in sending:
            source.result()
        if IS_LONG:
            with capsys.disabled():
                report(waits)
                print(f"{ledger.epoch()} terms; {len(shop.rejected):,} failures from Flink", end="")
                print(f" and {len(sender.events):,} from Python; {len(shop.hours) - 1} windows closed by Flink")

        windows_get_their_true_state(rows, shop)
        nothing_is_lost_or_doubled(rows, shop, sender, faults.readers)
        assert rows("SELECT * FROM failures WHERE event_id = 'sent to a frozen leader'") == []
        with pytest.raises(package.RefusedError):
            client.gated(CHECK, END, END + HOUR, mode="strict")
        only_leaders_wrote(ledger)
        for done in (
            cluster.command("audit", "verify"),
            tieout("audit", "verify", "--ledger", ledger.url(), cwd=tmp_path),
        ):
            assert done.code == 0, done
        job.process.require_running()
        assert [member for member in cluster.members if "panicked" in member.log()] == []
        if IS_LONG:
            assert {fault: max(leases) for fault, leases in waits.items() if max(leases) > 2} == {}
