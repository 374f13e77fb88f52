"""Plain pyarrow and the ADBC Flight SQL driver, with a token over TLS; and what their SQL cannot do."""

import contextlib
import select
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from adbc_driver_flightsql import DatabaseOptions, dbapi
from pyarrow import flight

from harness.certificates import Certificates
from harness.files import replace_parquet
from harness.service import QueryError, Service, gated
from harness.waiting import BOUND_SECONDS
from harness.webhook import Webhook
from tests.pipeline import CHECK, END, START, Pipeline, check
from tests.python.slots import wait_for_queries

pytestmark = pytest.mark.xdist_group("sql-clients")
TOKEN = "oncall-0123456789abcdef"
MARKER = "not-for-sql-users"
ORDERS = 1_000
MILLION = f"SELECT order_id, amount, paid_at, value FROM {gated(CHECK, START, END)} CROSS JOIN range(1000)"
ENDLESS = "SELECT value FROM range(1000000000000)"
# Gives no row until it ends.
SILENT = "SELECT sum(value % 7) FROM range(1000000000000)"


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    """One window has passed. The token is an admin's, so that no refusal here is only a matter of role."""
    folder = tmp_path_factory.mktemp("sql-clients")
    with Webhook() as webhook, Service(folder, token=TOKEN, tls=Certificates(folder)) as service:
        books = Pipeline(service, webhook)
        tokens = {"oncall": {"token": TOKEN, "role": "admin"}}
        books.settings["access"] = {"tokens": tokens, "tls": service.tls.settings}
        books.passed = books.orders(ORDERS)
        books.sides(books.passed, books.passed)
        books.serve(check())
        assert books.reconcile()["state"] == "passed"
        yield books


def adbc(service, authority=None, **credentials):
    options = {
        f"adbc.flight.sql.rpc.timeout_seconds.{call}": str(BOUND_SECONDS) for call in ("query", "fetch", "update")
    }
    options[DatabaseOptions.TLS_ROOT_CERTS.value] = (authority or service.tls.authority).read_text()
    return dbapi.connect(service.location, options | credentials, autocommit=True)


