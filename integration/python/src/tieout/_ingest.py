"""Sends rows, in batches that fit the service's limits."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple
from functools import partial
from itertools import chain
from threading import Event
from typing import Any, Protocol

import pyarrow as pa
from pyarrow import flight

from tieout._connection import Connection
from tieout._errors import Error, InvalidError, UnavailableError, translated
from tieout._messages import PutAck
from tieout._protobuf import decode
from tieout._routes import Channel
from tieout._times import utc

MAX_BATCH_ROWS = 10_000
MAX_BATCH_BYTES = 16 << 20
# The service stops reading past this many unanswered closes, so a larger write could wait for ever on its own answers.
MAX_WAITING_CLOSES = 1_024
TIME_COLUMNS = {"event_time", "observed_at", "partitions_since", "watermark", "window_end", "window_start"}
PLAIN_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Rows = ArrowStream | Iterable[Mapping[str, object]]


def column(name: str, values: list[Any]) -> pa.Array:
    try:
        return pa.array([utc(value) if name in TIME_COLUMNS and value is not None else value for value in values])
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise InvalidError(f"column `{name}`: {error}") from None


def to_table(rows: Rows) -> pa.Table:
    if isinstance(rows, Iterable) and not hasattr(rows, "__arrow_c_stream__"):
        listed = list(rows)
        if not all(isinstance(row, Mapping) for row in listed):
            raise InvalidError("rows must be an Arrow table, a data frame, or a list of dictionaries")
        # `Table.from_pylist` would drop a column that the first row lacks.
        names = dict.fromkeys(chain.from_iterable(listed))
        return pa.table({name: column(name, [row.get(name) for row in listed]) for name in names})
    with translated():
        table = pa.table(rows)
        # pandas adds the index of a filtered frame, and each slice of a Polars view would resend all of its buffers.
        table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
        return table.cast(pa.schema(field.with_type(PLAIN_TYPES.get(field.type, field.type)) for field in table.schema))


def batches(table: pa.Table, max_rows: int) -> Iterator[pa.RecordBatch]:
    while table.num_rows:
        part = table.slice(0, max_rows)
        while part.nbytes > MAX_BATCH_BYTES and part.num_rows > 1:
            part = part.slice(0, part.num_rows // 2)
        yield from part.combine_chunks().to_batches()
        table = table.slice(part.num_rows)


def after(error: Error, stored_rows: int) -> Error:
    """The service counts rows from the start of a batch."""
    return type(error)(f"{error} (in the batch that starts at row {stored_rows}; the rows before it are stored)")


def put(connection: Connection, path: str, rows: Rows) -> PutAck:
    table, acks = to_table(rows), [PutAck(0, 0, 0)]

    def total() -> PutAck:
        return PutAck(*map(sum, zip(*map(astuple, acks), strict=True)))

    def write(channel: Channel, rest: pa.Table, heard: list[PutAck], unheard: Event) -> None:
        writer, replies = channel.flight.do_put(flight.FlightDescriptor.for_path(path), rest.schema, connection.options)
        with writer:
            for batch in batches(rest, MAX_BATCH_ROWS):
                writer.write_batch(batch)
                # With no reply the stream has ended, and closing the writer raises the reason.
                if (reply := replies.read()) is None or unheard.is_set():
                    break
                heard.append(decode(PutAck, reply.to_pybytes()))

    def attempt(channel: Channel) -> None:
        """Goes on from the first row that is not acknowledged. A write that was given up on may outlive this."""
        heard: list[PutAck] = []
        unheard = Event()
        try:
            if (rest := table.slice(total().rows)).num_rows:
                connection.route.wait(channel, partial(write, channel, rest, heard, unheard))
        finally:
            unheard.set()
            acks.extend(heard)
        if total().rows != table.num_rows:
            raise UnavailableError("the stream ended before every row was acknowledged")

    try:
        if table.num_rows:
            connection.route.send(attempt, is_repeatable=True)
    except Error as error:
        raise (after(error, total().rows) if total().rows else error) from None
    return total()


def exchange(connection: Connection, schema: pa.Schema, closes: pa.RecordBatch | None, channel: Channel) -> pa.Table:
    def call() -> pa.Table:
        writer, reader = channel.flight.do_exchange(flight.FlightDescriptor.for_path("reconcile"), connection.options)
        with writer:
            writer.begin(schema)
            if closes is not None:
                writer.write_batch(closes)
            writer.done_writing()
            return reader.read_all()

    return connection.route.wait(channel, call)


def reconcile(connection: Connection, closes: Rows) -> pa.Table:
    table, answers = to_table(closes), []
    try:
        # With no closes, the service is still asked, for the columns of its answer.
        for batch in list(batches(table, MAX_WAITING_CLOSES)) or [None]:
            attempt = partial(exchange, connection, table.schema, batch)
            answers.append(connection.route.send(attempt, is_repeatable=True))
    except Error as error:
        raise (after(error, sum(map(len, answers))) if answers else error) from None
    return pa.concat_tables(answers).sort_by([("check_name", "ascending"), ("window_start", "ascending")])
