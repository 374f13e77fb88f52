"""A running `tieout serve`, and the ways in which a user talks to it."""

import json
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pyarrow import flight

from harness import web
from harness.binary import Outcome, tieout, tieout_binary
from harness.certificates import Certificates
from harness.files import replace_bytes
from harness.ports import HeldPort
from harness.process import Process
from harness.waiting import BOUND_SECONDS, rfc3339, until

Row = dict[str, Any]
READY = r"^tieout is ready: flight={}://127\.0\.0\.1:(\d+) http={}://127\.0\.0\.1:(\d+)$"
# A channel of its own, or it would inherit the reconnection back-off of one to a stopped service.
CHANNEL_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


class QueryError(Exception):
    """A query failed. The text holds the service's message, and the gRPC status where pyarrow shows one."""


class RefusedError(QueryError):
    """The query is sound, and the service will not answer it as things stand: the status is FAILED_PRECONDITION."""


def call_headers(caller: str | None = None, token: str | None = None) -> dict[str, str]:
    headers = {"x-tieout-caller": caller, "authorization": token and f"Bearer {token}"}
    return {name: value for name, value in headers.items() if value}


def call_options(caller: str | None = None, token: str | None = None) -> flight.FlightCallOptions:
    headers = [(name.encode(), value.encode()) for name, value in call_headers(caller, token).items()]
    return flight.FlightCallOptions(timeout=BOUND_SECONDS, headers=headers)


def gated(check: str, start: datetime, end: datetime, mode: str | None = None) -> str:
    arguments = [check, rfc3339(start), rfc3339(end), *([mode] if mode else [])]
    return "gated('" + "', '".join(arguments) + "')"


def of_window(check: str, start: datetime) -> str:
    return f"check_name = '{check}' AND window_start = '{rfc3339(start)}'"


