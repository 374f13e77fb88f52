"""Each kind of side that workers share gives the local result, and any other is compared with a note that says why."""

import json
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bench.service.row_counter import RowCounter
from databases.aws import ACCESS_KEY_ID, REGION
from databases.iceberg import IcebergEditor, columns_of
from databases.paimon_editor import PaimonEditor, Payment
from databases.relay import Relay
from databases.server import PASSWORD, url
from harness.workers import compared_by, flags
from tests.databases.checks import agreed
from tests.databases.stores import CsvStore, Table, new_name, with_columns
from tests.workers.comparing import (
    CHECK_COMMAND,
    DIFF_COMMAND,
    PLANTED,
    SHARED_WORKERS,
    assert_same,
    configure,
    found,
    paid_at,
    parquet,
    planted,
    run,
    run_locally,
    same_on,
    tasks,
    values,
    why_not_shared,
)

pytestmark = SHARED_WORKERS
ROWS = dict.fromkeys(range(600), 1)


@pytest.fixture(scope="module")
def paimon(tmp_path_factory):
    with PaimonEditor(tmp_path_factory.mktemp("paimon")) as editor:
        yield editor


@pytest.fixture(scope="module")
def iceberg(tmp_path_factory):
    with IcebergEditor(tmp_path_factory.mktemp("iceberg")) as editor:
        yield editor.hadoop_warehouse()


@pytest.fixture
def assert_holds(pool, tmp_path):
    """Alone and on workers, tieout finds these rows in the target, and the differences that are planted beside them."""

    def check(target, by_key, workers=3):
        configure(tmp_path, parquet(tmp_path, "source", values(planted(by_key))), target, totals=["v"])
        result = same_on(pool[:workers], tmp_path, *CHECK_COMMAND)
        assert (found(result), result["target_rows"]) == (PLANTED, len(by_key))

    return check


def payments(keys, value):
    return [Payment(key, value, paid_at(key), paid_at(key)) for key in keys]


