"""A damaged file, or a newer format, is named at start-up. A refusal removes and changes no stored row."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from harness.binary import tieout
from harness.service import QueryError, Service
from harness.webhook import Webhook
from tests import wire
from tests.pipeline import CHECK, Pipeline
from tests.survival import auditor
from tests.survival.form import SEED
from tests.survival.job import DAY, FIRST_WINDOW, Job

pytestmark = pytest.mark.xdist_group("damage")
LEDGER, CATALOG, SEGMENT, SAVED = "ledger.sqlite", "failures/catalog.sqlite", "failures/*.arrows", "saved/*/*.parquet"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with Webhook() as webhook, Service(tmp_path_factory.mktemp("sound")) as service:
        job = Job(Pipeline(service, webhook), SEED)
        job.serve()
        job.add_failures()
        job.add_window()
        auditor.settles(job)
    # Or a log could stand in for the pages that a test damages.
    for database in (LEDGER, CATALOG):
        with closing(sqlite3.connect(service.data / database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return service.folder


@pytest.fixture
def copy(sound, service):
    shutil.copytree(sound, service.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.log"))
    return service


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def empty(path):
    path.write_bytes(b"")


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def overwrite(path, start, end):
    content = bytearray(path.read_bytes())
    content[start:end] = b"\xa5" * len(content[start:end])
    path.write_bytes(content)


def spoil_header(path):
    overwrite(path, 0, 100)


def spoil_pages(path):
    overwrite(path, path.stat().st_size // 4, None)


def refusal(service):
    rows = {path: path.read_bytes() for files in (SEGMENT, SAVED) for path in service.data.glob(files)}
    with pytest.raises(RuntimeError, match="ended with code 2") as refused:
        service.start()
    assert rows == {path: path.read_bytes() for path in rows}
    return str(refused.value)


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        *((files, damage) for files in (LEDGER, CATALOG, SEGMENT) for damage in (remove, empty, halve)),
        *((files, damage) for files in (LEDGER, CATALOG) for damage in (spoil_header, spoil_pages)),
        ("failures", remove),
    ],
)
def test_a_damaged_file_is_named_at_start_up(copy, files, damage):
    path = min(copy.data.glob(files))
    damage(path)
    assert path.name in refusal(copy)


@pytest.mark.parametrize("damage", [remove, halve])
def test_damaged_saved_rows_are_named_at_start_up_and_a_recheck_saves_them_again(copy, damage):
    path = min(copy.data.glob("saved/*/*-source.parquet"))
    damage(path)
    copy.start()
    assert path.name in copy.log()
    assert path.name in copy.command("status").stdout
    with pytest.raises(QueryError):
        copy.rows(f"SELECT * FROM source_rows({copy.window(CHECK, FIRST_WINDOW)['run_id']})")
    run_id = copy.recheck(CHECK, FIRST_WINDOW).json["run_id"]
    assert copy.command("replay", run_id).code == 0


def test_bytes_that_changed_inside_a_file_of_failures_are_named_and_never_read_as_rows(copy):
    (path,) = copy.data.glob(SEGMENT)
    overwrite(path, 1000, 1001)
    copy.start()
    assert path.name in copy.command("status").stdout
    with pytest.raises(QueryError, match=f"{path.name} is damaged"):
        copy.rows("SELECT * FROM failures")


def test_a_large_folder_is_looked_over_while_it_is_served_and_a_damaged_ledger_stops_the_service(copy):
    copy.start()
    wire.put(copy, "failures", wire.table(wire.failure("large", payload=bytes(5 * 2**20))))
    copy.stop()
    with closing(sqlite3.connect(copy.data / LEDGER)) as ledger:
        ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        # An index that start-up itself has no need to read.
        (page,) = ledger.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'differences_by_key'").fetchone()
        (size,) = ledger.execute("PRAGMA page_size").fetchone()
    overwrite(copy.data / LEDGER, (page - 1) * size, page * size)
    done = tieout("serve", "--data", copy.data, "--flight", "127.0.0.1:0", "--http", "127.0.0.1:0", cwd=copy.folder)
    assert (done.code, f"{LEDGER} is damaged" in done.stderr) == (2, True), done


@pytest.mark.parametrize("damage", [remove, spoil_header])
def test_a_damaged_index_of_failures_is_made_again_and_nothing_is_doubled(job, service, shim, damage):
    job.serve()
    job.add_failures()
    first = job.outbox[0]
    job.flush()
    service.stop()
    shim.offset_clock(DAY * 2)
    service.start()
    job.add_failures()
    job.flush()
    service.stop()
    (index,) = service.data.glob("failures/*.ids")
    damage(index)
    service.start()
    assert wire.put(service, *first)[0]["stored"] == 0
    auditor.nothing_is_lost_or_doubled(job)


@pytest.mark.parametrize("database", [LEDGER, CATALOG])
def test_a_newer_format_is_refused(copy, database):
    with closing(sqlite3.connect(copy.data / database)) as connection:
        connection.execute("PRAGMA user_version = 1000")
    message = refusal(copy)
    assert [words for words in (database, "format 1000", "upgrade") if words not in message] == []
