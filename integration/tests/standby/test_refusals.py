"""Mistakes in naming a shared ledger are exit code 2, with the remedy and no secret."""

import pytest

from databases.server import PASSWORD_MARK
from harness.binary import tieout
from harness.standbys import SharedLedger

pytestmark = pytest.mark.xdist_group("standby")


def refusal(folder, env, *arguments):
    ports = ["--flight", "127.0.0.1:0", "--http", "127.0.0.1:0"] if arguments[0] == "serve" else []
    done = tieout(*arguments, *ports, cwd=folder, env=env)
    assert done.code == 2, done
    assert PASSWORD_MARK not in done.stdout + done.stderr
    return done.stderr


@pytest.mark.parametrize("command", [["serve"], ["migrate"], ["backup", "copied"]], ids=lambda command: command[0])
def test_the_ledger_and_the_storage_go_together(cluster, ledger, tmp_path, command):
    for name in ("TIEOUT_LEDGER", "TIEOUT_STORAGE"):
        assert "--ledger and --storage go together" in refusal(tmp_path, {name: ledger.env[name]}, *command)


def test_a_wrong_password_or_url_is_not_repeated(cluster, ledger, tmp_path):
    wrong = ledger.env | {"TIEOUT_LEDGER": ledger.url(password=f"{PASSWORD_MARK}-wrong")}
    for command in (["serve"], ["backup", "copied"], ["audit", "verify"]):
        assert "password authentication failed" in refusal(tmp_path, wrong, *command)
    for url in (ledger.url().replace("postgres://", "mysql://"), f"{ledger.url()}?sslmode=perhaps"):
        refusal(tmp_path, ledger.env | {"TIEOUT_LEDGER": url}, "serve")
    assert PASSWORD_MARK not in tieout("serve", "--help", cwd=tmp_path, env=ledger.env).stdout


def test_a_storage_belongs_to_one_ledger_and_a_ledger_has_one_storage(cluster, ledger, postgres, tmp_path):
    cluster.start()
    other = SharedLedger(postgres, tmp_path / "other")
    elsewhere, taken = (a.env | {"TIEOUT_STORAGE": b.storage} for a, b in ((ledger, other), (other, ledger)))
    assert "keeps its files elsewhere" in refusal(tmp_path, elsewhere, "serve")
    assert "is not this ledger's storage" in refusal(tmp_path, elsewhere, "backup", "copied")
    assert "holds the files of another ledger" in refusal(tmp_path, taken, "serve")
    assert (other.files(), ledger.epoch()) == (set(), 1)


def test_a_copy_is_not_served_without_its_ledger(cluster, tmp_path):
    (member,) = cluster.start()
    member.stop()
    assert "give --ledger" in refusal(tmp_path, {}, "serve", "--data", member.data)
    assert not (member.data / "ledger.sqlite").exists()


def test_a_folder_with_a_ledger_of_its_own_is_moved_only_when_idle_and_only_to_a_new_database(
    cluster, ledger, service, tmp_path
):
    service.start()
    refusal(tmp_path, ledger.env, "migrate", "--data", service.data)
    service.stop()
    assert "move it with `tieout migrate`" in refusal(tmp_path, ledger.env, "serve", "--data", service.data)
    assert "give the --ledger and the --storage" in refusal(tmp_path, {}, "migrate", "--data", service.data)
    assert "absent" in refusal(tmp_path, ledger.env, "migrate", "--data", "absent")
    assert "has no tieout ledger" in refusal(tmp_path, ledger.env, "audit", "verify")

    (member,) = cluster.start()
    for _ in ("while it is led", "and afterwards"):
        assert "has a ledger already" in refusal(tmp_path, ledger.env, "migrate", "--data", service.data)
        member.stop()
    service.start()
