"""Moves this version's kept folder to PostgreSQL, and keeps that shared ledger too, for every later version to lead."""

import shutil
import sys
import tarfile
from pathlib import Path

from databases.postgres import Postgres
from harness.binary import tieout
from harness.standbys import SharedLedger
from harness.workspace import workspace
from tests.survival.keep_fixture import FIXTURES, anonymous, archive_in

SHARED_FIXTURES = FIXTURES / "shared"
TABLES_SQL = Path(__file__).resolve().parents[3] / "crates/ledger/src/shared/tables.sql"


def write_fixture(folder, archive):
    shutil.unpack_archive(archive_in(FIXTURES), folder)
    (folder / "postgres").mkdir()
    shutil.copy(TABLES_SQL, folder / "postgres")
    with Postgres() as postgres:
        ledger = SharedLedger(postgres, folder / "storage")
        assert tieout("migrate", "--data", "data", cwd=folder, env=ledger.env).code == 0
        with postgres.connect(ledger.name) as connection:
            for (table,) in ledger.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
                with connection.cursor().copy(f"COPY {table} TO STDOUT") as rows:
                    (folder / "postgres" / f"{table}.copy").write_bytes(b"".join(map(bytes, rows)))
    with tarfile.open(archive, "x:xz") as packed:
        for name in ("expected.json", "tieout.yaml", "source.parquet", "target.parquet", "postgres", "storage"):
            packed.add(folder / name, name, filter=anonymous)


def load(folder, ledger):
    """Puts an unpacked fixture's tables into `ledger`'s database."""
    with ledger.postgres.connect(ledger.name) as connection:
        connection.execute(f"SET ROLE {ledger.name}")
        connection.execute((folder / "postgres" / "tables.sql").read_text())
        for file in (folder / "postgres").glob("*.copy"):
            connection.execute(f"TRUNCATE {file.stem}")
            with connection.cursor().copy(f"COPY {file.stem} FROM STDIN") as rows:
                rows.write(file.read_bytes())


if __name__ == "__main__":
    SHARED_FIXTURES.mkdir(exist_ok=True)
    if archive_in(SHARED_FIXTURES).exists():
        sys.exit(f"{archive_in(SHARED_FIXTURES)} is already kept")
    with workspace("fixture") as scratch:
        write_fixture(scratch, archive_in(SHARED_FIXTURES))
