"""An account that may read only some of a table's columns."""

import pytest

from tests.databases.checks import (
    MISSING,
    agreed,
    configuration,
    kept_rows,
    latest_run,
    reason,
    replayed,
    run_check,
    validate,
)
from tests.databases.stores import SHARED_SERVERS, each, each_role, payments, sides, with_columns
from tests.pipeline import CHECK, END, HOUR, START, pick, read

pytestmark = SHARED_SERVERS
GRANTED = ["id", "v", "paid_at", "channel"]
# The window from START has orders 0 and 1, and the window from END has orders 2 and 3.
ORDERS = with_columns(payments(range(4), [START, START, END, END]), channel="card", card_number="4111")
each_server = each("postgres", "real_mysql", "mysql")


@each_server
@each_role
def test_the_service_keeps_the_columns_that_the_account_may_read(store, parquet, service, role):
    tested, other = sides(role, ORDERS, ORDERS.slice(0, 3))
    service.configure(configuration(*sides(role, store.account(store.put(tested), GRANTED), parquet.put(other))))
    assert validate(service.folder).code == 0
    service.start()

    passed = service.recheck(CHECK, START)
    assert passed.code == 0, passed
    kept = kept_rows(service, role, latest_run(service))
    assert sorted(kept.column_names) == sorted(GRANTED)
    assert kept["channel"].to_pylist() == ["card", "card"]
    assert sorted(pick(read(service, START, END), "id", "channel")) == [("k-00000", "card"), ("k-00001", "card")]

    assert service.recheck(CHECK, END).code == 1
    assert replayed(service, latest_run(service, END)) == {"k-00003": MISSING}
    assert pick(read(service, END, END + HOUR, "label"), "id", "channel") == [("k-00002", "card")]


@each_server
@each_role
@pytest.mark.parametrize(
    ("rule", "side"),
    [({"compare": ["v", "card_number"]}, {}), ({}, {"where": "card_number <> ''"})],
    ids=["compare", "where"],
)
def test_a_rule_that_needs_a_denied_column_is_an_error_that_names_it(store, parquet, service, role, rule, side):
    tested = store.account(store.put(ORDERS), GRANTED).read(**side)
    service.configure(configuration(*sides(role, tested, parquet.put(ORDERS)), **rule))
    assert_refused(service, "card_number")


@each_server
@each_role
def test_with_no_compare_a_denied_column_that_the_other_side_has_is_an_error(store, parquet, service, role):
    """MySQL hides the denied column, so all that tieout can see is that the other side's column has no partner."""
    tested = store.account(store.put(ORDERS), GRANTED)
    service.configure(configuration(*sides(role, tested, parquet.put(ORDERS)), compare=None))
    assert_refused(service, "card_number", "list `compare`")


@each_server
@each_role
def test_with_no_compare_a_denied_column_that_the_other_side_lacks_is_not_needed(store, parquet, service, role):
    tested = store.account(store.put(ORDERS), GRANTED)
    service.configure(configuration(*sides(role, tested, parquet.put(ORDERS.select(GRANTED))), compare=None))
    assert agreed(run_check(service.folder)) == 2
    service.start()
    done = service.recheck(CHECK, START)
    assert done.code == 0, done


@each("real_mysql", "mysql")
def test_with_no_compare_two_sides_that_both_hide_columns_are_an_error(store, service):
    source, target = (store.account(store.put(ORDERS), GRANTED) for _ in range(2))
    service.configure(configuration(source, target, compare=None))
    assert_refused(service, "only some", "list `compare`")


@each("real_mysql", "mysql")
def test_an_account_that_may_read_the_whole_table_needs_no_compare(store, parquet, compare):
    assert agreed(compare(store.put(ORDERS), parquet.put(with_columns(ORDERS, batch=7)), compare=None)) == 2


@each_server
def test_a_changelog_needs_an_event_id_under_column_grants(store, parquet, service):
    """Without one, only all of its columns can tell a copy of an event from a duplicate."""
    events = with_columns(ORDERS, seq=1, op="c").append_column("event", ORDERS["id"])
    source, target = store.account(store.put(events), [*GRANTED, "seq", "op", "event"]), parquet.put(ORDERS)
    changelog = {"order": "seq", "operation": "op"}
    service.configure(configuration(source.read(changelog=changelog), target))
    assert_refused(service, "event_id")

    service.stop()
    service.configure(configuration(source.read(changelog={**changelog, "event_id": "event"}), target))
    service.start()
    done = service.recheck(CHECK, END)
    assert done.code == 0, done


def assert_refused(service, *words):
    """Both `validate --connect` and a run must refuse the check, with these words."""
    done = validate(service.folder)
    assert done.code == 2, done
    service.start()
    assert service.recheck(CHECK, START).code == 3
    for message in (done.stderr, reason(service.window(CHECK, START))):
        assert [word for word in words if word not in message] == [], message
