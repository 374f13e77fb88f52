"""The wall clock is wrong, or jumps under a running service and is later put right."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest

from harness.waiting import next_boundary, now, rfc3339, seconds, until
from harness.web import request
from tests import wire
from tests.pipeline import CHECK, HOUR, check, hours_ago
from tests.survival.form import IS_LONG

SIZE = seconds(1)
JUMPS = (3650, 3, -3, -3650) if IS_LONG else (3650, -3)
PREPARED_WINDOWS = 600


def serve_seconds(pipeline):
    """Every second of the next minutes has an order on both sides. Any other window is empty, so its sides agree."""
    pipeline.size = SIZE
    first = next_boundary(SIZE, now()) - SIZE * 5
    orders = pipeline.maker.spread(first, SIZE * PREPARED_WINDOWS, PREPARED_WINDOWS)
    pipeline.sides(orders, orders)
    pipeline.serve(check(window="1s", deadline="2s", watch="1s", closed_by="clock"))
    return orders


def goes_on_checking(pipeline, orders):
    start = next_boundary(SIZE, now())
    pipeline.wait_for(start, state="passed", source_rows=1)
    bad = next(order for order in orders if order.paid_at > now())
    pipeline.write("target", [order for order in orders if order != bad])
    pipeline.wait_for_notice("alert", bad.paid_at, reason="differences")


@pytest.mark.parametrize("days", JUMPS)
def test_a_jump_passes_nothing_falsely_makes_no_flood_and_destroys_nothing(pipeline, service, shim, days):
    orders, began = serve_seconds(pipeline), now()
    wire.put(service, "failures", wire.table(wire.failure("e")))
    run_id = pipeline.wait_for(next_boundary(SIZE, began) - SIZE, state="passed")["run_id"]

    shim.offset_clock(timedelta(days=days))
    # The scheduler, the outbox and retention each read the clock at least once a second.
    time.sleep(2)
    windows = service.table("SELECT window_end, state FROM windows ORDER BY window_end").to_pylist()
    assert began - seconds(60) < windows[0]["window_end"] <= windows[-1]["window_end"] < now() + seconds(60)
    assert [window for window in windows if window["state"] == "passed" and window["window_end"] > now()] == []
    assert "clock" in service.command("status").stdout

    shim.offset_clock(timedelta(0))
    goes_on_checking(pipeline, orders)
    assert len(pipeline.webhook.notices(kind="alert")) <= 10
    assert service.rows("SELECT event_id FROM failures") == [{"event_id": "e"}]
    assert service.command("replay", run_id).code == 0
    assert service.command("audit", "verify").code == 0


def test_a_service_that_was_started_years_behind_asks_for_a_restart_once_the_clock_is_put_right(
    pipeline, service, shim
):
    orders = serve_seconds(pipeline)
    until("a run", lambda: service.rows("SELECT 1 FROM runs"))
    service.stop()
    shim.offset_clock(timedelta(days=-3650))
    service.start()
    time.sleep(1)
    shim.offset_clock(timedelta(0))
    until("a warning", lambda: service.command("status").stdout, lambda status: "restart" in status)
    service.stop()
    service.start()
    goes_on_checking(pipeline, orders)
    # It made the few windows of the time that it was given, and none of the years between.
    assert len(service.rows("SELECT 1 FROM windows")) < PREPARED_WINDOWS


def test_a_start_with_the_clock_years_ahead_makes_no_flood_and_destroys_nothing(pipeline, service, shim):
    orders = serve_seconds(pipeline)
    wire.put(service, "failures", wire.table(wire.failure("e")))
    run_id = pipeline.wait_for(next_boundary(SIZE, now()) - SIZE, state="passed")["run_id"]
    service.stop()
    shim.offset_clock(timedelta(days=3650))
    service.start()
    time.sleep(2)
    service.stop()
    shim.offset_clock(timedelta(0))
    service.start()
    goes_on_checking(pipeline, orders)
    assert len(service.rows("SELECT 1 FROM windows")) < PREPARED_WINDOWS
    assert service.rows("SELECT event_id FROM failures") == [{"event_id": "e"}]
    assert service.command("replay", run_id).code == 0


def test_windows_that_passed_under_a_start_days_ahead_do_not_stand_once_the_clock_is_put_right(job, service, shim):
    """That start looked like the end of an outage, so it made the days to come, and found both their sides empty."""

    def passed_ahead():
        return service.rows(
            f"SELECT window_start FROM windows WHERE state = 'passed' AND window_end > '{rfc3339(now())}'"
        )

    job.serve()
    service.stop()
    shim.offset_clock(timedelta(days=3))
    service.start()
    until("the days to come to pass", passed_ahead, lambda windows: len(windows) >= 3)
    service.stop()
    shim.offset_clock(timedelta(0))
    service.start()
    until("them to be open again", passed_ahead, lambda windows: not windows)
    assert service.command("audit", "verify").code == 0


def test_a_start_with_the_clock_behind_keeps_a_failed_window_failed(pipeline, service, shim):
    start = hours_ago(3)
    (order,) = pipeline.orders(1, start)
    pipeline.sides([order], [replace(order, status="REFUNDED")])
    pipeline.serve()
    run_id = pipeline.reconcile(start)["run_id"]
    pipeline.wait_for(start, state="failed")
    service.stop()
    shim.offset_clock(-HOUR * 2)
    service.start()
    assert service.rows(f"SELECT state FROM windows WHERE run_id >= {run_id} AND source_rows = 1") == [
        {"state": "failed"}
    ]


def test_the_windows_of_a_long_stop_can_be_backfilled(pipeline, service, shim):
    pipeline.sides([], [])
    shim.offset_clock(timedelta(days=-40))
    pipeline.serve()
    service.stop()
    shim.offset_clock(timedelta(0))
    service.start()
    dates = ["--from", rfc3339(hours_ago(50)), "--to", rfc3339(hours_ago(48))]
    assert service.command("backfill", CHECK, *dates, "--wait").code == 0


def test_alertmanager_takes_a_recovery_from_a_service_whose_clock_is_ahead(pipeline, shim, alertmanager):
    orders = pipeline.orders()
    pipeline.sides(orders, orders[1:])
    pipeline.settings["alerts"]["alertmanager"] = alertmanager
    shim.offset_clock(timedelta(minutes=4))
    pipeline.serve(check(deadline="2s"))
    pipeline.close()
    incident = str(pipeline.wait_for_notice("alert", reason="differences")["incident_id"])

    def is_firing():
        return any(alert["labels"]["incident"] == incident for alert in request(f"{alertmanager}/api/v2/alerts")[1])

    until("the alert to fire", is_firing)
    pipeline.write("target", orders)
    until("the alert to resolve", lambda: not is_firing())
