"""Runs one command alone and on workers, and holds the two results against each other."""

import json
import os
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.waiting import rfc3339
from harness.workers import compared_by, flags
from tests.databases import checks
from tests.databases.stores import TIME, Table
from tests.pipeline import CHECK, HOUR, START

# One process runs them all, so that the workers and the servers start once.
SHARED_WORKERS = pytest.mark.xdist_group("workers")
# Another seed gives other rows, layouts and moments.
SEED = int(os.environ.get("TIEOUT_SEED", "1"))
TOKEN = "a-token-for-the-tests-workers"
ENVIRONMENT = {**checks.ENVIRONMENT, "TIEOUT_WORKER_TOKEN": TOKEN}
CHECK_COMMAND = ("check", CHECK, "--window", rfc3339(START))
DIFF_COMMAND = ("diff", "source.parquet", "target.parquet", "--key", "id")
NOT_SHARED = "not compared by workers: "


def run(folder, *arguments, samples="all", env=None, binary=None):
    """The JSON result, by default with every difference, and with the exit code as `code`."""
    options = ["--samples", samples, "--format", "json"]
    done = checks.command(*arguments, *options, cwd=folder, env={**ENVIRONMENT, **(env or {})}, binary=binary)
    assert done.code in {"passed": [0], "failed": [1], "error": [2, 3]}[done.json["state"]], done
    # PostgreSQL's version names the moment of the read, which no two commands share.
    timeless = re.sub(r'(_version": ?"snapshot \d+) at [^"]+', r"\1", done.stdout)
    return {**json.loads(timeless), "code": done.code}


def run_locally(folder, *arguments):
    result = run(folder, *arguments)
    assert result["state"] != "error", result["reason"]
    return result


def configure(folder, source, target, **rule):
    (folder / "tieout.yaml").write_text(json.dumps(checks.configuration(source, target, **rule)))


def without_note(result):
    assert result["state"] != "error", result["reason"]
    return {**result, "notes": [note for note in result["notes"] if "compared by" not in note]}


def assert_same(shared, local, workers):
    """The only thing that may differ is the note, which must name this many workers."""
    assert without_note(shared) == local
    assert compared_by(shared["notes"]) == workers, shared["notes"]


def same_on(workers, folder, *arguments):
    """The local result, once these workers have given the same."""
    local = run_locally(folder, *arguments)
    assert_same(run(folder, *arguments, *flags(workers)), local, len(workers))
    return local


def why_not_shared(workers, folder, *arguments):
    """The reason in the note, once the result has been found to be the local one, and the workers idle."""
    before = tasks(workers, "reading")
    result = run(folder, *arguments, *flags(workers))
    assert_same(result, run_locally(folder, *arguments), 0)
    assert result["state"] == "failed"
    assert tasks(workers, "reading") == before
    (note,) = [note for note in result["notes"] if note.startswith(NOT_SHARED)]
    return note.removeprefix(NOT_SHARED)


def tasks(workers, message):
    """How many each worker has logged so far."""
    return [len(worker.logged(message)) for worker in workers]


def found(result):
    return {kind: count for kind, count in result["counts"].items() if count}


def paid_at(key):
    """Keys are scattered over the whole window, and key 0 is at its very start."""
    return START + HOUR * (key * 37 % 360) / 360


def values(by_key):
    """A table of `id`, `v` and `paid_at`."""
    keys = list(by_key)
    columns = {"id": pa.array(keys, pa.int64()), "v": pa.array(by_key.values(), pa.int64())}
    return pa.table({**columns, "paid_at": pa.array(map(paid_at, keys), TIME)})


def planted(by_key):
    """As a source for those rows, this gives the differences of `PLANTED`."""
    first, second, *_ = by_key
    return {key: value for key, value in by_key.items() if key != first} | {second: -1, -5: 0}


PLANTED = {checks.MISSING: 1, checks.EXTRA: 1, checks.MISMATCH: 1}


def parquet(folder, name, table, row_groups=12):
    pq.write_table(table, folder / f"{name}.parquet", row_group_size=max(1, len(table) // row_groups))
    return Table({"type": "files", "path": str(folder)}, {"table": f"{name}.parquet"})
