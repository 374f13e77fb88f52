"""A shared ledger, and the `tieout serve` processes that lead it or stand by.

with Postgres() as postgres, Cluster(folder, SharedLedger(postgres, folder / "storage")) as cluster:
    cluster.configure({"checks": {}})
    leader, standby = cluster.start(2)
    leader.kill()
    assert cluster.leader() is standby
"""

import json
import signal
import uuid
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

from pyarrow import flight

from databases.aws import ACCESS_KEY_ID, REGION, AwsServer
from databases.postgres import Postgres
from databases.server import PASSWORD, Rows
from harness.binary import Outcome, tieout, tieout_binary
from harness.files import replace_bytes
from harness.ports import HeldPort
from harness.process import Process
from harness.service import CHANNEL_OPTIONS, Service
from harness.waiting import until

READY, STANDING_BY = "tieout is ready: ", "tieout is standing by: "
NOT_THE_LEADER = "this tieout is not the leader"


class SharedLedger:
    """A new database with an account of its own, and a storage: a folder, or a new bucket of an S3 server."""

    def __init__(self, postgres: Postgres, storage: Path | AwsServer) -> None:
        self.postgres = postgres
        self.name = f"ledger{uuid.uuid4().hex[:12]}"
        self._place = storage
        postgres.create_account(self.name)
        postgres.execute(f"CREATE DATABASE {self.name} OWNER {self.name}")
        if isinstance(storage, Path):
            storage.mkdir(parents=True, exist_ok=True)
            self.storage = str(storage)
            self._keys = {}
        else:
            where = {"LocationConstraint": REGION}
            storage.client("s3").create_bucket(Bucket=self.name, CreateBucketConfiguration=where)
            settings = urlencode({"endpoint": storage.endpoint, "region": REGION})
            self.storage = f"s3://{self.name}/tieout?{settings}"
            self._keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY_ID, "AWS_SECRET_ACCESS_KEY": PASSWORD}

    def url(self, port: int | None = None, password: str = PASSWORD) -> str:
        """`port` is that of a relay."""
        return f"postgres://{self.name}:{quote(password, safe='')}@127.0.0.1:{port or self.postgres.port}/{self.name}"

    @property
    def env(self) -> dict[str, str]:
        """What a process needs to use this ledger."""
        names = {"TIEOUT_LEDGER": self.url(), "TIEOUT_STORAGE": self.storage}
        return {**names, **self._keys, "AWS_EC2_METADATA_DISABLED": "true"}

    def execute(self, sql: str) -> Rows:
        """As PostgreSQL's administrator."""
        with self.postgres.connect(self.name) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def epoch(self) -> int:
        return int(self.execute("SELECT epoch FROM tieout_lease")[0][0])

    def files(self) -> set[str]:
        """The names of all that the storage holds."""
        if isinstance(self._place, Path):
            return {str(path.relative_to(self._place)) for path in self._place.rglob("*") if path.is_file()}
        pages = self._place.client("s3").get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return {entry["Key"].removeprefix("tieout/") for page in pages for entry in page.get("Contents", [])}


class Member(Service):
    """One process of a cluster. Both of its ports are fixed, since it binds them again whenever it stops leading.

    `env` and `serve_options` may be changed between starts.
    """

    def __init__(self, folder: Path, name: str, env: dict[str, str], serve_options: list[str]) -> None:
        super().__init__(folder)
        self.name = name
        self.env = env
        self.serve_options = serve_options
        self.data = folder / f"{name}-data"
        self._ports = HeldPort(), HeldPort()
        self._flight_port = self._ports[0].number
        self.http = f"http://127.0.0.1:{self._ports[1].number}"

    def __repr__(self) -> str:
        return self.name

    @property
    def is_running(self) -> bool:
        return self._running is not None

    @property
    def process(self) -> Process:
        if not self._running:
            raise RuntimeError(f"{self.name} is not running")
        return self._running[0]

    def start(self, *options: str) -> None:
        """Returns once it leads or stands by. Even a process that is alone stands by for a moment."""
        command = [self.binary or tieout_binary(), "serve", "--config", "tieout.yaml", "--data", self.data]
        command += ["--flight", self.address, "--http", self.http.removeprefix("http://")]
        process = Process(self.name, [*command, *self.serve_options, *options], self.folder, self.env)
        self._running = process, flight.connect(self.location, generic_options=CHANNEL_OPTIONS)
        process.wait_for_line(f"^({READY}|{STANDING_BY})")

    def reconnect(self) -> None:
        """Drops a channel that may be backing off."""
        self._running = self.process, flight.connect(self.location, generic_options=CHANNEL_OPTIONS)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int | None:
        if not self._running:
            return None
        (process, _), self._running = self._running, None
        return process.stop(number)

    def __exit__(self, *_: object) -> None:
        self.stop()
        for port in self._ports:
            port.release()

    def log(self) -> str:
        return (self.folder / f"{self.name}.log").read_text(errors="replace")

    def leads(self) -> bool:
        """By its own account. Do not ask one that is frozen."""
        self.process.require_running()
        try:
            return self.fetch("/-/ready").status == HTTPStatus.OK
        except OSError:
            return False

    def metrics(self) -> dict[str, float]:
        """Each sample by its name and labels. It is empty while the process does not answer."""
        self.process.require_running()
        try:
            reply = self.fetch("/metrics")
        except OSError:
            return {}
        samples = (line.rpartition(" ") for line in reply.text.splitlines() if line.startswith("tieout_"))
        return {name: float(value) for name, _, value in samples if reply.status == HTTPStatus.OK}

    def wait_until_following(self) -> None:
        until(f"{self.name} to follow", self.metrics, lambda metrics: metrics.get("tieout_standby_following") == 1)


class Cluster:
    """Its members share `folder`, and the `tieout.yaml` in it. Leaving a `with` block stops them.

    Every member is started with `options`, such as "--lease", "3s".
    """

    def __init__(self, folder: Path, ledger: SharedLedger, *options: str, env: dict[str, str] | None = None) -> None:
        self.folder = folder
        self.ledger = ledger
        self.members: list[Member] = []
        self._options = options
        self._env = env or {}

    def configure(self, configuration: dict[str, Any] | str) -> None:
        text = configuration if isinstance(configuration, str) else json.dumps(configuration, indent=2)
        replace_bytes(self.folder / "tieout.yaml", text.encode())

    def add(self) -> Member:
        """Not started yet."""
        member = Member(self.folder, f"tieout-{len(self.members)}", self.ledger.env | self._env, [*self._options])
        self.members.append(member)
        return member

    def start(self, count: int = 1) -> list[Member]:
        """Adds members. It returns them once there is a leader, which is the first to start, and the others follow."""
        added = [self.add() for _ in range(count)]
        for member in added:
            member.start()
            if member is not self.leader():
                member.wait_until_following()
        return added

    def leader(self, but: Member | None = None) -> Member:
        """Waits until there is one. `but` is not asked."""

        def leading() -> list[Member]:
            return [member for member in self.members if member is not but and member.is_running and member.leads()]

        leader = until("a leader", leading)[0]
        leader.reconnect()
        return leader

    @property
    def addresses(self) -> str:
        return ",".join(member.address for member in self.members)

    def command(self, *arguments: object) -> Outcome:
        """A command that is given every member's address."""
        return tieout(*arguments, "--server", self.addresses, cwd=self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The last first, so that a standby seldom takes over just to be stopped.
        for member in reversed(self.members):
            member.__exit__()
