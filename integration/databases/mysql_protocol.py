"""What the MySQL and MariaDB test servers share. They speak one protocol, and nearly the same SQL."""

import itertools
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pymysql
from pymysql.cursors import Cursor

from databases.server import DATABASE, PASSWORD, READER, TLS_READER, Rows, SqlServer

WAIT_SECONDS = 600


class MySqlProtocolServer(SqlServer):
    scheme = "mysql"
    quote_mark = "`"
    stop_signal = signal.SIGKILL
    not_ready = pymysql.OperationalError
    count_of_running_queries = f"SELECT count(info) FROM information_schema.processlist WHERE user = '{READER}'"
    _lock_numbers = itertools.count(1)

    def _storage_options(self) -> list[str]:
        """Both the command that makes the data folder and the one that serves it start with these."""
        return [
            "--no-defaults",
            f"--datadir={self.folder / 'data'}",
            f"--tmpdir={self.folder}",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-use-native-aio=0",
        ]

    def _serving_options(self) -> list[str]:
        settings = {
            "bind-address": "127.0.0.1",
            "port": self.port,
            "socket": self.folder / "socket",
            "ssl-cert": self.certificates.certificate,
            "ssl-key": self.certificates.key,
            "character-set-server": "latin1",
            "default-time-zone": "+08:00",
            "transaction-isolation": "READ-COMMITTED",
            "skip-name-resolve": 1,
            "innodb-file-per-table": 0,
            # Tests cut connections, which would otherwise get loopback blocked.
            "max-connect-errors": 1_000_000,
        }
        return [f"--{name}={value}" for name, value in settings.items()]

    @contextmanager
    def cursor(self, database: str | None = DATABASE) -> Iterator[Cursor]:
        with pymysql.connect(
            unix_socket=str(self.folder / "socket"),
            user="root",
            database=database,
            autocommit=True,
            ssl_disabled=True,
            read_timeout=WAIT_SECONDS,
            init_command="SET time_zone = '+00:00'",
        ) as connection:
            yield connection.cursor()

    def _ping(self) -> None:
        with self.cursor(None) as cursor:
            cursor.execute("SELECT 1")

    def _create_accounts(self) -> None:
        with self.cursor(None) as cursor:
            cursor.execute(f"CREATE DATABASE {DATABASE}")
        self.execute(
            # The administrator has no password, so it must come through the socket.
            "DROP USER IF EXISTS root@'127.0.0.1', root@'::1'",
            f"CREATE USER {READER} IDENTIFIED BY '{PASSWORD}'",
            f"CREATE USER {TLS_READER} IDENTIFIED BY '{PASSWORD}' REQUIRE SSL",
            f"GRANT SELECT ON {DATABASE}.* TO {READER}, {TLS_READER}",
        )

    def create_account(self, user: str) -> None:
        self.execute(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'")

    def execute(self, *statements: str) -> Rows:
        with self.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def insert(self, table: str, rows: Rows) -> None:
        if rows:
            with self.cursor() as cursor:
                cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)

    def waiting_queries(self) -> list[int]:
        sql = "SELECT id FROM information_schema.processlist WHERE state = 'User lock'"
        return [session for (session,) in self.execute(sql)]

    def end_waiting_sessions(self) -> None:
        for session in self.waiting_queries():
            # It may have ended since it was listed.
            with suppress(pymysql.OperationalError):
                self.execute(f"KILL {session}")

    @contextmanager
    def barrier(self) -> Iterator[str]:
        name = f"barrier_{next(self._lock_numbers)}"
        with self.cursor() as holder:
            holder.execute(f"SELECT GET_LOCK('{name}', 0)")
            yield f"coalesce(GET_LOCK('{name}', {WAIT_SECONDS}), 0) + coalesce(RELEASE_LOCK('{name}'), 0) >= 0"
