"""Whatever becomes of a worker, a run gives the whole answer or an error."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from harness.workers import Worker, compared_by, flags, running
from tests.databases.checks import agreed, reason
from tests.workers.comparing import (
    DIFF_COMMAND,
    ENVIRONMENT,
    SEED,
    SHARED_WORKERS,
    assert_same,
    found,
    parquet,
    run,
    run_locally,
    tasks,
    without_note,
)

pytestmark = SHARED_WORKERS
ROWS = 40_000
KILLS = 3


class Case:
    def __init__(self, folder, changed):
        self.folder = folder
        keys = range(ROWS)
        parquet(folder, "source", pa.table({"id": keys, "v": keys}))
        parquet(folder, "target", pa.table({"id": keys, "v": [-1 if key in changed else key for key in keys]}))
        self.local = run_locally(folder, *DIFF_COMMAND, "--totals", "v")
        assert (self.local["source_rows"], self.local["target_rows"]) == (ROWS, ROWS)
        assert found(self.local) == ({"value_mismatch": len(changed)} if changed else {})

    def run(self, workers):
        return run(self.folder, *DIFF_COMMAND, "--totals", "v", *flags(workers))

    def run_and_kill(self, others, victim, delay=0):
        """The victim is killed this long after it has begun to read. Returns how many compared, or 0 for an error."""
        with ThreadPoolExecutor() as background:
            running = background.submit(self.run, [others[0], victim, *others[1:]])
            victim.wait_until_it_logs("reading", running.done)
            time.sleep(delay)
            victim.kill()
            result = running.result()
        if result["state"] == "error":
            assert result["code"] == 3, result
            return 0
        assert without_note(result) == self.local
        assert compared_by(result["notes"]) in (len(others), len(others) + 1)
        return compared_by(result["notes"])


@pytest.fixture(scope="module")
def agreeing(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("agreeing"), [])


@pytest.fixture(scope="module")
def differing(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("differing"), random.Random(SEED).sample(range(ROWS), 5))


@pytest.mark.parametrize("name", ["agreeing", "differing"])
def test_a_worker_that_is_killed_at_any_moment_leaves_no_rows_out(request, pool, tmp_path, name):
    case, chance = request.getfixturevalue(name), random.Random(f"{SEED} {name}")
    with Worker(tmp_path, env=ENVIRONMENT) as worker, ThreadPoolExecutor() as background:
        undisturbed = background.submit(case.run, [worker, *pool[:2]])
        worker.wait_until_it_logs("reading", undisturbed.done)
        began = time.monotonic()
        assert_same(undisturbed.result(), case.local, 3)
        seconds = time.monotonic() - began

    outcomes = []
    for delay in [0, *(seconds * (part + chance.random()) / (KILLS - 1) for part in range(KILLS - 1))]:
        with Worker(tmp_path, env=ENVIRONMENT) as victim:
            outcomes.append(case.run_and_kill(pool[:2], victim, delay))
    assert 2 in outcomes, f"no run started again on the others: {outcomes}"


def test_the_others_take_over_from_a_worker_that_freezes(differing, pool, tmp_path):
    with Worker(tmp_path, env=ENVIRONMENT) as victim, ThreadPoolExecutor() as background:
        running = background.submit(differing.run, [*pool[:2], victim])
        victim.wait_until_it_logs("reading", running.done)
        with victim.frozen():
            assert_same(running.result(), differing.local, 2)


def test_it_is_an_error_if_every_worker_dies_during_the_run(agreeing, tmp_path):
    with running(2, tmp_path, env=ENVIRONMENT) as workers, ThreadPoolExecutor() as background:
        started = background.submit(agreeing.run, workers)
        workers[0].wait_until_it_logs("reading", started.done)
        for worker in workers:
            worker.kill()
        result = started.result()

    assert result["code"] == 3
    assert "no worker can be used" in reason(result)
    assert all(worker.address in reason(result) for worker in workers)


def test_a_worker_that_has_gone_is_left_out_and_only_a_large_window_needs_one(agreeing, pool, tmp_path):
    with Worker(tmp_path, env=ENVIRONMENT) as gone:
        gone.kill()
        assert_same(agreeing.run([gone, pool[0]]), agreeing.local, 1)
        assert agreed(run(agreeing.folder, *DIFF_COMMAND, *flags([gone], above=ROWS))) == ROWS
        refused = agreeing.run([gone])

    assert refused["code"] == 3
    assert f"leave out --workers: {gone.address}" in reason(refused)


def test_a_worker_that_is_named_twice_counts_once(differing, pool):
    (before,) = tasks(pool[:1], "reading")
    assert_same(differing.run([pool[0], pool[1], pool[0]]), differing.local, 2)
    assert tasks(pool[:1], "reading") == [before + 2]
