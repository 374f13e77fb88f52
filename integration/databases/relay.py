"""A TCP relay in front of a SQL server, which can break its connections as a network does."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Self

from databases.server import SqlServer

CHUNK_BYTES = 65_536
IDLE_SECONDS = 600


def postgres_messages(stream: BufferedIOBase) -> Iterator[bytes]:
    while len(head := stream.read(5)) == 5:
        yield head + stream.read(int.from_bytes(head[1:], "big") - 4)


def mysql_messages(stream: BufferedIOBase) -> Iterator[bytes]:
    while len(head := stream.read(4)) == 4:
        yield head + stream.read(int.from_bytes(head[:3], "little"))


MESSAGES = {"postgres": postgres_messages, "mysql": mysql_messages}


@dataclass
class Cut:
    """Closes a connection at the first message from the server that holds `marker`. It needs TLS to be off.

    A cut between two messages looks most like the end of a result.
    """

    marker: bytes
    between_messages: bool = True
    times_left: int = 1_000_000
    made: int = 0


class Relay:
    """The server never hears that a client has gone, so a query stops only if the server was told to stop it."""

    def __init__(
        self, server: SqlServer, cut: Cut | None = None, host: str = "127.0.0.1", passes_closes: bool = False
    ) -> None:
        """With `passes_closes`, it does hear, as it must for clients that come and go by the hundred."""
        self._passes_closes = passes_closes
        self._target = server
        self._cut = cut
        self._sockets: list[socket.socket] = []
        self._is_passing = threading.Event()
        self._is_passing.set()
        relay = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                relay._serve(self.request)

        self._server = socketserver.ThreadingTCPServer((host, 0), Handler)
        self._server.daemon_threads = True
        self.port: int = self._server.server_address[1]

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._target.port)) as server:
            for end in (client, server):
                end.settimeout(IDLE_SECONDS)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.append(end)
            threading.Thread(target=self._copy, args=(client, server), daemon=True).start()
            if self._cut:
                self._copy_until_cut(server, client, self._cut)
            else:
                self._copy(server, client)

    @contextlib.contextmanager
    def silent(self) -> Iterator[None]:
        """Connections stay open, and nothing passes. What was sent meanwhile arrives late, when the block ends."""
        self._is_passing.clear()
        try:
            yield
        finally:
            self._is_passing.set()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(CHUNK_BYTES):
                self._is_passing.wait()
                sink.sendall(chunk)
        if self._passes_closes:
            self._is_passing.wait()
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

    def _copy_until_cut(self, server: socket.socket, client: socket.socket, cut: Cut) -> None:
        with server.makefile("rb") as stream:
            for message in MESSAGES[self._target.scheme](stream):
                if cut.times_left and cut.marker in message:
                    cut.times_left -= 1
                    cut.made += 1
                    client.sendall(b"" if cut.between_messages else message[: len(message) // 2])
                    client.shutdown(socket.SHUT_RDWR)
                    server.shutdown(socket.SHUT_RDWR)
                    return
                client.sendall(message)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for end in self._sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
