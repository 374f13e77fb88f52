"""Sends the same row failures to tieout, and to a pyarrow Flight server that only appends and syncs each batch.

One stream sends without waiting, and the clock stops at the last acknowledgement. Event ids are random, which is the
worst case for finding repeats. The two take turns, each on a new folder.

With --shared, tieout on a new ledger in PostgreSQL takes its turn too. Its rows are counted by a process with an empty
data folder.
"""

import shutil
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import flight

from bench.generate import WINDOW_START_US
from bench.service import shared
from bench.service.options import command_line
from harness.process import Process
from harness.service import CHANNEL_OPTIONS
from harness.workspace import workspace

TIMEOUT_SECONDS = 900


def failures(rows: int, payload_bytes: int) -> pa.Table:
    random, numbers = np.random.default_rng(1), np.arange(rows)

    def random_text(length: int) -> pa.Array:
        digits = random.bytes((rows * length + 1) // 2).hex().encode()
        return pa.Array.from_buffers(pa.binary(length), rows, [None, pa.py_buffer(digits)]).cast(pa.binary())

    return pa.table(
        {
            "check_name": pa.repeat("payments", rows),
            "rule": pa.repeat("status_known", rows),
            "rule_version": pa.repeat("1", rows),
            "event_id": random_text(32).cast(pa.string()),
            "reason": pa.repeat("status SETTLED is not an agreed value", rows),
            "key": pc.binary_join_element_wise("ORD-", pa.array(numbers).cast(pa.string()), ""),
            "event_time": pa.array(WINDOW_START_US + numbers * 1000, pa.timestamp("us", "UTC")),
            "payload": random_text(payload_bytes),
            "source_partition": pa.array(numbers % 8).cast(pa.string()),
            "source_offset": numbers // 8,
        }
    )


def send(client: flight.FlightClient, batches: list[pa.RecordBatch]) -> float:
    def write() -> None:
        for batch in batches:
            writer.write_batch(batch)

    started, options = time.perf_counter(), flight.FlightCallOptions(timeout=TIMEOUT_SECONDS)
    writer, replies = client.do_put(flight.FlightDescriptor.for_path("failures"), batches[0].schema, options)
    with writer, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        if any(replies.read() is None for _ in batches):
            sys.exit("a batch was not acknowledged")
        writing.result()
        return time.perf_counter() - started


def time_tieout(folder: Path, batches: list[pa.RecordBatch], storage: str | None = None) -> float:
    with shared.service_in(folder, storage) as service:
        service.configure({"checks": {}})
        service.start()
        seconds = send(service.client, batches)
        service.kill()
        if storage:
            shutil.rmtree(service.data)
        service.start()
        (held,) = service.rows("SELECT count(*) AS held FROM failures WHERE payload_dropped IS NULL")
        if held["held"] != sum(map(len, batches)):
            sys.exit(f"tieout holds {held['held']:,} whole rows, which is not what it was sent")
        return seconds


def time_bare_server(folder: Path, batches: list[pa.RecordBatch]) -> float:
    command = [sys.executable, "-m", "bench.service.bare_server", "failures.arrows"]
    server = Process("bare", command, folder, {"PYTHONPATH": str(Path(__file__).parents[2])})
    try:
        port = server.wait_for_line(r"^\d+$")[0]
        return send(flight.connect(f"grpc://127.0.0.1:{port}", generic_options=CHANNEL_OPTIONS), batches)
    finally:
        server.stop()


def main(arguments: list[str]) -> None:
    parser = command_line(
        "ingest",
        __doc__,
        rows=(1_000_000, "failures"),
        batch_rows=(4_096, "failures in a batch; the default is the most that the Flink connector sends"),
        payload_bytes=(200, "of each failure"),
        repeats=(3, "timed rounds"),
    )
    shared.add_option(parser, "time a ledger in PostgreSQL too")
    options = parser.parse_args(arguments)
    batches = failures(options.rows, options.payload_bytes).to_batches(options.batch_rows)
    contenders: dict[str, Callable[[Path, list[pa.RecordBatch]], float]]
    contenders = {"tieout serve": time_tieout, "bare server": time_bare_server}
    if options.shared:
        contenders["shared ledger"] = partial(time_tieout, storage=options.shared)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(options.repeats):
        for name in sorted(contenders, reverse=number % 2 == 1):
            with workspace("bench") as folder:
                times[name].append(contenders[name](folder, batches))
            print(f"  round {number + 1} {name}: {times[name][-1]:.2f} s", file=sys.stderr)

    print(f"\n{options.rows:,} failures with {options.payload_bytes}-byte payloads", end="")
    print(f", in batches of {options.batch_rows:,}, median of {options.repeats}")
    print(f"{'':14}{'median s':>9}{'min–max s':>15}{'rows/s':>12}")
    for name, runs in times.items():
        median, spread = statistics.median(runs), f"{min(runs):.2f}–{max(runs):.2f}"
        print(f"{name:14}{median:9.2f}{spread:>15}{options.rows / median:12,.0f}")
    tieout, bare, *others = map(statistics.median, times.values())
    print(f"tieout holds every row after a kill, and takes them at {bare / tieout:.2f}× the bare server's rate.")
    for other in others:
        where = f"On PostgreSQL and {shared.STORAGES[options.shared]}"
        print(f"{where}, it holds them all too, and takes them at {tieout / other:.2f}× the embedded ledger's rate.")
