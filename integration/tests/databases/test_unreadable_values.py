"""A value that tieout cannot read. It fails a window only if its column is compared, and is never served as NULL."""

from datetime import date

import pytest

from harness.service import RefusedError, gated
from tests.databases.checks import MISSING, agreed, configuration, latest_run, reason, replayed, run_check
from tests.databases.stores import SHARED_SERVERS, each_role, money, new_name, payments, sides, with_columns
from tests.pipeline import CHECK, END, HOUR, START, pick

pytestmark = SHARED_SERVERS
# The window from START has orders 0 and 1, and the window from END has orders 2 and 3.
ORDERS = with_columns(
    payments(range(4), [START, START, END, END]),
    channel="card",
    surcharge=money("0.50")[0],
    rebate=money("0.10")[0],
    due_on=date(2026, 3, 2),
)
NOT_COMPARED = ("channel", "surcharge", "rebate", "due_on")
LAST_ORDER = "id = 'k-00003'"


class NotANumber:
    """Each of these classes makes a sound `table`. `spoil` makes its `columns` unreadable in the window from END.

    A run then does without the columns in `left_out`.
    """

    columns = ("surcharge",)

    @property
    def left_out(self):
        return self.columns

    def __init__(self, store):
        self.store = store
        self.table = store.put(ORDERS)

    def spoil(self):
        for column in self.columns:
            self.store.server.execute(f"UPDATE {self.table.name} SET {column} = 'NaN' WHERE {LAST_ORDER}")

    def mend(self):
        self.store.rewrite(self.table, ORDERS)


class TwoColumns(NotANumber):
    columns = ("surcharge", "rebate")


class InvalidDate(NotANumber):
    columns = ("due_on",)

    def spoil(self):
        update = f"UPDATE {self.table.name} SET due_on = '2026-02-00' WHERE {LAST_ORDER}"
        self.store.server.execute("SET sql_mode = ''", update)


class AmbiguousDates(NotANumber):
    columns = ("due_on",)

    def spoil(self):
        self.store.rewrite(self.table, with_columns(ORDERS.drop_columns("due_on"), due_on="02/03/2026"))


class DivisionByZero:
    """The server fails the query and names no column, so a run does without all that its rule does not use."""

    columns = ("surcharge",)
    left_out = NOT_COMPARED

    def __init__(self, store):
        self.server = store.server
        self.stored, view = store.put(with_columns(ORDERS, divisor=1)), new_name()
        columns = "id, v, paid_at, channel, (surcharge / divisor)::numeric(20, 2) AS surcharge, rebate, due_on"
        self.server.execute(f"CREATE VIEW {view} AS SELECT {columns} FROM {self.stored.name}")
        self.table = self.stored.read(table=view)

    def spoil(self):
        self.server.execute(f"UPDATE {self.stored.name} SET divisor = 0 WHERE {LAST_ORDER}")

    def mend(self):
        self.server.execute(f"UPDATE {self.stored.name} SET divisor = 1")


FLAWS = {
    "postgres_nan": ("postgres", NotANumber),
    "postgres_two_columns": ("postgres", TwoColumns),
    "postgres_division_by_zero": ("postgres", DivisionByZero),
    "mysql_invalid_date": ("real_mysql", InvalidDate),
    "mariadb_invalid_date": ("mysql", InvalidDate),
    "csv_ambiguous_dates": ("csv", AmbiguousDates),
}


@pytest.fixture(params=FLAWS)
def flaw(request):
    store, kind = FLAWS[request.param]
    return kind(request.getfixturevalue(store))


def run(service, start, code=0):
    done = service.recheck(CHECK, start)
    assert done.code == code, done
    return latest_run(service, start)


def noted(finished):
    """The columns that a run's notes name. Both sides have the same columns, so no note is about one that is absent."""
    return {column for column in NOT_COMPARED if column in finished["notes"]}


def pass_one_window_and_spoil_the_next(service, flaw, role, other, **rule):
    service.configure(configuration(*sides(role, flaw.table, other), **rule))
    service.start()
    assert noted(run(service, START)) == set()
    flaw.spoil()


@each_role
def test_in_a_column_that_is_not_compared_it_fails_no_window_and_the_notes_name_it(flaw, parquet, service, role):
    pass_one_window_and_spoil_the_next(service, flaw, role, parquet.put(ORDERS))
    passed = run(service, END)
    assert pick([passed], "source_rows", "target_rows") == [(2, 2)]
    assert noted(passed) == set(flaw.left_out)
    assert replayed(service, passed) == {}
    assert agreed(run_check(service.folder, start=END)) == 2


def test_it_hides_no_difference_in_the_compared_columns(flaw, parquet, service):
    pass_one_window_and_spoil_the_next(service, flaw, "source", parquet.put(ORDERS.slice(0, 3)))
    failed = run(service, END, code=1)
    assert noted(failed) == set(flaw.left_out)
    assert replayed(service, failed) == {"k-00003": MISSING}


def test_the_gate_serves_the_other_columns_and_refuses_that_one_until_it_is_mended(flaw, parquet, service):
    pass_one_window_and_spoil_the_next(service, flaw, "target", parquet.put(ORDERS))
    run(service, END)
    sound, spoilt, both = gated(CHECK, START, END), gated(CHECK, END, END + HOUR), gated(CHECK, START, END + HOUR)

    others = [column for column in ORDERS.column_names if column not in flaw.left_out]
    assert (
        service.rows(f"SELECT {', '.join(others)} FROM {spoilt} ORDER BY id") == ORDERS.select(others).to_pylist()[2:]
    )
    assert len(service.rows(f"SELECT id, v FROM {both}")) == 4
    for rows in (spoilt, both):
        with pytest.raises(RefusedError, match="|".join(flaw.left_out)):
            service.rows(f"SELECT * FROM {rows}")
        for column in flaw.left_out:
            for sql in (
                f"SELECT {column} FROM {rows}",
                f"SELECT id FROM {rows} WHERE {column} IS NULL",
                f"SELECT count({column}) FROM {rows}",
            ):
                with pytest.raises(RefusedError, match=column):
                    service.rows(sql)

    def served(rows):
        return service.rows(f"SELECT {', '.join(flaw.columns)} FROM {rows} ORDER BY id")

    expected = ORDERS.select(flaw.columns).to_pylist()
    assert served(sound) == expected[:2]
    flaw.mend()
    assert noted(run(service, END)) == set()
    assert served(both) == expected


@each_role
def test_in_a_compared_column_it_is_an_error(flaw, parquet, service, role):
    pass_one_window_and_spoil_the_next(service, flaw, role, parquet.put(ORDERS), compare=["v", *flaw.columns])
    assert run(service, END, code=3)["outcome"] == "error"
    for result in (service.window(CHECK, END), run_check(service.folder, start=END)):
        assert any(words in reason(result) for words in (*flaw.columns, "division by zero")), result


def test_in_a_changelog_with_no_event_id_it_is_an_error_in_any_column(postgres, parquet, service):
    table = postgres.put(with_columns(ORDERS, seq=1, op="c"))
    service.configure(configuration(table.read(changelog={"order": "seq", "operation": "op"}), parquet.put(ORDERS)))
    service.start()
    run(service, START)
    postgres.server.execute(f"UPDATE {table.name} SET surcharge = 'NaN' WHERE {LAST_ORDER}")
    assert "event_id" in run(service, END, code=3)["error"]
