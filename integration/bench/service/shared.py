"""The option `--shared`, which puts a benchmark's service on a ledger in PostgreSQL."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from databases.aws import Minio
from databases.postgres import Postgres
from harness.service import Service
from harness.standbys import SharedLedger

STORAGES = {"minio": "MinIO", "folder": "a shared folder"}


def add_option(parser: argparse.ArgumentParser, meaning: str) -> None:
    meaning += ". PostgreSQL syncs each commit, and the storage is MinIO unless `folder` is given"
    parser.add_argument("--shared", nargs="?", const="minio", choices=STORAGES, help=meaning)


@contextmanager
def service_in(folder: Path, storage: str | None) -> Iterator[Service]:
    """Not started yet. With a `storage`, it has servers of its own, and no standby."""
    with ExitStack() as stack:
        env = None
        if storage:
            postgres = stack.enter_context(Postgres("--fsync=on", "--autovacuum=on"))
            place = stack.enter_context(Minio(folder)) if storage == "minio" else folder / "storage"
            env = SharedLedger(postgres, place).env
        yield stack.enter_context(Service(folder, env))
