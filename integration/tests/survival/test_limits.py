"""Input past a limit of docs/limits.md gets a refusal that names it, and input at the limit is taken."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import pyarrow as pa
import pytest
from pyarrow import flight

from harness.binary import tieout
from harness.service import QueryError, gated
from harness.waiting import now, rfc3339
from tests import wire
from tests.pipeline import CHECK, HOUR, START
from tests.survival.form import IS_LONG
from tests.wire import failure

pytestmark = pytest.mark.xdist_group("limits")
MIB = 2**20


def test_a_message_holds_64_mib(shared):
    def put(event_id, size):
        return wire.put(shared.service, "failures", wire.table(failure(event_id, payload=bytes(size))))

    with pytest.raises(pa.ArrowException, match=f"{64 * MIB}|64 MiB"):
        put("too large", 64 * MIB)
    assert put("large", 63 * MIB)[0]["stored"] == 1


@pytest.mark.parametrize(("column", "limit"), [("reason", MIB), ("event_id", MIB), ("key", MIB), ("check_name", 256)])
def test_text_has_a_length(shared, column, limit):
    def put(size):
        return wire.put(shared.service, "failures", wire.table({**failure(column), column: "x" * size}))

    with pytest.raises(pa.ArrowInvalid, match=f"`{column}`, row 0: .*{limit} bytes"):
        put(limit + 1)
    assert put(limit)[0]["stored"] == 1


def test_closes_and_progress_have_limits(shared):
    report = wire.table({"check_name": CHECK, "source_partition": "0", "observed_at": now()})

    def repeated(table, rows):
        return table.take(pa.repeat(0, rows))

    def closing(hours):
        return wire.table({**shared.closing(START - HOUR * hours), "window_end": START})

    for path, table, words in [
        ("closes", repeated(closing(1), 100_001), "100000 rows"),
        ("progress", repeated(report, 100_001), "100000 rows"),
        ("closes", closing(10_001), "10000 of its check's windows"),
        ("closes", repeated(closing(10_000), 11), "a batch 100000"),
        ("progress", repeated(report, 10_001).set_column(1, "source_partition", [range(10_001)]), "10000 source part"),
    ]:
        with pytest.raises(pa.ArrowInvalid, match=words):
            wire.put(shared.service, path, table)
    assert shared.service.rows("SELECT 1 FROM progress UNION ALL SELECT 1 FROM windows WHERE backfill") == []


def test_a_query_has_a_length_and_a_number_of_operators(shared):
    def padded(size):
        return "SELECT 1 AS one".ljust(size)

    assert shared.service.rows(padded(MIB)) == [{"one": 1}]
    keys = ", ".join(f"'o-{number}'" for number in range(2000))
    assert shared.service.rows(f"SELECT * FROM differences WHERE key IN ({keys})") == []
    for sql, words in [
        (padded(MIB + 1), "1 MiB"),
        ("SELECT 0" + " + 1" * 2001, "2000 operators"),
        ("SELECT 0" + " + 1" * 300, "256"),
        ("SELECT 1 FROM " + ", ".join(f"windows w{number}" for number in range(501)), "500"),
        ("SELECT repeat('x', 1000000000)", "256 MiB"),
        ("SELECT $10001", "10000"),
    ]:
        with pytest.raises(QueryError, match=words):
            shared.service.rows(sql)


NESTINGS = {
    "brackets": lambda depth: "SELECT " + "(" * depth + "1" + ")" * depth,
    "calls": lambda depth: "SELECT " + "abs(" * depth + "1" + ")" * depth,
    "subqueries": lambda depth: "SELECT n FROM (" * depth + "SELECT 1 AS n" + ")" * depth,
    "negations": lambda depth: "SELECT " + "NOT " * depth + "true",
    "cases": lambda depth: "SELECT " + "CASE WHEN true THEN " * depth + "1" + " END" * depth,
    "ranges": lambda depth: "SELECT true" + " BETWEEN false AND true" * depth,
    "memberships": lambda depth: "SELECT true" + " IN (true)" * depth,
    "tables": lambda depth: "SELECT 1 FROM " + ", ".join(f"(SELECT 1) t{n}" for n in range(depth)),
}


@pytest.mark.parametrize("shape", NESTINGS)
def test_deep_nesting_is_refused_and_usual_nesting_is_not(shared, shape):
    assert len(shared.service.rows(NESTINGS[shape](4))) == 1
    with pytest.raises(QueryError, match=r"nest|operators|tables"):
        shared.service.rows(NESTINGS[shape](30_000))


def test_a_backfill_and_a_gated_read_have_a_number_of_windows(shared):
    def backfill(windows):
        dates = ["--from", rfc3339(START - HOUR * windows), "--to", rfc3339(START)]
        return shared.service.command("backfill", CHECK, *dates)

    done = backfill(200_001)
    assert (done.code, "200000" in done.stderr) == (2, True), done
    assert shared.service.rows("SELECT * FROM backfills") == []
    with pytest.raises(QueryError, match="50000"):
        shared.service.rows(f"SELECT * FROM {gated(CHECK, START - timedelta(hours=50_001), START)}")


def test_a_large_http_body_is_refused(shared):
    reply = shared.service.fetch("/api/v1/sql", {"sql": "SELECT ?", "parameters": ["x" * 4 * MIB]})
    assert (reply.status in (400, 413), "4 MiB" in reply.body["error"]) == (True, True), reply


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
LONG_ALIASES = f"a: &a {'x' * MIB}\nb: [{', '.join(['*a'] * 100)}]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param("#" * (4 * MIB + 1), "4 MiB", id="size"),
        pytest.param(ALIASES, "500000 values", id="aliases"),
        pytest.param(LONG_ALIASES, "64 MiB", id="long aliases"),
        pytest.param("checks: " + "[" * 40 + "]" * 40, "32 deep", id="depth"),
    ],
)
def test_a_configuration_has_limits(tmp_path, text, words):
    (tmp_path / "tieout.yaml").write_text(text)
    done = tieout("validate", cwd=tmp_path)
    assert (done.code, words in done.stderr) == (2, True), done.stderr[:1000]


def test_a_batch_has_a_number_of_rows(shared):
    with pytest.raises(pa.ArrowException, match="4000000 rows"):
        wire.put(shared.service, "failures", pa.table({name: pa.nulls(4_000_001) for name in failure("")}))


if IS_LONG:

    def test_a_ninth_query_is_refused_after_its_wait(shared):
        service, endless = shared.service, flight.Ticket(b"SELECT * FROM generate_series(1, 1000000000000)")
        with ThreadPoolExecutor(8) as pool:
            unread = list(pool.map(lambda _: service.client.do_get(endless), range(8)))
        with pytest.raises(QueryError, match="8 queries"):
            service.rows("SELECT 1")
        assert wire.put(service, "failures", wire.table(failure("beside queries")))[0]["stored"] == 1
        for reader in unread:
            reader.cancel()
        assert len(service.rows("SELECT 1")) == 1

    def test_one_stream_too_many_is_refused_and_queries_still_run(shared):
        service, table = shared.service, wire.table(failure("streams"))
        with ExitStack() as streams:
            opened = [wire.open_put(service, "failures", table.schema) for _ in range(4096)]
            for writer, _ in opened:
                streams.enter_context(writer).write_table(table)
            assert all(replies.read() for _, replies in opened)
            with pytest.raises(pa.ArrowException, match="4096"):
                wire.put(service, "failures", table)
            assert len(service.rows("SELECT 1")) == 1
        assert wire.put(service, "failures", table)[0]["rows"] == 1