def bearer(token):
    return {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {token}"}


@pytest.fixture
def cursor(books):
    with adbc(books.service, **bearer(TOKEN)) as connection, connection.cursor() as cursor:
        yield cursor


def get(service, sql):
    return service.client.do_get(flight.Ticket(sql.encode()), service.options())


def test_both_clients_list_the_same_tables_and_columns(books, cursor):
    service = books.service
    flights = {info.descriptor.path[0].decode(): info for info in service.client.list_flights(None, service.options())}
    [catalog] = cursor.connection.adbc_get_objects().read_all().to_pylist()
    assert {
        table["table_name"]: [column["column_name"] for column in table["table_columns"]]
        for table in catalog["catalog_db_schemas"][0]["db_schema_tables"]
    } == {name: info.schema.names for name, info in flights.items()}

    windows = service.client.do_get(flights["windows"].endpoints[0].ticket, service.options()).read_all()
    assert START in windows["window_start"].to_pylist()
    assert windows.schema == flights["windows"].schema == cursor.connection.adbc_get_table_schema("windows")
    assert "tieout" in cursor.connection.adbc_get_info()["vendor_name"].lower()
    assert "TABLE" in cursor.connection.adbc_get_table_types()


def test_a_statement_is_prepared_once_and_run_with_other_values(books, cursor):
    sql = f"SELECT order_id, amount FROM {gated(CHECK, START, END)} WHERE paid_at = ? AND amount = ?"
    assert [field.type for field in cursor.adbc_prepare(sql)] == [pa.timestamp("ms", "UTC"), pa.decimal128(18, 2)]
    for order in books.passed[1:3]:
        cursor.execute(sql, (order.paid_at, order.amount))
        assert cursor.fetchall() == [(order.order_id, order.amount)]


@pytest.mark.parametrize("client", ["pyarrow", "adbc"])
def test_a_million_rows_come_as_a_stream(books, cursor, client):
    if client == "adbc":
        cursor.execute(MILLION)
    batches = cursor.fetch_record_batch() if client == "adbc" else get(books.service, MILLION).to_reader()
    seen = [(batch.num_rows, pc.sum(batch["amount"]).as_py(), pc.sum(batch["value"]).as_py()) for batch in batches]
    rows, amounts, values = zip(*seen, strict=True)
    assert sum(rows) == 1_000_000
    assert max(rows) <= 100_000
    assert sum(amounts) == sum(order.amount for order in books.passed) * 1000
    assert sum(values) == sum(range(1000)) * ORDERS


def test_pyarrow_cancels_a_stream(books):
    reader = get(books.service, ENDLESS)
    reader.read_chunk()
    wait_for_queries(books.service, 1)
    reader.cancel()
    wait_for_queries(books.service, 0)


def test_a_query_that_gives_no_row_ends_with_its_callers_timeout(books):
    options = flight.FlightCallOptions(timeout=1, headers=[(b"authorization", f"Bearer {TOKEN}".encode())])
    with pytest.raises(flight.FlightError, match=r"Deadline Exceeded|Timeout expired"):
        books.service.client.do_get(flight.Ticket(SILENT.encode()), options).read_all()
    wait_for_queries(books.service, 0)


def test_adbc_cancels_a_stream(books, cursor):
    cursor.execute(ENDLESS)
    assert cursor.fetchone() == (0,)
    wait_for_queries(books.service, 1)
    cursor.adbc_cancel()
    wait_for_queries(books.service, 0)


def test_adbc_cancels_a_query_that_has_given_no_row(books, cursor):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(lambda: cursor.execute(SILENT).fetchall())
        wait_for_queries(books.service, 1)
        wait([running], timeout=0.5)
        cursor.adbc_cancel()
        with pytest.raises((dbapi.Error, pa.ArrowException), match=r"(?i)cancel"):
            running.result()
    wait_for_queries(books.service, 0)


def test_a_token_can_be_given_as_a_password(books):
    service = books.service
    with adbc(service, username="anyone", password=TOKEN) as connection, connection.cursor() as cursor:
        assert cursor.execute("SELECT 1").fetchall() == [(1,)]
    header = service.client.authenticate_basic_token("anyone", TOKEN, flight.FlightCallOptions(timeout=BOUND_SECONDS))
    options = flight.FlightCallOptions(timeout=BOUND_SECONDS, headers=[header])
    assert service.client.do_get(flight.Ticket(b"SELECT 1"), options).read_all().num_rows == 1


@pytest.mark.parametrize("credentials", [{}, bearer(TOKEN[::-1]), {"username": "anyone", "password": TOKEN[::-1]}])
def test_adbc_is_refused_without_the_token(books, credentials):
    with (
        pytest.raises(dbapi.Error, match=r"(?i)unauthenticated"),
        adbc(books.service, **credentials) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute("SELECT 1")


def test_a_client_needs_tls_and_the_right_authority(books, tmp_path):
    service, stranger = books.service, Certificates(tmp_path).authority
    with (
        pytest.raises(dbapi.Error, match="certificate"),
        adbc(service, stranger, **bearer(TOKEN)) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute("SELECT 1")
    with flight.connect(f"grpc://{service.address}") as plain, pytest.raises(flight.FlightUnavailableError):
        plain.do_get(flight.Ticket(b"SELECT 1"), service.options()).read_all()


def refusals(service, cursor, sql):
    """What each way of sending `sql` was told. Each must refuse it."""
    with pytest.raises(QueryError) as by_ticket:
        service.table(sql)
    with pytest.raises(dbapi.Error) as as_query:
        cursor.execute(sql).fetchall()
    with pytest.raises(dbapi.Error) as as_update:
        cursor.executescript(sql)
    return " ".join(str(refusal.value) for refusal in (by_ticket, as_query, as_update))


def test_sql_cannot_write(books, cursor, tmp_path):
    before = books.runs()[0]
    for sql in (
        "INSERT INTO runs SELECT * FROM runs",
        "UPDATE runs SET outcome = 'differed'",
        "TRUNCATE TABLE runs",
        "SELECT * INTO mine FROM runs",
        "CREATE OR REPLACE VIEW runs AS SELECT 1",
        "SET datafusion.execution.batch_size = 1",
        "SELECT 1; DELETE FROM runs",
        f"COPY runs TO '{tmp_path}/runs.parquet'",
        f"EXPLAIN ANALYZE COPY runs TO '{tmp_path}/runs.csv'",
        f"PREPARE mine AS COPY runs TO '{tmp_path}/runs.json'",
    ):
        refusals(books.service, cursor, sql)
    with pytest.raises(dbapi.Error, match="read-only"):
        cursor.adbc_ingest("failures", pa.table({"check_name": [CHECK]}), mode="append")
    assert books.runs()[0] == before
    assert list(tmp_path.iterdir()) == []


def test_sql_cannot_reach_a_file_or_an_address(books, cursor, tmp_path):
    replace_parquet(tmp_path / "private.parquet", pa.table({MARKER: [MARKER]}))
    (tmp_path / "private.csv").write_text(f"{MARKER}\n{MARKER}\n")
    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for folder in (tmp_path, tmp_path.as_uri(), url):
            for sql in (
                f"SELECT * FROM '{folder}/private.csv'",
                f"SELECT * FROM read_parquet('{folder}/private.parquet')",
                f"DESCRIBE '{folder}/private.parquet'",
                f"CREATE EXTERNAL TABLE mine STORED AS CSV LOCATION '{folder}/private.csv'",
                f"EXPLAIN ANALYZE CREATE EXTERNAL TABLE mine STORED AS CSV LOCATION '{folder}/private.csv'",
                f"COPY runs TO '{folder}/runs.csv'",
                f"SELECT * FROM target_rows('{folder}/private.parquet')",
                f"SELECT * FROM {gated(f'{folder}/private.parquet', START, END)}",
            ):
                assert MARKER not in refusals(books.service, cursor, sql)
        assert select.select([listener], [], [], 0)[0] == [], "the service connected to the listener"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["private.csv", "private.parquet"]
