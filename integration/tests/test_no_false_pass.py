"""Whatever goes wrong, the window says what, and is not passed."""

import pytest

from harness.binary import tieout
from harness.service import QueryError, RefusedError, gated
from harness.waiting import now, rfc3339, seconds, sleep_until
from tests.pipeline import CHECK, END, START, check, pick


def assert_held(pipeline, name=CHECK, start=START):
    assert "passed" not in pipeline.service.states(name, start)
    with pytest.raises(RefusedError):
        pipeline.service.table(f"SELECT * FROM {gated(name, start, start + pipeline.size)}")


@pytest.fixture
def agreeing(pipeline):
    """The sides agree, so only the fault stands between a window and a pass."""
    orders = pipeline.orders()
    pipeline.sides(orders, orders)
    return orders


def test_promise_2_a_missing_table_never_passes(pipeline, agreeing, tmp_path):
    pipeline.serve()
    (tmp_path / "target.parquet").unlink()
    result = pipeline.reconcile()
    assert result["state"] == "error"
    assert "target.parquet" in result["reason"]
    assert pick(pipeline.runs()[:1], "outcome", "error") == [("error", result["reason"])]
    assert_held(pipeline)

    pipeline.write("target", agreeing)
    pipeline.wait_for(state="passed")


def test_promise_2_a_cut_short_file_takes_a_pass_back_and_loses_no_history(pipeline, agreeing, tmp_path):
    pipeline.serve()
    assert pipeline.reconcile()["state"] == "passed"
    history = pipeline.runs()
    target = tmp_path / "target.parquet"
    target.write_bytes(target.read_bytes()[:500])

    done = pipeline.recheck()

    assert (done.code, done.json["state"]) == (3, "error")
    assert "target.parquet" in done.json["reason"]
    assert pick(pipeline.runs()[:1], "run_id", "outcome") == pick(history, "run_id", "outcome")


def test_promise_2_a_missing_rule_never_passes(pipeline, agreeing):
    pipeline.serve()
    result = pipeline.reconcile(name="paymnets")
    assert result["state"] == "error"
    assert "no rule" in result["reason"]
    assert "passed" not in pipeline.service.states("paymnets", START)
    with pytest.raises(QueryError, match="unknown check"):
        pipeline.service.table(f"SELECT * FROM {gated('paymnets', START, END)}")


def test_promise_2_a_missing_run_never_passes(pipeline, agreeing):
    pipeline.serve()
    assert_held(pipeline)


def test_promise_2_a_dead_service_is_no_answer(service, tmp_path):
    times = ["--from", rfc3339(START), "--to", rfc3339(END)]
    done = tieout("gate", CHECK, *times, "--server", service.address, cwd=tmp_path)
    assert done.code == 3
    assert service.address in done.stderr


def test_promise_2_a_deadline_slept_through_is_not_run_until_caught_up(pipeline, service):
    start, end = pipeline.serve_live(check(deadline="3s"), lead=2)
    service.kill()
    order = pipeline.maker.order(end - seconds(1))
    pipeline.sides([order], [order])
    sleep_until(end + seconds(3.5))
    service.start()
    pipeline.close(start)

    window = pipeline.wait_for(start, state="passed")

    assert window["deadline_missed"] is True
    assert window["source_rows"] == 1
    assert window["verified_as_of"] > window["deadline"]
    states = service.states(CHECK, start)
    assert {"not_run", "failed"} & set(states[: states.index("passed")])


def test_a_close_that_counted_rows_against_an_empty_source_is_an_error(pipeline):
    pipeline.sides([], [])
    pipeline.serve()
    result = pipeline.reconcile(row_count=12)
    assert result["state"] == "error"
    assert "12 rows" in result["reason"]
    assert_held(pipeline)


def test_a_window_that_nobody_closed_fails_though_its_sides_agree(pipeline):
    start, _ = pipeline.serve_live(check(deadline="2s"), lead=2)
    assert "not closed" in pipeline.wait_for(start, state="failed")["reason"]
    assert_held(pipeline, start=start)


def test_a_window_does_not_pass_before_it_has_settled(pipeline):
    start, end = pipeline.serve_live(check(settle="3s"), lead=2)
    pipeline.close(start)
    assert pipeline.wait_for(start, state="passed")["verified_as_of"] >= end + seconds(3)
    assert now() >= end + seconds(3)
