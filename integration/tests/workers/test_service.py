"""A service whose workers save and compare records what an embedded service does of the same tables."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal

import pyarrow as pa
import pytest

from harness.binary import tieout
from harness.files import replace_parquet
from harness.service import Service, gated
from harness.standbys import Cluster, SharedLedger
from harness.workers import Worker, compared_by, flags, running
from tests.databases.checks import configuration, kept_rows, latest_run, replayed
from tests.databases.stores import CsvStore, with_columns
from tests.pipeline import CHECK, END, START, pick
from tests.workers.comparing import (
    ENVIRONMENT,
    SHARED_WORKERS,
    parquet,
    planted,
    tasks,
    values,
)

pytestmark = SHARED_WORKERS
ROWS = dict.fromkeys(range(600), 1)
RUN = ("outcome", "source_rows", "target_rows", "difference_count", "counts", "totals", "assertions", "scope")
DIFFERENCE = ("key", "event_time", "kind", "cause", "verdict", "remedy", "columns", "source_row", "target_row")
DIFFERENCE += ("source_count", "target_count", "dimensions", "amounts", "resolution")
KINDS = {"-5": "missing_in_target", "0": "extra_in_target", "1": "value_mismatch"}


def orders(by_key):
    table = values(by_key).append_column("phone", pa.array(f"+44 7700 {key:06}" for key in by_key))
    return table.append_column("channel", pa.array(["card", "cash", None][key % 3] for key in by_key))


def notes(run):
    return json.loads(run["notes"] or "[]")


def numbered(rows):
    """Each ledger has its own key for masks, so a hash is replaced by the order in which it first appears."""
    text, numbers = repr(rows), {}
    return re.sub("masked:[0-9a-f]{32}", lambda it: f"masked #{numbers.setdefault(it[0], len(numbers))}", text)


@contextmanager
def serving(folder, ledger, workers, settings):
    with Cluster(folder, ledger, *flags(workers), env=ENVIRONMENT) as cluster:
        cluster.configure(settings)
        yield cluster.start()[0]


class Twins(ExitStack):
    """Two services of one configuration: `shared` has workers, and `embedded` has none."""

    def __init__(self, folder, ledger, workers):
        super().__init__()
        self.folder, self.ledger, self.workers = folder, ledger, workers

    def serve(self, source, target, **rule):
        settings = configuration(source, target, **rule)
        self.shared = self.enter_context(serving(self.folder, self.ledger, self.workers, settings))
        self.embedded = self.enter_context(Service(self.folder / "embedded", ENVIRONMENT))
        self.embedded.configure(settings)
        self.embedded.start()

    def same(self, read):
        shared = read(self.shared)
        assert numbered(shared) == numbered(read(self.embedded))
        return shared

    def recheck(self):
        """It reads both sides whole."""
        self.same(lambda service: service.recheck(CHECK, START).code)
        return self.latest_run()

    def wait_for_pass(self):
        """A run that nobody asked for reads only a side that has changed."""
        for service in (self.shared, self.embedded):
            service.wait_for_window(CHECK, START, state="passed")
        return self.latest_run()

    def latest_run(self):
        """The shared service's, once it has been found to be like the other's."""
        self.same(lambda service: pick([latest_run(service)], *RUN))
        self.same(lambda service: [note for note in notes(latest_run(service)) if not compared_by([note])])
        self.same(lambda service: pick(service.differences(CHECK, START), *DIFFERENCE))
        run = latest_run(self.shared)
        assert compared_by(notes(run)) == (0 if run["error"] else len(self.workers)), run
        return run

    def replayed(self):
        return self.same(lambda service: replayed(service, latest_run(service)))

    def gated(self, columns="*"):
        return self.same(lambda service: service.rows(f"SELECT {columns} FROM {gated(CHECK, START, END)} ORDER BY id"))


@pytest.fixture
def ledger(postgres, tmp_path):
    return SharedLedger(postgres.server, tmp_path / "storage")


@pytest.fixture
def twins(ledger, pool, tmp_path):
    with Twins(tmp_path, ledger, pool[:3]) as twins:
        yield twins


def test_differences_causes_replays_and_the_gate_from_a_failure_to_a_pass_under_a_mask(twins, tmp_path):
    source, target = orders(planted(ROWS) | {1000: 1}).to_pylist(), orders(ROWS).to_pylist()
    target[20]["phone"] = "+44 7700 999999"
    target += [target[30], source[-1] | {"paid_at": END}]
    sides = [parquet(tmp_path, name, pa.Table.from_pylist(it)) for name, it in (("source", source), ("target", target))]
    before = tasks(twins.workers, "saving")
    # A window that has failed is then tried again every second.
    soon = {"deadline": "1s", "watch": "36500d"}
    twins.serve(*sides, **soon, compare=["v", "phone"], mask=["phone"], totals=["v"], dimensions=["channel"])

    failed = twins.recheck()
    assert all(now >= then + 2 for now, then in zip(tasks(twins.workers, "saving"), before, strict=True))
    assert set(twins.replayed()) == {*KINDS, "20", "30", "1000"}
    assert dict(pick(twins.shared.differences(CHECK, START), "key", "cause"))["1000"]
    columns = "dimension, value, source_rows, target_rows, counts, totals"
    breakdown = f"SELECT {columns} FROM breakdowns WHERE run_id = {{run_id}} ORDER BY value"
    assert len(twins.same(lambda service: service.rows(breakdown.format(**latest_run(service))))) == 3

    before = sum(tasks(twins.workers, "saving"))
    replace_parquet(tmp_path / "target.parquet", pa.Table.from_pylist(source))
    passed = twins.wait_for_pass()
    assert passed["outcome"] == "agreed"
    assert sum(tasks(twins.workers, "saving")) == before + 3, "the source has not changed, and is not saved again"
    twins.replayed()
    rows = twins.gated()
    assert len(rows) == len(source)
    assert all(row["phone"].startswith("masked:") for row in rows)
    assert len(replayed(twins.shared, failed)) == 6
    for run in (failed, passed):
        assert "+44" not in repr([kept_rows(twins.shared, role, run).to_pylist() for role in ("source", "target")])


def test_a_csv_side_is_saved_by_the_service_and_compared_by_workers(twins, tmp_path):
    before = sum(tasks(twins.workers, "saving"))
    twins.serve(CsvStore(tmp_path).put(values(planted(ROWS))), parquet(tmp_path, "target", values(ROWS)))
    twins.recheck()
    assert sum(tasks(twins.workers, "saving")) == before + 3
    assert twins.replayed() == KINDS

    parquet(tmp_path, "target", values(planted(ROWS)))
    passed = twins.recheck()
    assert passed["outcome"] == "agreed"
    assert len(twins.gated()) == len(ROWS)
    assert twins.recheck()["run_id"] == passed["run_id"], "neither side has changed, so nothing is compared"


def test_a_value_that_cannot_be_read_matters_only_in_a_column_that_is_used(twins, postgres, tmp_path):
    table = with_columns(values(ROWS), amount=Decimal("1.50"), surcharge=Decimal("0.50"))
    source = postgres.put(table).via(max_concurrency=6)
    # Many rows come before it, so the coordinator has given up by then, and it is a worker that meets it.
    more = with_columns(values(dict.fromkeys(range(600, 20_000), 1)), amount=Decimal("1.50"), surcharge=Decimal("0.50"))
    postgres.add(source, more)
    spoil = f"UPDATE {source.name} SET {{}} = 'NaN' WHERE id = 19999"
    postgres.server.execute(spoil.format("surcharge"))
    twins.serve(source, parquet(tmp_path, "target", pa.concat_tables([table, more])), compare=["v", "amount"])

    passed = twins.recheck()
    assert (passed["outcome"], passed["source_rows"]) == ("agreed", 20_000)
    assert "surcharge" in passed["notes"]

    postgres.server.execute(spoil.format("amount"))
    assert twins.recheck()["outcome"] == "error"
    assert "amount" in twins.same(lambda service: latest_run(service)["error"])


def test_a_backup_of_parts_that_workers_saved_on_s3_is_served_and_replayed(postgres, minio, tmp_path):
    ledger = SharedLedger(postgres.server, minio)
    settings = configuration(parquet(tmp_path, "source", values(planted(ROWS))), parquet(tmp_path, "t", values(ROWS)))
    keys = {name: value for name, value in ledger.env.items() if name.startswith("AWS_")}
    with (
        running(2, tmp_path, env=ENVIRONMENT | keys) as workers,
        serving(tmp_path, ledger, workers, settings) as shared,
    ):
        assert shared.recheck(CHECK, START).code == 1
        run = latest_run(shared)
        assert compared_by(notes(run)) == 2
        assert tasks(workers, "saving") == [2, 2]
        done = tieout("backup", tmp_path / "restored" / "data", cwd=tmp_path, env=ledger.env)
        assert done.code == 0, done

    with Service(tmp_path / "restored", ENVIRONMENT) as restored:
        restored.configure(settings)
        restored.start()
        assert replayed(restored, run) == KINDS
        assert kept_rows(restored, "target", run).sort_by("id").to_pylist() == values(ROWS).to_pylist()


def test_a_worker_that_is_killed_as_it_saves_leaves_no_rows_out(ledger, pool, tmp_path):
    table = values(dict.fromkeys(range(30_000), 1))
    settings = configuration(parquet(tmp_path, "source", table), parquet(tmp_path, "target", table))
    with (
        Worker(tmp_path, env=ENVIRONMENT) as victim,
        serving(tmp_path, ledger, [victim, *pool[:2]], settings) as shared,
        ThreadPoolExecutor() as background,
    ):
        recheck = background.submit(shared.recheck, CHECK, START)
        victim.wait_until_it_logs("saving", recheck.done)
        victim.kill()
        assert recheck.result().code == 0, recheck.result()

        run = latest_run(shared)
        assert (run["source_rows"], run["target_rows"], compared_by(notes(run))) == (len(table), len(table), 2)
        counts = shared.rows(f"SELECT count(*) AS n, count(DISTINCT id) AS ids FROM {gated(CHECK, START, END)}")
        assert counts == [{"n": len(table), "ids": len(table)}]
