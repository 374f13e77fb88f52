"""Runs SQL. Parameters travel as Arrow values in a Flight SQL prepared statement, and never as SQL text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
from pyarrow import flight

from tieout._connection import Connection
from tieout._errors import InvalidError, translated
from tieout._protobuf import decode, encode
from tieout._routes import Channel
from tieout._times import utc


@dataclass(frozen=True)
class Packed:
    """`google.protobuf.Any`."""

    type_url: str
    value: bytes


@dataclass(frozen=True)
class FirstField:
    """Of each Flight message used here, only the first field matters: a query, a handle or a `FlightInfo`."""

    value: bytes


def command(name: str, value: bytes) -> Packed:
    return Packed(f"type.googleapis.com/arrow.flight.protocol.sql.{name}", encode(FirstField(value)))


def prepared(handle: bytes) -> flight.FlightDescriptor:
    return flight.FlightDescriptor.for_command(encode(command("CommandPreparedStatementQuery", handle)))


def parameter_row(parameters: Sequence[object]) -> pa.RecordBatch:
    columns = {}
    for index, value in enumerate(parameters):
        plain = utc(value) if isinstance(value, datetime) else value
        try:
            columns[str(index)] = pa.repeat(plain if isinstance(plain, pa.Scalar) else pa.scalar(plain), 1)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InvalidError(f"parameter {index + 1}: {error}") from None
    return pa.RecordBatch.from_pydict(columns)


def checked(parameters: Sequence[object]) -> pa.RecordBatch | None:
    if not isinstance(parameters, Sequence) or isinstance(parameters, str | bytes):
        raise InvalidError("parameters must be a list or a tuple")
    return parameter_row(parameters) if parameters else None


def statement(
    client: flight.FlightClient, options: flight.FlightCallOptions, query: str, row: pa.RecordBatch | None
) -> flight.FlightDescriptor:
    """The service keeps nothing for a prepared statement, so there is nothing to close."""
    if row is None:
        return flight.FlightDescriptor.for_command(encode(command("CommandStatementQuery", query.encode())))
    request = command("ActionCreatePreparedStatementRequest", query.encode())
    (result,) = client.do_action(flight.Action("CreatePreparedStatement", encode(request)), options)
    handle = decode(FirstField, decode(Packed, result.body.to_pybytes()).value).value
    writer, replies = client.do_put(prepared(handle), row.schema, options)
    with writer:
        writer.write_batch(row)
        writer.done_writing()
        bound = replies.read()
    return prepared(decode(FirstField, bound.to_pybytes()).value)


def start(
    connection: Connection, channel: Channel, query: str, row: pa.RecordBatch | None
) -> flight.FlightStreamReader:
    client, options, wait = channel.flight, connection.options, connection.route.wait
    info = wait(channel, lambda: client.get_flight_info(statement(client, options, query, row), options))
    try:
        return wait(channel, lambda: client.do_get(info.endpoints[0].ticket, options))
    except KeyboardInterrupt:
        # Until the first batch there is no reader to cancel.
        cancel = flight.Action("CancelFlightInfo", encode(FirstField(info.serialize())))
        with suppress(pa.ArrowException, flight.FlightError):
            list(client.do_action(cancel, connection.brief_options))
        raise


@contextmanager
def reading(
    connection: Connection, channel: Channel, reader: flight.FlightStreamReader
) -> Iterator[pa.RecordBatchReader]:
    with translated():
        schema, chunks = reader.schema, iter(reader)
    is_open = True

    def batches() -> Iterator[pa.RecordBatch]:
        while is_open:
            chunk = connection.route.wait(channel, lambda: next(chunks, None))
            if chunk is None:
                return
            yield chunk.data
        raise InvalidError("the stream is closed; read it inside its `with` block")

    try:
        yield pa.RecordBatchReader.from_batches(schema, batches())
    finally:
        is_open = False
        reader.cancel()


def whole(connection: Connection, query: str, parameters: Sequence[object]) -> pa.Table:
    """The caller has seen no row until it has them all, so the query can start again at any point."""
    row = checked(parameters)

    def attempt(channel: Channel) -> pa.Table:
        with reading(connection, channel, start(connection, channel, query, row)) as batches:
            return batches.read_all()

    return connection.route.send(attempt, is_repeatable=True)


@contextmanager
def stream(connection: Connection, query: str, parameters: Sequence[object]) -> Iterator[pa.RecordBatchReader]:
    """Only the opening is ever repeated: another leader would not go on from the same row."""
    row = checked(parameters)
    channel, reader = connection.route.send(lambda to: (to, start(connection, to, query, row)), is_repeatable=True)
    with reading(connection, channel, reader) as batches:
        yield batches


def select(table: str, conditions: dict[str, object], order: str) -> tuple[str, list[object]]:
    """A query and its parameters. Each condition has one `?`, and is left out when its value is None."""
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return f"SELECT * FROM {table} WHERE {' AND '.join(given) or 'true'} ORDER BY {order}", list(given.values())