class Service:
    """Keeps its configuration, data and logs in `folder`. Leaving a `with` block stops it.

    The Flight port is the same across restarts. Ask for `address` before `start` to have it chosen in advance.

    Calls send `token`, and trust the authority of `tls`. The configuration must name both, under `access`.

    The service and its commands run `binary`, or else the one that `TIEOUT_BIN` names.
    """

    def __init__(
        self,
        folder: Path,
        env: dict[str, str] | None = None,
        token: str | None = None,
        tls: Certificates | None = None,
        binary: Path | None = None,
    ) -> None:
        self.folder = folder
        self.binary = binary
        self.token = token
        self.tls = tls
        self.data = folder / "data"
        self.http = ""
        self._env = env
        self._flight_port = 0
        self._held: HeldPort | None = None
        self._running: tuple[Process, flight.FlightClient] | None = None

    @property
    def address(self) -> str:
        if not self._flight_port:
            self._held = HeldPort()
            self._flight_port = self._held.number
        return f"127.0.0.1:{self._flight_port}"

    @property
    def location(self) -> str:
        return f"{self._schemes[0]}://{self.address}"

    @property
    def _schemes(self) -> tuple[str, str]:
        return ("grpc+tls", "https") if self.tls else ("grpc", "http")

    @property
    def client(self) -> flight.FlightClient:
        if not self._running:
            raise RuntimeError("the service is not running")
        return self._running[1]

    @property
    def pid(self) -> int:
        if not self._running:
            raise RuntimeError("the service is not running")
        return self._running[0].pid

    def configure(self, configuration: dict[str, Any] | str) -> None:
        """A dictionary is written as JSON, which is YAML too."""
        text = configuration if isinstance(configuration, str) else json.dumps(configuration, indent=2)
        replace_bytes(self.folder / "tieout.yaml", text.encode())

    def start(self, *options: str) -> None:
        self._release_port()
        command = [self.binary or tieout_binary(), "serve", "--config", "tieout.yaml", "--data", self.data]
        command += ["--flight", f"127.0.0.1:{self._flight_port}", "--http", "127.0.0.1:0", *options]
        process = Process("tieout", command, self.folder, self._env)
        try:
            ready = process.wait_for_line(READY.format(*map(re.escape, self._schemes)))
        except BaseException:
            process.stop()
            raise
        self._flight_port = int(ready[1])
        self.http = f"{self._schemes[1]}://127.0.0.1:{ready[2]}"
        roots = self.tls.authority.read_bytes() if self.tls else None
        self._running = process, flight.connect(self.location, tls_root_certs=roots, generic_options=CHANNEL_OPTIONS)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int | None:
        if not self._running:
            return None
        (process, _), self._running = self._running, None
        code = process.stop(number)
        self._held = HeldPort(self._flight_port)
        return code

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Its ports stay open, but nothing answers."""
        if not self._running:
            raise RuntimeError("the service is not running")
        process = self._running[0]
        process.send(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send(signal.SIGCONT)

    @contextmanager
    def calling_with(self, token: str | None) -> Iterator[None]:
        usual, self.token = self.token, token
        try:
            yield
        finally:
            self.token = usual

    def _release_port(self) -> None:
        if self._held:
            self._held.release()
            self._held = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._release_port()

    def log(self) -> str:
        return (self.folder / "tieout.log").read_text(errors="replace")

    def command(self, *arguments: object) -> Outcome:
        server = [self.location, "--tls-ca", self.tls.authority] if self.tls else [self.address]
        env = {"TIEOUT_TOKEN": self.token} if self.token else None
        return tieout(*arguments, "--server", *server, cwd=self.folder, env=env, binary=self.binary)

    def options(self, caller: str | None = None) -> flight.FlightCallOptions:
        return call_options(caller, self.token)

    def fetch(self, path: str, body: object = None, headers: dict[str, str] | None = None) -> web.Reply:
        """A GET of `path` from the HTTP port, or a POST of `body`."""
        headers = call_headers(token=self.token) | (headers or {})
        return web.fetch(self.http + path, body, headers, self.tls.authority if self.tls else None)

    def table(self, sql: str, caller: str | None = None) -> pa.Table:
        try:
            return self.client.do_get(flight.Ticket(sql.encode()), self.options(caller)).read_all()
        except pa.ArrowException as error:
            text = str(error).partition(". gRPC client debug context")[0]
            # pyarrow has no class for this status, and names it before the service's message.
            is_refusal = "precondition failed" in text.partition("message: ")[0]
            raise (RefusedError if is_refusal else QueryError)(text) from error

    def rows(self, sql: str, caller: str | None = None) -> list[Row]:
        return list(self.table(sql, caller).to_pylist())

    def window(self, check: str, start: datetime) -> Row:
        """Empty when tieout has not made the window yet."""
        return next(iter(self.rows(f"SELECT * FROM windows WHERE {of_window(check, start)}")), {})

    def wait_for_window(self, check: str, start: datetime, **fields: object) -> Row:
        return until(
            f"window {rfc3339(start)} of {check} to have {fields}",
            lambda: self.window(check, start),
            lambda window: window and all(window[name] == value for name, value in fields.items()),
        )

    def differences(self, check: str, start: datetime) -> list[Row]:
        return self.rows(f"SELECT * FROM differences WHERE {of_window(check, start)} ORDER BY key")

    def runs(self, check: str, start: datetime) -> list[Row]:
        return self.rows(f"SELECT * FROM runs WHERE {of_window(check, start)} ORDER BY run_id")

    def states(self, check: str, start: datetime) -> list[str]:
        """The states that history holds for a window, oldest first."""
        sql = f"SELECT body FROM audit WHERE kind = 'window' AND {of_window(check, start)} ORDER BY sequence"
        return [json.loads(record["body"])["state"] for record in self.rows(sql)]

    def recheck(self, check: str, start: datetime, *options: str) -> Outcome:
        return self.command("recheck", check, "--window", rfc3339(start), "--format", "json", *options)

    def current_rule(self, check: str) -> str | None:
        rules = self.rows(f"SELECT rule_version FROM rules WHERE check_name = '{check}' AND is_current")
        return rules[0]["rule_version"] if rules else None
