"""A little of everything that a ledger holds, and how to tell that it is all still there."""

import json
from types import SimpleNamespace

import pytest

from harness.service import RefusedError
from tests import wire
from tests.pipeline import CHECK, END, HOUR, START, Pipeline, check, ids, pick, read
from tests.survival.job import payload_of
from tests.survival.keep_fixture import answer

# It outlasts any wait of a test, so it is never lost, and only a hand-over can change the leader.
LONG_LEASE = ("--lease", "10m")


def failures(*events):
    return wire.table(*(wire.failure(event, payload=payload_of(event)) for event in events))


def events_of(service):
    """Of the row failures, each of which must have its payload."""
    rows = pick(service.rows("SELECT event_id, payload FROM failures ORDER BY event_id"), "event_id", "payload")
    assert [event for event, payload in rows if payload != payload_of(event)] == []
    return [event for event, _ in rows]


def in_any_order(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def public_tables(service):
    names = service.table("SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'")[0]
    assert {"windows", "failures", "audit"} <= set(names.to_pylist())
    return {name: in_any_order(answer(service, f"SELECT * FROM {name}")) for name in names.to_pylist()}


class Books(Pipeline):
    """The window at START agrees, and the next one lacks an order. `service` may be changed to any in its folder."""

    def __init__(self, service):
        super().__init__(service, SimpleNamespace(url=None))
        self.settings = {}
        self.good, self.bad = self.orders(), self.orders(start=END)
        self.write_sides()
        self.configure(check())

    def write_sides(self):
        self.sides(self.good + self.bad, self.good + self.bad[1:])

    def fill(self):
        wire.put(self.service, "failures", failures("e-1", "e-2"), failures("e-3"))
        for start in (START, END):
            self.reconcile(start)
        assert ids(read(self.service, START, END, "strict")) == ids(self.good)

    def run_again(self):
        """On other rows, so the ledger lets go of the files of the window's last run, unless the gate served it."""
        self.good = self.good + self.orders(1)
        self.write_sides()
        assert self.recheck().code == 0

    def are_whole_in(self, service):
        assert events_of(service) == ["e-1", "e-2", "e-3"]
        assert wire.put(service, "failures", failures("e-1", "e-3"))[0]["stored"] == 0
        assert ids(read(service, START, END, "strict")) == ids(self.good)
        assert [row["key"] for row in service.differences(CHECK, END)] == ids(self.bad[:1])
        with pytest.raises(RefusedError):
            read(service, END, END + HOUR, "strict")
        for start, orders in ((START, self.good), (END, self.bad)):
            run = service.window(CHECK, start)["run_id"]
            assert ids(service.rows(f"SELECT * FROM source_rows({run})")) == ids(orders)
            assert service.command("replay", run, "--format", "json").json["matches"]
        assert service.command("audit", "verify").code == 0
