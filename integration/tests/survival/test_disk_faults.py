"""A write or a sync that fails or is torn, at each step of a commit; and a disk that is full."""

import re
import time
from itertools import groupby

import pytest
from survive.shim import Fault

from harness.service import QueryError
from harness.waiting import until
from tests.pipeline import read
from tests.survival import auditor
from tests.survival.form import IS_LONG
from tests.survival.job import DAY


def commit_failures(job):
    job.add_failures()
    return job.try_flush()


def commit_close_and_run(job):
    job.add_window()
    return job.try_flush()


def kind_of(step):
    return step.operation, re.sub(r"[^/]*(?=\.(arrows|parquet)$)", "*", step.file)


def rehearse(job, shim, commit):
    """The steps of a commit that nothing disturbs. The one before it makes the files and folders."""
    for _ in range(2):
        shim.reset()
        assert commit(job) is None
        auditor.windows_get_their_true_state(job)
    return shim.steps()


def cases(steps, random):
    """The long form has every fault at every step. The short has one in each stretch of like steps."""
    for _, stretch in groupby(enumerate(steps, 1), lambda numbered: kind_of(numbered[1])):
        every = [
            (number, fault)
            for number, step in stretch
            for fault in (Fault.FAIL, Fault.DIE, *([Fault.TEAR, Fault.TEAR_AND_DIE] * (step.operation == "write")))
        ]
        yield from every if IS_LONG else [random.choice(every)]


def await_fault_or_result(job, shim):
    def is_over():
        if shim.has_fired:
            return True
        try:
            return all(
                job.pipeline.window(start)["state"] == "passed" for start in sorted(job.acknowledged_windows)[-1:]
            )
        except QueryError:
            if not shim.has_fired:
                raise
            return True

    until("the fault, or the end of the commit", is_over)


@pytest.mark.parametrize("commit", [commit_failures, commit_close_and_run])
def test_a_fault_at_any_step_of_a_commit_loses_and_doubles_nothing(job, service, shim, commit):
    job.serve()
    steps, planned, fired = rehearse(job, shim, commit), 0, 0
    for number, fault in cases(steps, job.random):
        print(f"{fault.name} at step {number}, {steps[number - 1]}")
        shim.arm(fault, number)
        commit(job)
        await_fault_or_result(job, shim)
        planned, fired = planned + 1, fired + shim.has_fired
        shim.reset()
        if fault.is_fatal:
            service.kill()
            service.start()
        auditor.nothing_is_lost_or_doubled(job)
        job.flush()
        auditor.windows_get_their_true_state(job)

    # A commit can take a few steps fewer than its rehearsal did.
    assert fired >= planned * 0.75 > 0
    # A commit that failed may yet be on the disk, so its saved rows stay until a start shows that it is not.
    service.stop()
    service.start()
    auditor.settles(job)
    auditor.replays(service, job.acknowledged_windows if IS_LONG else sorted(job.acknowledged_windows)[-3:])


def test_a_fault_in_a_commit_that_streams_share_acknowledges_no_row_that_is_not_held(job, service, shim):
    job.serve()
    steps = rehearse(job, shim, commit_failures)
    for number, fault in cases(steps, job.random):
        shim.arm(fault, number)
        is_whole = job.send_burst()
        assert is_whole != shim.has_fired
        shim.reset()
        if fault.is_fatal:
            service.kill()
            service.start()
        auditor.nothing_is_lost_or_doubled(job)
        job.flush()
    auditor.settles(job)


@pytest.mark.parametrize("commit", [commit_failures, commit_close_and_run])
def test_every_file_that_a_commit_writes_is_synced_before_the_next_refers_to_it(job, shim, commit):
    """A kill cannot show this, as the kernel outlives it."""
    job.serve()
    steps = rehearse(job, shim, commit)
    unsynced = set()
    for operation, file in steps:
        if operation == "sync":
            unsynced.discard(file)
        elif not file.endswith("-shm"):
            unsynced.add(file)
    last_commit = max(number for number, step in enumerate(steps) if not step.file.endswith(("-wal", "-shm")))
    assert unsynced == set()
    assert {step.operation for step in steps[last_commit + 1 :]} == {"write", "sync"}


def test_a_batch_whose_sync_failed_is_refused_and_a_kill_in_the_next_commit_damages_nothing(job, service, shim):
    """The refused commit may be whole on the disk, and come back when the log is recovered."""
    job.serve()
    steps = rehearse(job, shim, commit_failures)
    syncs = [number for number, step in enumerate(steps, 1) if step.operation == "sync"]
    for failing in reversed(syncs):
        # The last sync's place varies with the number of pages written.
        for shift in (0, 2, -2, 4, -4, 6, -6) * 3:
            shim.arm(Fault.FAIL, failing + shift * (failing == syncs[-1]))
            error = commit_failures(job)
            if shim.has_fired and shim.steps()[-1].operation == "sync":
                break
            shim.reset()
            job.flush()
        else:
            pytest.fail("no sync was hit")
        assert error

        job.add_failures(rows=30)
        job.outbox.reverse()
        shim.arm(Fault.DIE, syncs[0])
        assert job.try_flush()
        service.kill()
        shim.reset()
        service.start()
        auditor.settles(job)


def test_a_full_disk_refuses_input_answers_queries_and_recovers_without_a_restart(job, service, shim):
    job.serve()
    job.add_failures()
    good = job.add_window()
    job.flush()
    auditor.windows_get_their_true_state(job)
    job.webhook.accepting = False
    bad = job.add_window(is_bad=True)
    job.flush()
    until("an alert to be waiting", lambda: job.webhook.refused)

    shim.fill_disk()
    job.webhook.accepting = True
    job.add_failures()
    job.add_window()
    for _ in range(2):
        assert re.search("disk .* is full", str(job.try_flush()))
        job.outbox.rotate()
    # Long enough for the scheduler and the outbox to meet the full disk too.
    time.sleep(1.5)
    auditor.nothing_is_lost_or_doubled(job)
    assert job.pipeline.window(bad)["state"] == "failed"
    auditor.replays(service, [good])
    assert [service.command(*command).code for command in (["status"], ["audit", "verify"])] == [0, 0]
    assert service.fetch("/-/healthy").status == 200

    shim.fill_disk(False)
    auditor.settles(job)
    assert len(read(service, good, good + DAY)) == 3


def test_a_run_that_meets_a_full_disk_passes_nothing_and_is_made_again(job, service, shim):
    job.serve()
    start = job.add_window(is_bad=True)
    job.flush()
    auditor.bad_windows_alert_once(job)
    shim.fill_disk()
    job.repair()
    until("the disk to be reported", lambda: re.search("is full|No space left", service.log()))
    assert job.pipeline.window(start)["state"] != "passed"
    shim.fill_disk(False)
    auditor.settles(job)


def test_a_start_with_no_room_at_all_does_not_call_the_folder_damaged(job, service, shim):
    job.serve()
    job.add_failures()
    job.add_window()
    auditor.settles(job)
    shim.fill_disk()
    service.kill()
    with pytest.raises(RuntimeError, match=r"ended with code 3:(?s:.*)(is full|could not be used)"):
        service.start()
    shim.fill_disk(False)
    service.start()
    auditor.settles(job)
