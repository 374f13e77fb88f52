"""Rows that change after their window has been compared: what the gate serves, and what reopens the window."""

import time
from dataclasses import replace
from decimal import Decimal

import pytest

from harness.files import replace_bytes
from harness.service import RefusedError
from harness.waiting import now, rfc3339, seconds, until
from tests.pipeline import (
    CHECK,
    END,
    HOUR,
    START,
    check,
    check_of_shared_columns,
    hours_ago,
    pick,
    read,
    versioned_check,
)

WRONG = Decimal("9999.00")


def strictly_read(service):
    return sorted(pick(read(service, START, END), "order_id", "amount"))


def serve_and_pass(pipeline, orders, rule=None):
    pipeline.sides(orders, orders)
    pipeline.serve(rule or check(deadline="10m"))
    assert pipeline.recheck().code == 0


def test_strict_serves_the_row_that_agreed_and_not_one_that_changed_in_the_target_alone(pipeline, service):
    (order,) = pipeline.orders(1)
    serve_and_pass(pipeline, [order])
    pipeline.write("target", [replace(order, amount=WRONG)])
    pipeline.recheck()
    assert pipeline.window()["in_flight_count"] == 1
    assert strictly_read(service) == [(order.order_id, order.amount)]


@pytest.mark.parametrize("damage", ["same_version", "older_value"])
def test_promise_9_a_target_row_with_an_old_version_is_not_taken_for_the_one_that_agreed(pipeline, service, damage):
    (first,) = pipeline.orders(1)
    agreed = replace(first, amount=Decimal("100.00"), updated_at=first.updated_at + seconds(60))
    serve_and_pass(pipeline, [agreed], versioned_check(deadline="10m"))
    damaged = replace(agreed if damage == "same_version" else first, amount=WRONG)

    pipeline.sides([replace(agreed, amount=Decimal("90.00"), updated_at=now())], [damaged])
    pipeline.recheck()

    assert pipeline.window()["in_flight_count"] == 1
    assert strictly_read(service) == [(agreed.order_id, agreed.amount)]


def test_promise_9_values_that_change_columns_have_not_agreed(pipeline, service, tmp_path):
    def export(name, columns, values):
        replace_bytes(tmp_path / f"{name}.csv", f"order_id,{columns},paid_at\na,{values},{rfc3339(START)}\n".encode())

    export("source", "paid,refund", "10,0")
    export("target", "paid,refund", "10,0")
    sides = {name: {"table": f"{name}.csv"} for name in ("source", "target")}
    pipeline.serve(check_of_shared_columns(**sides, deadline="10m"))
    assert pipeline.recheck().code == 0

    export("source", "refund,paid", "0,10")
    export("target", "paid,refund", "0,10")
    pipeline.recheck()

    assert pipeline.window()["in_flight_count"] == 1
    assert pick(read(service, START, END), "paid", "refund") == [(10, 0)]


@pytest.mark.parametrize("rule", [check, versioned_check])
def test_strict_keeps_up_with_a_window_that_always_has_a_row_in_flight(pipeline, service, rule):
    source = pipeline.orders(4)
    serve_and_pass(pipeline, source, rule(deadline="10m"))
    for index, order in enumerate(source.copy()):
        target = source.copy()
        source[index] = replace(order, amount=order.amount + 1, updated_at=now())
        pipeline.sides(source, target)
        pipeline.recheck()
        assert pipeline.window()["in_flight_count"] == 1
    # The last order's new amount is in flight, and each of the others has agreed.
    assert strictly_read(service) == sorted((order.order_id, order.amount) for order in target)


def test_strict_never_serves_a_new_key_that_has_not_agreed(pipeline, service):
    old, new = pipeline.orders(2)
    serve_and_pass(pipeline, [old])
    pipeline.sides([new], [replace(new, amount=WRONG)])
    pipeline.recheck()
    assert pick(pipeline.differences(), "key", "kind") == [(new.order_id, "value_mismatch")]
    assert strictly_read(service) == [(old.order_id, old.amount)]


def test_a_wrong_amount_stays_failed_when_another_column_changes(pipeline, service):
    (order,) = pipeline.orders(1)
    serve_and_pass(pipeline, [order], check(deadline="2s"))
    pipeline.write("target", [replace(order, amount=WRONG)])
    until("a failure", lambda: pipeline.recheck().code == 1)

    cancelled = replace(order, status="CANCELLED")
    pipeline.sides([cancelled], [replace(cancelled, amount=WRONG)])

    assert pipeline.recheck().code == 1
    states = service.states(CHECK, START)
    assert set(states[states.index("failed") :]) == {"failed"}


def test_a_finer_amount_elsewhere_in_a_csv_file_changes_no_window(pipeline, service, tmp_path):
    def export(*more_lines):
        for name, second in (("source", "10.00"), ("target", "99.00")):
            lines = ["order_id,amount,paid_at", f"a,10.00,{rfc3339(START)}", f"b,{second},{rfc3339(END)}", *more_lines]
            replace_bytes(tmp_path / f"{name}.csv", "\n".join([*lines, ""]).encode())

    export()
    sides = {name: {"table": f"{name}.csv"} for name in ("source", "target")}
    pipeline.serve(check(**sides, compare=["amount"], dimensions=[]))
    assert [pipeline.recheck(start=start).code for start in (START, END)] == [0, 1]
    read(service, START, END, caller="settlement")

    export(f"c,1.005,{rfc3339(END + HOUR)}")

    assert [pipeline.recheck(start=start).code for start in (START, END)] == [0, 1]
    assert pipeline.queued_notices() == []


