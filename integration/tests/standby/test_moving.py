"""From a data folder to a shared ledger and back, and PostgreSQL's own backups."""

import json
import shutil
import signal
import subprocess
from datetime import datetime

import pytest
from survive.shim import Shim, build

from databases.postgres import postgres_program
from harness.binary import tieout, tieout_binary
from harness.process import Process
from harness.service import Service
from harness.standbys import Cluster, SharedLedger
from harness.waiting import BOUND_SECONDS, until
from tests import wire
from tests.pipeline import CHECK, END, START, check, ids, read
from tests.standby.books import LONG_LEASE, Books, events_of, failures, in_any_order, public_tables
from tests.standby.test_refusals import refusal
from tests.survival import keep_fixture
from tests.survival.test_fixtures import CORRECTED, KEPT, as_far_as

pytestmark = pytest.mark.xdist_group("standby")
# Holds up each write of the catalog's rows, which come after the ledger's, for as long as a lock is held.
BARRIER = """
    CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
    CREATE TRIGGER wait BEFORE INSERT ON tieout_rows FOR EACH ROW WHEN (NEW.name = 'catalog') EXECUTE FUNCTION wait()"""


def succeeds(folder, env, *arguments):
    done = tieout(*arguments, "--format", "json", cwd=folder, env=env)
    assert done.code == 0, done
    return done.json


def migrate(data, ledger):
    """History must end in the same hash in the folder, in what is printed and in PostgreSQL."""
    before = succeeds(data.parent, {}, "audit", "verify", "--data", data)
    moved = succeeds(data.parent, ledger.env, "migrate", "--data", data)
    assert (moved["head"], moved["records"], moved["damaged"]) == (before["head"], before["records"], 0)
    assert succeeds(data.parent, ledger.env, "audit", "verify") == before


@pytest.fixture
def books(cluster, service):
    """In a data folder that is not being served. Their configuration replaces the cluster's."""
    books = Books(service)
    service.start()
    books.fill()
    service.stop()
    return books


@pytest.mark.parametrize("archive", KEPT, ids=lambda archive: archive.name)
def test_a_releases_folder_is_moved_whole(archive, cluster, ledger, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    migrate(tmp_path / "data", ledger)

    shim, member = Shim(build(tmp_path), tmp_path), cluster.add()
    shim.set_clock(datetime.fromisoformat(expected["written_at"]))
    member.env |= shim.clock_environment
    member.token = keep_fixture.TOKEN
    member.start()
    cluster.leader()
    for table, recorded in expected["tables"].items():
        rows = [{name: value for name, value in row.items() if (table, name) != CORRECTED} for row in recorded]
        columns = ", ".join(f'"{name}"' for name in rows[0])
        then = f"WHERE sequence <= {len(rows)}" if table == "audit" else ""
        found = keep_fixture.answer(member, f"SELECT {columns} FROM {table} {then}")
        assert in_any_order(found) == in_any_order(rows), table
    for run, replay in expected["replays"].items():
        assert as_far_as(replay, member.command("replay", run, "--format", "json").json) == replay
    assert wire.put(member, "failures", keep_fixture.failures("o-1"))[0]["stored"] == 0


def test_a_folder_is_moved_backed_up_while_served_and_moved_again_and_reads_the_same_each_time(
    books, cluster, ledger, postgres, service, tmp_path
):
    # With no check, nothing is run, so the tables stand still.
    service.configure({"checks": {}})
    service.start()
    before = public_tables(service)
    service.stop()

    def reads_the_same(served):
        after = public_tables(served)
        assert {**after, "audit": None} == {**before, "audit": None}
        assert set(before["audit"]) <= set(after["audit"])

    migrate(service.data, ledger)
    assert "was moved to a shared ledger" in refusal(tmp_path, {}, "serve", "--data", service.data)
    member = cluster.add()
    member.data = service.data
    member.start()
    reads_the_same(cluster.leader())
    succeeds(tmp_path, ledger.env, "backup", "copied")
    assert "copied" in refusal(tmp_path, ledger.env, "backup", "copied")
    member.stop()
    for gone in (service.data, ledger.storage):
        shutil.rmtree(gone)

    with Service(tmp_path) as restored:
        restored.data = tmp_path / "copied"
        restored.start()
        reads_the_same(restored)
    migrate(restored.data, second := SharedLedger(postgres, tmp_path / "second"))
    with Cluster(tmp_path, second, *LONG_LEASE) as again:
        member = again.add()
        member.start()
        reads_the_same(again.leader())
        books.configure(check())
        until("the check to be back", lambda: member.current_rule(CHECK))
        books.are_whole_in(member)


def test_nobody_leads_after_a_migration_is_killed_until_it_is_run_again(books, cluster, ledger, service, tmp_path):
    # A refusal leaves the tables made and empty.
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "ledger-id").write_text("another")
    taken = ledger.env | {"TIEOUT_STORAGE": "taken"}
    assert "another ledger" in refusal(tmp_path, taken, "migrate", "--data", service.data)
    ledger.execute(BARRIER)
    with ledger.postgres.connect(ledger.name) as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        moving = Process("migrate", [tieout_binary(), "migrate", "--data", service.data], tmp_path, ledger.env)
        try:
            until("it to be part of the way", lambda: moving.require_running() or ledger.postgres.waiting_queries())
        finally:
            moving.stop(signal.SIGKILL)
    assert ledger.execute("SELECT count(*) FROM tieout_rows WHERE name = 'ledger'")[0][0] > 0
    for command in (["backup", "copied"], ["audit", "verify"]):
        assert "has not finished" in refusal(tmp_path, ledger.env, *command)

    member = cluster.add()
    member.start()
    until("the migration's lease to end", lambda: ledger.execute("SELECT expires_at < now() FROM tieout_lease")[0][0])
    assert (member.leads(), "run it again" in member.log()) == (False, True)

    head = succeeds(tmp_path, {}, "audit", "verify", "--data", service.data)["head"]
    assert succeeds(tmp_path, ledger.env, "migrate", "--data", service.data)["head"] == head
    books.are_whole_in(cluster.leader())


def test_a_dump_of_postgresql_from_within_the_grace_finds_its_files(cluster, ledger, postgres, tmp_path):
    def run(program, *arguments):
        where = ["--host", postgres.folder, "--port", str(postgres.port), "--username=admin", "--dbname", ledger.name]
        subprocess.run([postgres_program(program), *where, *arguments], check=True, timeout=BOUND_SECONDS)

    books = Books(first := cluster.add())
    first.start()
    cluster.leader()
    (second,) = cluster.start()
    books.fill()
    books.run_again()
    as_dumped = books.good
    run("pg_dump", "--format=custom", "--file", tmp_path / "dump")
    books.run_again()
    wire.put(first, "failures", failures("e-4", "e-5"))
    until("the dumped run's files to be let go", lambda: first.rows("SELECT 1 FROM runs WHERE NOT data_kept"))
    for member in (second, first):
        member.stop()

    books.good = as_dumped
    books.write_sides()
    run("pg_restore", "--clean", "--single-transaction", tmp_path / "dump")
    # The dump holds the lease as it was then, and this one is very long.
    ledger.execute("UPDATE tieout_lease SET expires_at = now()")
    first.start()
    books.are_whole_in(cluster.leader())

    second.start()
    assert wire.put(first, "failures", failures("e-4", "e-6"))[0]["stored"] == 2
    first.stop()
    assert events_of(cluster.leader()) == ["e-1", "e-2", "e-3", "e-4", "e-6"]
    assert ids(read(second, START, END, "strict")) == ids(books.good)
    succeeds(tmp_path, ledger.env, "audit", "verify")
