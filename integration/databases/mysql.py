"""A real MySQL server on loopback."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from databases.mysql_protocol import MySqlProtocolServer
from harness.waiting import BOUND_SECONDS

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"


def mysqld() -> Path:
    found = subprocess.run([SCRIPTS / "mysqld-path"], capture_output=True, text=True, timeout=BOUND_SECONDS)
    if found.returncode:
        raise RuntimeError(f"MySQL was not found. `{SCRIPTS / 'need'} mysql` says how to install it.")
    return Path(found.stdout.strip())


class MySql(MySqlProtocolServer):
    def _commands(self) -> tuple[Sequence[object], Sequence[object]]:
        shared = [mysqld(), *self._storage_options(), "--innodb-redo-log-capacity=8M", "--innodb-doublewrite=OFF"]
        if os.geteuid() == 0:
            shared.append("--user=nobody")
        return (
            [*shared, "--initialize-insecure"],
            [*shared, *self._serving_options(), "--mysqlx=OFF", "--skip-log-bin", "--secure-file-priv=NULL"],
        )

    def _give_folder_away(self) -> list[str]:
        """MySQL gives up root by itself, once it has loaded: it may be installed where only root can read."""
        super()._give_folder_away()
        return []

    def rows_read(self, table: str) -> int:
        counts = "performance_schema.table_io_waits_summary_by_table"
        sql = f"SELECT coalesce(sum(count_fetch), 0) FROM {counts} WHERE object_name = '{table}'"
        return int(self.execute(sql)[0][0])
