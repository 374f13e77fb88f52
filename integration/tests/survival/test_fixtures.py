"""Data folders that earlier versions wrote open whole. A later version may add columns, fields and history records.

The service's clock is set to when the folder was written, so that nothing has expired or fallen due, whatever the date.
"""

import json
import shutil
from datetime import datetime

import pytest

from databases.postgres import Postgres
from harness.standbys import SharedLedger
from tests import wire
from tests.pipeline import CHECK, START
from tests.survival.form import IS_LONG
from tests.survival.keep_fixture import FIXTURES, TOKEN, answer, archive_in, failures, write_fixture
from tests.survival.keep_shared_fixture import SHARED_FIXTURES, load

KEPT = sorted(FIXTURES.glob("*.tar.xz"))
KEPT_SHARED = sorted(SHARED_FIXTURES.glob("*.tar.xz"))
# It is worked out when it is read, and once left out the rows of windows whose deadline was still to come.
CORRECTED = ("delivery", "phantom_rate")


def as_far_as(expected, found):
    """`found`, without the fields that `expected` does not have."""
    if isinstance(expected, dict):
        return {name: as_far_as(value, found[name]) for name, value in expected.items()}
    if isinstance(expected, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found


def in_any_order(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def opens_whole(archive, service, shim):
    shutil.unpack_archive(archive, service.folder)
    answers_as_it_did(service, shim)


def answers_as_it_did(service, shim, *options):
    expected = json.loads((service.folder / "expected.json").read_text())
    shim.set_clock(datetime.fromisoformat(expected["written_at"]))
    service.token = TOKEN
    service.start(*options)

    for table, recorded in expected["tables"].items():
        rows = [{name: value for name, value in row.items() if (table, name) != CORRECTED} for row in recorded]
        columns = ", ".join(f'"{name}"' for name in rows[0])
        then = f"WHERE sequence <= {len(rows)}" if table == "audit" else ""
        assert in_any_order(answer(service, f"SELECT {columns} FROM {table} {then}")) == in_any_order(rows), table
    for run, replay in expected["replays"].items():
        assert as_far_as(replay, service.command("replay", run, "--format", "json").json) == replay
    assert service.command("audit", "verify").code == 0

    # It still knows which failures it holds, and the key of its masks.
    assert wire.put(service, "failures", failures("o-1"))[0]["stored"] == 0
    before = service.window(CHECK, START)["run_id"]
    (service.folder / "source.parquet").touch()
    after = service.recheck(CHECK, START).json["run_id"]
    assert after > before
    old_rows = expected["tables"][f"source_rows({before})"]
    assert as_far_as(old_rows, answer(service, f"SELECT * FROM source_rows({after})")) == old_rows


def test_this_version_has_a_fixture():
    assert archive_in(FIXTURES) in KEPT, "run `make keep-fixture`, and commit what it writes"
    assert archive_in(SHARED_FIXTURES) in KEPT_SHARED


@pytest.mark.parametrize("archive", KEPT, ids=lambda archive: archive.name)
def test_a_kept_folder_gives_the_same_rows_rule_versions_and_replays(archive, service, shim):
    opens_whole(archive, service, shim)


@pytest.mark.parametrize("archive", KEPT_SHARED, ids=lambda archive: archive.name)
def test_a_kept_shared_ledger_gives_the_same(archive, service, shim):
    shutil.unpack_archive(archive, service.folder)
    with Postgres() as postgres:
        ledger = SharedLedger(postgres, service.folder / "storage")
        load(service.folder, ledger)
        answers_as_it_did(service, shim, "--ledger", ledger.url(), "--storage", ledger.storage, "--lease", "1m")
        service.stop()


if IS_LONG:

    def test_a_new_fixture_can_be_written_and_opened(library, tmp_path_factory, service, shim):
        folder = tmp_path_factory.mktemp("written-here")
        write_fixture(library, folder, archive_in(folder))
        opens_whole(archive_in(folder), service, shim)
