"""What every connector must do. Each test runs on each connector, once as the source and once as the target.

`pair.compare` also proves that `tieout check` and `tieout serve` give the same result.
"""

from datetime import timedelta
from decimal import Decimal

import pytest

from harness.service import RefusedError
from tests.access.marker import MARKER
from tests.conformance.pairs import NO_SUCH_TABLE, case
from tests.databases.checks import EXTRA, MISMATCH, MISSING, agreed, found_by_sql, kept_rows, kinds, reason, replayed
from tests.databases.data_folder import places_with_marker
from tests.databases.stores import money, payments, with_columns
from tests.pipeline import END, HOUR, START, pick, read

TICK = timedelta(microseconds=1)
EDGES = payments(range(4), [START - TICK, START, END - TICK, END])
# The window from START agrees. In the window from END, the target lacks order 3.
TWO_WINDOWS = payments(range(4), [START, START, END, END])
TWO_WINDOWS_LESS_ONE = TWO_WINDOWS.slice(0, 3)


def with_amounts(table, *amounts):
    return table.set_column(1, "v", money(*amounts))


def served(pair, start=START, mode=None):
    return sorted(pick(read(pair.service, start, start + HOUR, mode, pair.name), "id", "v"))


@case(payments([1, 2, 3]), payments([3, 2, 1]))
def test_a_window_whose_sides_agree_passes(pair):
    result = pair.compare()
    assert agreed(result) == 3
    assert pick([result["totals"]["v"]], "source", "target", "net") == [("6.75", "6.75", "0.00")]


@case(payments([1, 2, 3]), with_amounts(payments([1, 3, 4]), "1.25", "3.26", "4.25"))
def test_missing_extra_and_changed_rows_are_found(pair):
    result = pair.compare()
    assert result["state"] == "failed"
    assert kinds(result) == {"k-00002": MISSING, "k-00003": MISMATCH, "k-00004": EXTRA}
    assert result["totals"]["v"]["net"] == "2.01"
    assert found_by_sql(pair.service, pair.run()) == kinds(result)


@case(EDGES, EDGES)
def test_a_window_has_its_start_and_not_its_end(pair):
    assert agreed(pair.compare()) == 2
    assert sorted(kept_rows(pair.service, pair.role, pair.run())["id"].to_pylist()) == ["k-00001", "k-00002"]


STATUSES = payments([1, 2, 3, 4]).append_column("status", [["PAID", "TEST", "test", "PAID"]])


@case(
    STATUSES,
    STATUSES,
    tested_side={"where": "status <> 'TEST' AND v < 4"},
    other_side={"where": "id IN ('k-00001', 'k-00003')"},
)
def test_where_leaves_out_exactly_the_rows_that_it_names(pair):
    assert agreed(pair.compare()) == 2


@case(payments([1], [END]), payments([1], [END]))
def test_a_window_with_no_rows_passes(pair):
    assert agreed(pair.compare()) == 0
    assert served(pair) == []


@case(payments([1], [END]), payments([1], [END]), is_table_missing=True)
def test_a_missing_table_is_an_error_that_names_it(pair):
    """The other side has no rows in the window, so taking the missing table for an empty one would pass."""
    assert NO_SUCH_TABLE in reason(pair.check())
    assert NO_SUCH_TABLE in reason(pair.recheck())
    with pytest.raises(RefusedError, match="error"):
        served(pair)
    done = pair.validate()
    assert (done.code, NO_SUCH_TABLE in done.stderr) == (2, True), done


@case(payments([1, 2, 3, 4], [START, END, START, START]), payments([1, 2, 3], [END, START, START]))
def test_a_key_that_the_other_side_has_in_another_window_has_that_cause(pair):
    assert kinds(pair.compare()) == {"k-00001": MISSING, "k-00002": EXTRA, "k-00004": MISSING}
    causes = pick(pair.differences(), "key", "cause")
    assert causes == [("k-00001", "other_window"), ("k-00002", "other_window"), ("k-00004", None)]


@case(TWO_WINDOWS, TWO_WINDOWS_LESS_ONE)
def test_replay_and_the_strict_gate_give_the_verified_rows_after_the_tables_have_changed(pair):
    assert [pair.recheck(start)["state"] for start in (START, END)] == ["passed", "failed"]
    passed, failed = pair.run(START), pair.run(END)

    changed = with_amounts(payments([0, 7], [START, END]), "9.99", "7.25")
    pair.rewrite(changed, changed)

    assert replayed(pair.service, passed) == {}
    assert replayed(pair.service, failed) == {"k-00003": MISSING}
    assert served(pair) == [("k-00000", Decimal("0.25")), ("k-00001", Decimal("1.25"))]
    with pytest.raises(RefusedError, match="failed"):
        served(pair, END)
    assert served(pair, END, "label") == [("k-00007", Decimal("7.25"))]


@case(payments([1, 2]), payments([1, 2]))
def test_a_recheck_sees_a_change_and_then_its_repair(pair):
    assert pair.recheck()["state"] == "passed"
    pair.rewrite_tested(with_amounts(payments([1, 2]), "1.25", "2.26"))
    # The changed value may still be in flight, so it is a difference that need not fail the window.
    pair.recheck()
    assert pick(pair.differences(), "key", "kind") == [("k-00002", MISMATCH)]
    pair.rewrite_tested(payments([1]))
    assert kinds(pair.compare()) == {"k-00002": EXTRA if pair.role == "source" else MISSING}
    pair.rewrite_tested(payments([1, 2]))
    assert pair.recheck()["state"] == "passed"
    assert pair.differences() == []


@case(
    with_columns(TWO_WINDOWS, card_number=MARKER),
    with_columns(TWO_WINDOWS_LESS_ONE, card_number=MARKER),
    tested_side={"keep": "named"},
    other_side={"keep": "named"},
)
def test_keep_named_keeps_no_column_that_the_rule_does_not_use(pair):
    assert agreed(pair.compare()) == 2
    assert kinds(pair.compare(END)) == {"k-00003": MISSING}
    failed = pair.run(END)
    assert replayed(pair.service, failed) == found_by_sql(pair.service, failed) == {"k-00003": MISSING}
    assert "card_number" not in kept_rows(pair.service, pair.role, failed).column_names
    assert [row.keys() & {"id", "v", "card_number"} for row in read(pair.service, START, END, name=pair.name)] == [
        {"id", "v"}
    ] * 2
    try:
        assert places_with_marker(pair.service) == {}
    finally:
        # The search stops the service, which the connector's other tests share.
        pair.service.stop()
        pair.service.start()


@case(with_columns(payments([1]), channel="card"), with_columns(payments([1]), channel="card"))
def test_a_column_that_the_rule_does_not_use_is_kept_by_default(pair):
    assert pair.recheck()["state"] == "passed"
    assert kept_rows(pair.service, pair.role, pair.run())["channel"].to_pylist() == ["card"]


@case(payments([1]), payments([1]))
def test_validate_accepts_a_check_that_would_run(pair):
    done = pair.validate()
    assert (done.code, "is valid" in done.stdout) == (0, True), done
