"""Which files leave the storage, and when."""

import shutil
import time
from pathlib import Path

import pytest

from harness.service import QueryError
from harness.waiting import until
from tests.pipeline import END, START, ids, read
from tests.standby.books import Books

pytestmark = pytest.mark.xdist_group("standby")
GRACE_SECONDS = 4


def saved(ledger):
    return {name for name in ledger.files() if name.startswith("saved/")}


def filled(cluster):
    books = Books(cluster.add())
    books.service.start()
    cluster.leader()
    books.fill()
    return books


def test_a_file_is_removed_once_nothing_has_referred_to_it_for_the_grace_and_no_other_is(cluster, ledger, tmp_path):
    books = filled(cluster)
    books.run_again()
    earlier_leaders, storage = ledger.files(), Path(ledger.storage)
    sample = Path(min(saved(ledger)))

    def plant(name):
        (storage / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(storage / sample, storage / name)
        return str(name)

    def named_like(name, mark):
        return Path(name).with_name(f"{Path(name).name.rsplit('-', 2)[0]}-{mark}-source.parquet")

    stray = plant(named_like(sample, "0" * 12))
    foreign = {plant("notes.parquet"), plant(Path("neighbour") / sample)}
    standby = cluster.add()
    standby.start("--storage-grace", f"{GRACE_SECONDS}s")

    # The new leader's search for strays is held up, until there is a file that a peer has written for it to record.
    with ledger.postgres.connect(ledger.name) as holder, holder.transaction():
        holder.execute("LOCK tieout_garbage")
        books.service.stop()
        books.service = cluster.leader()
        let_go_after = time.monotonic()
        books.run_again()
        peers = plant(named_like(min(saved(ledger) - earlier_leaders - {stray}), "1" * 12))
    before = ledger.files()

    until("a file to be removed", lambda: before - ledger.files())
    assert time.monotonic() - let_go_after >= GRACE_SECONDS
    until("the stray to be removed", lambda: stray not in ledger.files())

    def surplus():
        kept = standby.rows("SELECT count(*) AS runs FROM runs WHERE data_kept")[0]["runs"]
        return len(saved(ledger) - {peers}) - 2 * kept, ledger.execute("SELECT path FROM tieout_garbage")

    until("only the files of kept runs to be left", surplus, lambda surplus: surplus == (0, []))
    assert earlier_leaders - ledger.files()
    assert {peers, *foreign} <= ledger.files()
    standby.stop()
    (fresh,) = cluster.start()
    assert len(fresh.rows("SELECT payload FROM failures WHERE payload IS NOT NULL")) == 3
    for run in fresh.table("SELECT run_id FROM runs WHERE data_kept")[0].to_pylist():
        assert fresh.command("replay", run).code == 0


def test_a_lost_file_is_named_and_a_recheck_saves_the_rows_again(cluster, ledger):
    books = filled(cluster)
    books.service.stop()
    for name in saved(ledger):
        (Path(ledger.storage) / name).unlink()
    (books.service,) = cluster.start()
    with pytest.raises(QueryError, match=r"saved/.*\.parquet"):
        read(books.service, START, END, "strict")
    assert books.recheck().code == 0
    assert ids(read(books.service, START, END, "strict")) == ids(books.good)
