"""The way to the service: its addresses, TLS, token and time-out."""

import getpass
import math
import os
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from pyarrow import flight

from tieout import _routes
from tieout._durations import Duration, seconds
from tieout._errors import InvalidError, translated
from tieout._protobuf import decode, encode
from tieout._routes import Channel, Direct, Following

T = TypeVar("T")

DEFAULT_SERVER = "127.0.0.1:7470"
ADDRESS = re.compile(r"(?:(grpc|grpc\+tcp|grpc\+tls)://)?((?:[\w.-]+|\[[0-9a-fA-F:.]+\]):\d{1,5})/?")
# For what the service answers at once.
BRIEF_SECONDS = 20.0
# With the default lease, there can be no leader for about 20 seconds.
LEADER_WAIT_SECONDS = 30.0
# A channel of its own, or a new client would inherit the reconnection back-off of one that found the service down.
CHANNEL_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_reconnect_backoff_ms", 5_000)]


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "anonymous"


def location(server: str, has_ca: bool) -> str:
    if not (address := ADDRESS.fullmatch(server)):
        raise InvalidError("the server must be host:port, grpc://host:port or grpc+tls://host:port")
    return f"{address[1] or ('grpc+tls' if has_ca else 'grpc')}://{address[2]}"


def locations(server: str | Sequence[str] | None, has_ca: bool) -> list[str]:
    if server is None or server == "":
        server = os.environ.get("TIEOUT_SERVER") or DEFAULT_SERVER
    texts = [server] if isinstance(server, str) else server
    if not (isinstance(texts, Sequence) and texts and all(isinstance(text, str) for text in texts)):
        raise InvalidError("the server must be an address, several with commas between them, or a list of one or more")
    return [location(address.strip(), has_ca) for text in texts for address in text.split(",")]


def read_ca(path: str | os.PathLike[str]) -> bytes:
    try:
        certificates = Path(path).read_bytes()
    except OSError as error:
        raise InvalidError(f"cannot read the CA file {path}: {error.strerror}") from None
    if b"-----BEGIN CERTIFICATE-----" not in certificates:
        raise InvalidError(f"the CA file {path} holds no PEM certificate")
    return certificates


def headers(token: str | None, caller: str) -> list[tuple[bytes, bytes]]:
    """gRPC takes only printable ASCII in a header."""
    named = [(b"x-tieout-caller", quote(caller, safe=string.punctuation + " ").encode())]
    if not token:
        return named
    if not (token.isascii() and token.isprintable()):
        raise InvalidError("a token may hold only printable ASCII")
    return [*named, (b"authorization", f"Bearer {token}".encode())]


class Connection:
    def __init__(
        self,
        server: str | Sequence[str] | None,
        token: str | None,
        tls_ca: str | os.PathLike[str] | None,
        caller: str | None,
        timeout: float,
        leader_wait: Duration | None = None,
    ) -> None:
        if not 0 < timeout < math.inf:
            raise InvalidError("timeout must be a number of seconds above 0")
        ca = tls_ca or os.environ.get("TIEOUT_TLS_CA")
        listed = locations(server, bool(ca))
        self.location = ",".join(listed)
        plain = [each for each in listed if not each.startswith("grpc+tls:")]
        if tls_ca and plain:
            raise InvalidError(f"tls_ca was given, but {plain[0]} is not encrypted; use grpc+tls://")
        self.caller = caller or login_name()
        sent = headers((os.environ.get("TIEOUT_TOKEN", "") if token is None else token).strip(), self.caller)
        self._timeout, self._headers = timeout, sent
        self.options = flight.FlightCallOptions(timeout=timeout, headers=sent)
        brief_seconds = min(timeout, BRIEF_SECONDS)
        self.brief_options = flight.FlightCallOptions(timeout=brief_seconds, headers=sent)
        roots = read_ca(ca) if ca and plain != listed else None

        def dial(to: str) -> Channel:
            with translated():
                trusted = None if to in plain else roots
                return Channel(to, flight.connect(to, tls_root_certs=trusted, generic_options=CHANNEL_OPTIONS))

        self.route: Direct | Following
        if len(listed) == 1 and leader_wait is None:
            self.route = Direct(listed[0], dial, self.brief_options, brief_seconds)
        else:
            wait_seconds = LEADER_WAIT_SECONDS if leader_wait is None else seconds(leader_wait)
            probe_seconds = min(timeout, _routes.PROBE_SECONDS)
            probe_options = flight.FlightCallOptions(timeout=probe_seconds, headers=sent)
            self.route = Following(listed, dial, probe_options, probe_seconds, wait_seconds)

    def act(self, action: str, request: object, reply: type[T], *, is_repeatable: bool = False) -> T:
        """Only an action that changes nothing `is_repeatable`."""
        asked = flight.Action(action, encode(request))
        return self.route.send(lambda channel: self.act_on(channel, asked, reply), is_repeatable=is_repeatable)

    def act_on(self, channel: Channel, asked: flight.Action, reply: type[T], wait_seconds: float = 0) -> T:
        """`wait_seconds` is how long the service was asked to wait, which does not count towards the time-out."""
        options = flight.FlightCallOptions(timeout=self._timeout + wait_seconds, headers=self._headers)
        (result,) = self.route.wait(channel, lambda: list(channel.flight.do_action(asked, options)))
        return decode(reply, result.body.to_pybytes())