def test_label_prefers_the_verified_row_of_a_key(pipeline, service):
    (order,) = pipeline.orders(1)
    pipeline.sides([order], [order, replace(order, paid_at=END, amount=WRONG)])
    pipeline.serve()
    assert [pipeline.recheck(start=start).code for start in (START, END)] == [0, 1]
    served = read(service, START, END + HOUR, "label")
    assert pick(served, "order_id", "amount", "_complete") == [(order.order_id, order.amount, True)]


def test_readers_of_a_downstream_check_are_told_when_the_upstream_fails(pipeline, service):
    orders = pipeline.orders()
    for name in ("source", "target", "report"):
        pipeline.write(name, orders)
    hop = check(source={"table": "target.parquet"}, target={"table": "report.parquet"}, depends_on=[CHECK])
    pipeline.serve(check(deadline="2s"), report=hop)
    assert [service.recheck(name, START).code for name in (CHECK, "report")] == [0, 0]
    read(service, START, END, name="report", caller="settlement")

    pipeline.write("source", orders + pipeline.orders(1))
    assert pipeline.recheck().code == 1

    notice = pipeline.wait_for_notice("readers", check_name="report")
    assert notice["readers"] == ["settlement"]
    assert "missing 1 order" in notice["summary"]


class TestSweep:
    """Each change comes after `watch`, and no test asks for a recheck."""

    @pytest.fixture
    def start(self):
        return hours_ago(6)

    def pass_and_rest(self, pipeline, start, **side):
        pipeline.serve(check(source=side, target={"version": side["version"]}, deadline="1s", watch="1s"))
        assert pipeline.recheck(start=start).code == 0
        # A first sweep may look at everything, which would prove nothing about later ones.
        time.sleep(2.5)

    def assert_reopens(self, pipeline, start, order, kind):
        pipeline.wait_for(start, state="failed")
        assert pick(pipeline.differences(start), "key", "kind") == [(order.order_id, kind)]
        with pytest.raises(RefusedError, match="failed"):
            read(pipeline.service, start, start + HOUR)

    def test_a_version_that_counts_each_rows_own_changes(self, pipeline, start):
        order, busier = pipeline.orders(2, start)
        for name in ("source", "target"):
            pipeline.write(name, [order, busier], revision=[1, 7])
        self.pass_and_rest(pipeline, start, version="revision")
        pipeline.write("source", [order.refunded(now()), busier], revision=[2, 7])
        self.assert_reopens(pipeline, start, order, "value_mismatch")

    def test_a_row_with_no_time_that_both_sides_have_is_counted_once(self, pipeline, service, start):
        order, other = pipeline.orders(2, start)
        orders = [order, replace(other, paid_at=None)]
        pipeline.sides(orders, orders)
        self.pass_and_rest(pipeline, start, version="updated_at")
        assert until("a count", lambda: service.rows("SELECT * FROM delivery")[0]["rows_without_time"]) == 1

    def test_a_change_that_is_exported_long_after_it_was_made(self, pipeline, start):
        (order,) = orders = pipeline.orders(1, start)
        pipeline.sides(orders, orders)
        self.pass_and_rest(pipeline, start, version="updated_at")
        pipeline.write("source", [order.refunded(now() - seconds(600))])
        self.assert_reopens(pipeline, start, order, "value_mismatch")

    def test_a_row_that_moves_to_another_window(self, pipeline, start):
        (order,) = orders = pipeline.orders(1, start)
        pipeline.sides(orders, orders)
        self.pass_and_rest(pipeline, start, version="updated_at")
        pipeline.write("source", [replace(order, paid_at=start + HOUR, updated_at=now())])
        self.assert_reopens(pipeline, start, order, "extra_in_target")

    def test_a_delete_event_with_no_business_time(self, pipeline, start):
        (order,) = orders = pipeline.orders(1, start)
        pipeline.write("source", orders, seq=[1], op=["c"])
        pipeline.write("target", orders)
        self.pass_and_rest(pipeline, start, version="updated_at", changelog={"order": "seq", "operation": "op"})
        pipeline.write("source", [order, replace(order, paid_at=None, updated_at=now())], seq=[1, 2], op=["c", "d"])
        self.assert_reopens(pipeline, start, order, "extra_in_target")

    def test_a_window_that_was_asked_for_and_passed_alerts_when_it_fails_later(self, pipeline, start):
        orders = pipeline.orders(2, start)
        pipeline.sides(orders[:1], orders[:1])
        self.pass_and_rest(pipeline, start, version="updated_at")
        pipeline.write("source", orders)
        assert "missing 1 order" in pipeline.wait_for_notice("alert", start)["summary"]
