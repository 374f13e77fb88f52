"""The benchmark's steps that need large libraries: `python -m bench.postgres.steps STEP ADDRESS VARIANT ROWS SEED`.

STEP is `load`, or one of the peer's plans. Each runs in a process of its own, because Linux counts a parent's peak
memory in its children's.
"""

import json
import sys
import time

from bench.peers import answer_by_sql
from bench.workload import Workload

TABLE = "orders"
WINDOW_START = "2026-03-02T10:00:00Z"
WINDOW_MINUTES = 5
COLUMNS = "order_id text, paid_at timestamptz, amount numeric(18, 2), status text, channel text, merchant_id bigint"


def load(address: str, workload: Workload) -> None:
    import psycopg
    import pyarrow as pa
    import pyarrow.csv as csv
    import pyarrow.parquet as pq

    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute(f"CREATE TABLE {TABLE} ({COLUMNS})")
        with connection.cursor().copy(f"COPY {TABLE} FROM STDIN (FORMAT csv)") as copy:
            for batch in pq.ParquetFile(workload.source).iter_batches():
                text = pa.BufferOutputStream()
                csv.write_csv(batch, text, csv.WriteOptions(include_header=False))
                copy.write(text.getvalue().to_pybytes())
        # Or the first reader would pay for setting hint bits, and a checkpoint would run beside the race.
        connection.execute(f"VACUUM (FREEZE, ANALYZE) {TABLE}")
        connection.execute("CHECKPOINT")


def compare(address: str, workload: Workload, plan: str) -> None:
    import duckdb
    import pyarrow as pa
    import pyarrow.dataset
    from adbc_driver_postgresql import dbapi  # type: ignore[import-untyped]

    start = f"TIMESTAMPTZ '{WINDOW_START}'"
    in_window = f"paid_at >= {start} AND paid_at < {start} + INTERVAL '{WINDOW_MINUTES} minutes'"
    engine = duckdb.connect(config={"preserve_insertion_order": False})
    engine.execute("SET enable_progress_bar = false")

    started = time.perf_counter()
    with dbapi.connect(address) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {TABLE} WHERE {in_window}")
        fetched = cursor.fetch_arrow_table()
    # ADBC gives a numeric as text, in an extension type.
    amounts = pa.chunked_array([chunk.storage for chunk in fetched["amount"].chunks], pa.string())
    position = fetched.schema.get_field_index("amount")
    engine.register("fetched", fetched.set_column(position, "amount", amounts))
    engine.execute("CREATE VIEW source AS SELECT * REPLACE (amount::DECIMAL(18, 2) AS amount) FROM fetched")
    engine.read_parquet(str(workload.target)).filter(in_window).create_view("target")
    answer = answer_by_sql(workload, plan, "any_value", lambda sql: engine.execute(sql).fetchall())
    print(json.dumps({"seconds": time.perf_counter() - started, "answer": answer}))


def main() -> None:
    step, address, *arguments = sys.argv[1:]
    workload = Workload.from_arguments(arguments)
    if step == "load":
        load(address, workload)
    else:
        compare(address, workload, step)


if __name__ == "__main__":
    main()
