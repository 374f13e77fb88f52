"""A real MariaDB server on loopback."""

from collections.abc import Sequence
from pathlib import Path

from databases.mysql_protocol import MySqlProtocolServer
from databases.server import program


class MariaDb(MySqlProtocolServer):
    def _commands(self) -> tuple[Sequence[object], Sequence[object]]:
        install, serve = (
            program(name, "mariadb-server", Path("/usr/sbin")) for name in ("mariadb-install-db", "mariadbd")
        )
        storage = [*self._storage_options(), "--innodb-log-file-size=8M"]
        return (
            [install, *storage, "--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"],
            [serve, *storage, *self._serving_options(), "--userstat=1", "--sync-frm=0"],
        )

    def rows_read(self, table: str) -> int:
        sql = (
            f"SELECT coalesce(sum(rows_read), 0) FROM information_schema.table_statistics WHERE table_name = '{table}'"
        )
        return int(self.execute(sql)[0][0])