def test_parquet_files_on_s3(minio, assert_holds):
    client, bucket = minio.client("s3"), f"bucket-{new_name()}"
    client.create_bucket(Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": REGION})
    for first in range(0, len(ROWS), 300):
        sink = pa.BufferOutputStream()
        pq.write_table(values(ROWS).slice(first, 300), sink, row_group_size=70)
        client.put_object(Bucket=bucket, Key=f"exports/orders/{first}.parquet", Body=sink.getvalue().to_pybytes())
    keys = {"access_key_id": ACCESS_KEY_ID, "secret_access_key": PASSWORD}
    store = {"type": "files", "path": f"s3://{bucket}/exports", "endpoint": minio.endpoint, "region": REGION, **keys}

    assert_holds(Table(store, {"table": "orders"}), ROWS)


@pytest.mark.parametrize("buckets", [2, 7])
def test_a_paimon_table_with_updates_and_deletes_in_each_bucket(paimon, assert_holds, buckets):
    table, keys = paimon.create({"bucket": str(buckets)}), list(ROWS)
    table.write(*payments(keys, 1))
    table.write(*payments(keys[::3], 2))
    table.compact()
    table.delete(*map(Payment, keys[::5]))
    table.write(*payments(keys[::10], 3))
    left = {key: 1 if key % 3 else 2 for key in keys if key % 5} | dict.fromkeys(keys[::10], 3)

    assert len(list(table.folder.glob("bucket-*"))) == buckets
    assert_holds(Table(table.connection, {"table": table.name}), left)


def test_a_paimon_table_with_deletion_vectors(paimon, assert_holds):
    table, keys = paimon.create({"bucket": "3", "deletion-vectors.enabled": "true"}), list(ROWS)
    table.write(*payments(keys, 1))
    table.write(*payments(keys[::30], 2))
    table.delete(*map(Payment, keys[::50]))

    assert list(table.folder.glob("index/*"))
    left = {key: 1 if key % 30 else 2 for key in keys if key % 50}
    assert_holds(Table(table.connection, {"table": table.name}), left)


def test_a_paimon_append_table_of_several_files(paimon, assert_holds):
    table = paimon.create({"write-only": "true"})
    # The editor gives every table a key, so it is taken away before the first write.
    path = table.folder / "schema" / "schema-0"
    schema = json.loads(path.read_text())
    path.write_text(json.dumps(schema | {"primaryKeys": [], "options": schema["options"] | {"bucket": "-1"}}))
    for first in range(5):
        table.write(*payments(list(ROWS)[first::5], 1))

    assert [pq.read_schema(file).names[0] for file in table.data_files()] == ["id"] * 5
    assert_holds(Table(table.connection, {"table": table.name}), ROWS)


@pytest.mark.parametrize(("version", "by_position"), [(2, "POSITION_DELETES"), (3, "VECTORS")])
def test_an_iceberg_table_with_deletes_that_reach_every_workers_files(iceberg, assert_holds, version, by_position):
    table, keys = iceberg.create(columns_of(values({})), version), list(ROWS)
    for first in range(4):
        table.commit(values(dict.fromkeys(keys[first::4], 1)).to_pylist())
    table.upsert(values(dict.fromkeys(keys[::3], 2)).to_pylist())
    table.commit(erased=keys[::7], deleted=[{"id": key} for key in keys[::5]])
    left = {key: 1 if key % 3 else 2 for key in keys if key % 5 and key % 7}

    assert table.files(by_position)
    assert table.files("EQUALITY_DELETES")
    assert_holds(Table(iceberg.connection, {"table": table.name}), left)


class Tripwire(Relay):
    """Stands in front of a worker, and acts before the first call reaches it. By then the run has pinned its sides."""

    def __init__(self, worker, act):
        super().__init__(worker)
        self._act, self._lock = act, threading.Lock()
        self.has_acted = False

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def _serve(self, client):
        with self._lock:
            if not self.has_acted:
                self._act()
                self.has_acted = True
        super()._serve(client)


class RowsOfEachSession(RowCounter):
    """`sessions` counts the rows that are sent on each connection that is made after `begin`."""

    sessions = None

    def begin(self):
        self.sessions = []

    def _serve(self, client):
        sessions = self.sessions
        with RowCounter(self._server_port) as one:
            one._serve(client)
        if sessions is not None:
            sessions.append(one.rows)


@pytest.mark.parametrize(("slots", "readers"), [(6, 4), (3, 1)])
def test_postgres_sends_each_row_once_to_as_many_readers_as_have_slots(postgres, pool, tmp_path, slots, readers):
    rows = dict.fromkeys(range(7200), 1)
    table, source = postgres.put(values(rows)), parquet(tmp_path, "source", values(planted(rows)))
    with RowsOfEachSession(postgres.server.port) as sent, Tripwire(pool[0], sent.begin) as first:
        target = table.via(url=f"{url('postgres', sent.port)}?sslmode=disable", max_concurrency=slots)
        configure(tmp_path, source, target, totals=["v"])
        local = run_locally(tmp_path, *CHECK_COMMAND)
        assert_same(run(tmp_path, *CHECK_COMMAND, *flags([first, *pool[1:]])), local, 5)

    assert found(local) == PLANTED
    # A reader is also sent a few rows that describe the table.
    assert [round(count, -2) for count in sent.sessions if count >= 50] == [len(rows) // readers] * readers


def test_no_worker_sees_a_commit_to_postgres_after_the_run_began(postgres, pool, tmp_path):
    table = postgres.put(values(ROWS)).via(max_concurrency=6)
    configure(tmp_path, parquet(tmp_path, "source", values(ROWS)), table)

    def commit():
        postgres.server.execute(f"UPDATE {table.name} SET v = 2", f"DELETE FROM {table.name} WHERE id % 10 = 0")

    with Tripwire(pool[0], commit) as first:
        result = run(tmp_path, *CHECK_COMMAND, *flags([first, *pool[1:4]]))

    assert first.has_acted
    assert (agreed(result), compared_by(result["notes"])) == (len(ROWS), 4)
    assert found(run(tmp_path, *CHECK_COMMAND, *flags(pool[:2]))) == {"value_mismatch": 540, "missing_in_target": 60}


def test_no_worker_sees_a_commit_to_paimon_after_the_run_began(paimon, pool, tmp_path):
    table = paimon.create({"bucket": "4"})
    table.write(*payments(ROWS, 1))
    configure(tmp_path, parquet(tmp_path, "source", values(ROWS)), Table(table.connection, {"table": table.name}))

    with Tripwire(pool[0], lambda: table.write(*payments(ROWS, 2))) as first:
        result = run(tmp_path, *CHECK_COMMAND, *flags([first, pool[1]]))

    assert first.has_acted
    assert (agreed(result), compared_by(result["notes"])) == (len(ROWS), 2)


def test_both_sides_in_one_postgres_share_its_slots(postgres, pool, tmp_path):
    sides = [postgres.put(values(rows)).via(max_concurrency=6) for rows in (planted(ROWS), ROWS)]
    configure(tmp_path, *sides)
    assert found(same_on(pool[:4], tmp_path, *CHECK_COMMAND)) == PLANTED


def test_a_time_in_postgres_that_is_an_expression(postgres, assert_holds):
    table = postgres.put(values(ROWS)).via(max_concurrency=6)
    assert_holds(table.read(time="at", columns={"at": "coalesce(paid_at, paid_at)"}), ROWS)


def test_postgres_with_its_default_slots_is_read_by_the_coordinator(postgres, pool, tmp_path):
    configure(tmp_path, parquet(tmp_path, "source", values(planted(ROWS))), postgres.put(values(ROWS)))
    assert "`max_concurrency`" in why_not_shared(pool, tmp_path, *CHECK_COMMAND)


def test_a_csv_side_is_read_by_the_coordinator(pool, tmp_path):
    configure(tmp_path, parquet(tmp_path, "source", values(planted(ROWS))), CsvStore(tmp_path).put(values(ROWS)))
    assert "parquet" in why_not_shared(pool, tmp_path, *CHECK_COMMAND).lower()


def test_a_change_log_is_read_by_the_coordinator(pool, tmp_path):
    events = [with_columns(values(dict.fromkeys(ROWS, v)), seq=seq, op="u") for seq, v in enumerate([9, 1])]
    log = parquet(tmp_path, "log", pa.concat_tables(events)).read(changelog={"order": "seq", "operation": "op"})
    configure(tmp_path, log, parquet(tmp_path, "target", values(planted(ROWS))))
    assert "change log" in why_not_shared(pool, tmp_path, *CHECK_COMMAND)


def test_rows_with_no_key_are_compared_by_the_coordinator(pool, tmp_path):
    parquet(tmp_path, "source", values(planted(ROWS)))
    parquet(tmp_path, "target", values(ROWS))
    assert "no key" in why_not_shared(pool, tmp_path, "diff", "source.parquet", "target.parquet", "--no-key")


def test_only_a_window_with_more_rows_than_the_threshold_goes_to_workers(pool, tmp_path):
    parquet(tmp_path, "source", values(ROWS).slice(10))
    parquet(tmp_path, "target", values(ROWS))
    local, before = run_locally(tmp_path, *DIFF_COMMAND), tasks(pool, "reading")

    for above in (None, len(ROWS)):
        assert run(tmp_path, *DIFF_COMMAND, *flags(pool, above)) == local
    assert tasks(pool, "reading") == before
    assert_same(run(tmp_path, *DIFF_COMMAND, *flags(pool[:2], len(ROWS) - 1)), local, 2)
