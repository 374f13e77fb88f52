"""The first start on a folder of version 0.1.0 migrates its ledger to the latest format, whatever befalls it."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime

from harness.binary import tieout
from tests.survival.form import IS_LONG, SEED
from tests.survival.keep_fixture import FIXTURES, TOKEN
from tests.survival.test_disk_faults import cases
from tests.survival.test_fixtures import opens_whole

RELEASE = FIXTURES / "0.1.0.tar.xz"
UNMIGRATED = {"ledger.sqlite": 1, "failures/catalog.sqlite": 1}
MIGRATED = {"ledger.sqlite": 4, "failures/catalog.sqlite": 1}
FAULTS_IN_THE_SHORT_FORM = 6


def formats(data):
    """The `user_version` of each database. The service must be stopped."""
    found = {}
    for name in UNMIGRATED:
        with closing(sqlite3.connect(data / name)) as database:
            (found[name],) = database.execute("PRAGMA user_version").fetchone()
    return found


def unpack_the_release(service, shim):
    """Returns what the release answered about its folder. The clock is set to when it did."""
    shutil.rmtree(service.data, ignore_errors=True)
    shutil.unpack_archive(RELEASE, service.folder)
    expected = json.loads((service.folder / "expected.json").read_text())
    shim.set_clock(datetime.fromisoformat(expected["written_at"]))
    shim.reset()
    service.token = TOKEN
    return expected


def opens_whole_as_it_is(service, shim):
    """Holds the data folder, just as it lies now, to all that is asked of a kept fixture."""
    archive = shutil.make_archive(service.folder / "as-it-is", "tar", service.folder, "data")
    shutil.rmtree(service.data)
    shim.reset()
    opens_whole(archive, service, shim)
    service.stop()
    assert formats(service.data) == MIGRATED


def test_the_first_start_migrates_the_ledger_and_adds_nothing_to_history(service, shim):
    history = unpack_the_release(service, shim)["tables"]["audit"]
    assert formats(service.data) == UNMIGRATED
    for _ in range(2):
        service.start()
        records = service.rows("SELECT hash FROM audit ORDER BY sequence")
        service.stop()
        assert formats(service.data) == MIGRATED
        assert [record["hash"] for record in records] == [record["hash"] for record in history]
    opens_whole_as_it_is(service, shim)


def test_a_fault_at_any_step_of_the_first_start_leaves_a_folder_that_opens_whole(service, shim):
    unpack_the_release(service, shim)
    service.start()
    steps = shim.steps()
    service.stop()
    assert formats(service.data) == MIGRATED
    assert {("write", "ledger.sqlite-wal"), ("sync", "ledger.sqlite-wal")} <= set(steps)

    choices = random.Random(SEED)
    planned = list(cases(steps, choices))
    if not IS_LONG:
        # The migration is a commit to the ledger's log, so those steps come first.
        choices.shuffle(planned)
        planned.sort(key=lambda case: steps[case[0] - 1].file != "ledger.sqlite-wal")
        planned = planned[:FAULTS_IN_THE_SHORT_FORM]

    fired = 0
    for number, fault in planned:
        print(f"{fault.name} at step {number}, {steps[number - 1]}")
        unpack_the_release(service, shim)
        shim.arm(fault, number)
        try:
            service.start()
        except RuntimeError:
            if not shim.has_fired:
                raise
        service.kill()
        fired += shim.has_fired
        opens_whole_as_it_is(service, shim)

    # The last steps of the rehearsal can come after the service is ready, and so after the kill.
    assert fired >= len(planned) * 0.75 > 0


def test_audit_verify_reads_a_folder_of_format_1_and_leaves_it_so(service, shim):
    history = unpack_the_release(service, shim)["tables"]["audit"]
    done = tieout("audit", "verify", "--data", service.data, "--format", "json", cwd=service.folder)
    assert done.code == 0, done
    assert (done.json["records"], done.json["head"]) == (len(history), history[-1]["hash"])
    assert formats(service.data) == UNMIGRATED


def test_a_backup_of_a_folder_of_format_1_leaves_it_so_and_opens_whole(service, shim):
    unpack_the_release(service, shim)
    copy = service.folder / "copy"
    done = tieout("backup", copy, "--data", service.data, cwd=service.folder)
    assert done.code == 0, done
    assert formats(service.data) == formats(copy) == UNMIGRATED

    shutil.rmtree(service.data)
    copy.rename(service.data)
    opens_whole_as_it_is(service, shim)
