"""A ledger over TLS, and the ways out that docs/standby.md gives when a copy or a storage is not as it was."""

import shutil
from pathlib import Path

import pytest

from harness.binary import tieout
from tests.standby.books import Books

pytestmark = pytest.mark.xdist_group("standby")


@pytest.fixture
def stopped(cluster):
    """A process that has led a filled ledger."""
    books = Books(cluster.add())
    books.service.start()
    cluster.leader()
    books.fill()
    assert books.service.stop() == 0
    return books


def test_a_ledger_over_tls_is_used_only_once_its_certificate_is_trusted(cluster, ledger, postgres):
    member = cluster.add()
    member.env["TIEOUT_LEDGER"] = f"{ledger.url()}?sslmode=verify-full"
    untrusting = tieout("audit", "verify", cwd=cluster.folder, env=member.env)
    assert (untrusting.code != 0, "certificate" in untrusting.stderr) == (True, True), untrusting

    member.env["TIEOUT_LEDGER_CA"] = str(postgres.certificates.authority)
    member.start()
    assert cluster.leader() is member
    sessions = f"SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = '{ledger.name}'"
    assert ledger.execute(sessions) == [(True,)]


def test_a_damaged_copy_is_made_anew(cluster, stopped):
    copy = stopped.service.data / "copy"
    for journal in copy.glob("ledger.sqlite-*"):
        journal.unlink()
    (copy / "ledger.sqlite").write_bytes(b"not a database" * 1000)
    stopped.service.start()
    stopped.are_whole_in(cluster.leader())


def test_a_storage_is_moved_by_copying_it_and_a_lost_mark_is_written_again(cluster, ledger, stopped, tmp_path):
    member, moved = stopped.service, Path(shutil.move(ledger.storage, tmp_path / "moved"))
    member.env["TIEOUT_STORAGE"] = str(moved)
    (moved / "ledger-id").unlink()
    assert tieout("backup", "copied", cwd=tmp_path, env=member.env).code == 2

    ((ledger_id,),) = ledger.execute("SELECT ledger_id FROM tieout_lease")
    (moved / "ledger-id").write_text(ledger_id)
    shutil.rmtree(member.data)
    member.start()
    stopped.are_whole_in(cluster.leader())
