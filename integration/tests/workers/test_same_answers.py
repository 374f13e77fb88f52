"""On seeded rows, in seeded layouts, 1, 2 and 5 workers give the local run's result.

Most cases take one count of workers. With `TIEOUT_SEED` set, they have other rows, and each takes all three counts.
"""

import json
import os
import random
import re
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.workers import flags, running
from tests.databases.checks import reason
from tests.databases.stores import TIME, Table
from tests.pipeline import START
from tests.workers.comparing import (
    CHECK_COMMAND,
    DIFF_COMMAND,
    ENVIRONMENT,
    SEED,
    SHARED_WORKERS,
    assert_same,
    configure,
    found,
    parquet,
    run,
    run_locally,
    same_on,
)

pytestmark = SHARED_WORKERS
COUNTS = (1, 2, 5)
COLUMNS = {
    "id": pa.int64(),
    "region": pa.string(),
    "amount": pa.decimal128(18, 2),
    "currency": pa.string(),
    "channel": pa.string(),
    "phone": pa.string(),
    "rate": pa.float64(),
    "paid_at": TIME,
}
FILES = {"type": "files", "path": "."}
DIFF = ("diff", "source", "target")
ROW_KINDS = {"missing_in_target", "extra_in_target", "value_mismatch", "duplicate_in_source", "duplicate_in_target"}


class Sides:
    """Two lists of rows, with every kind of difference between them. Some rows are outside the window."""

    def __init__(self, folder, name):
        self.folder = folder
        self.random = random.Random(f"{SEED} {name}")
        self.source = [self.row(key) for key in range(self.random.randint(800, 1600))]
        self.target = [dict(row) for row in self.source]
        for side in (self.source, self.target):
            for row in self.some(side):
                side.remove(row)
            side += [dict(row) for row in self.some(side)]
        for column in list(COLUMNS)[2:-1]:
            for row in self.some(self.target):
                row[column] = self.row(0)[column]

    def row(self, key):
        choose, below = self.random.choice, self.random.randrange
        return {
            "id": key,
            "region": choose(["eu", "us", "apac"]),
            "amount": Decimal(below(-500, 100_000)) / 100 if below(50) else None,
            "currency": choose(["EUR", "USD", "JPY", None]),
            "channel": choose(["card", "alipay", "微信", "", None]),
            "phone": f"+44 7700 {below(10**6):06}" if below(20) else None,
            "rate": self.random.random(),
            "paid_at": START + timedelta(seconds=below(-100, 3700)),
        }

    def some(self, rows):
        return self.random.sample(rows, self.random.randint(10, 30))

    def write(self, source=None, target=None, hive=False):
        """Each side is shuffled into a folder of files, with small row groups. It takes other types for its columns."""
        for name, rows, types in (("source", self.source, source), ("target", self.target, target)):
            self.random.shuffle(rows)
            table = pa.Table.from_pylist(rows, pa.schema(COLUMNS)).cast(pa.schema(COLUMNS | (types or {})))
            (self.folder / name).mkdir()
            files = self.random.randint(2, 7)
            for number in range(files):
                part = table[len(table) * number // files : len(table) * (number + 1) // files]
                size = self.random.choice([23, 100, 5000])
                if hive:
                    pq.write_to_dataset(part, self.folder / name, ["region"], row_group_size=size)
                else:
                    pq.write_table(part, self.folder / name / f"part-{number}.parquet", row_group_size=size)

    def configure(self, source=None, target=None, **rule):
        tables = (
            Table(FILES, {"table": name, **(side or {})}) for name, side in (("source", source), ("target", target))
        )
        configure(self.folder, *tables, **{"compare": None, **rule})


@pytest.fixture
def sides(tmp_path, request):
    return Sides(tmp_path, request.node.originalname)


@pytest.fixture
def same(pool, tmp_path, request):
    """Gives the local result, once each count of workers has given the same."""
    usual = COUNTS if "TIEOUT_SEED" in os.environ else [random.Random(request.node.originalname).choice(COUNTS[1:])]

    def compare(*arguments, counts=usual, seen=lambda result: result):
        local = run_locally(tmp_path, *arguments)
        for count in counts:
            assert_same(seen(run(tmp_path, *arguments, *flags(pool[:count]))), seen(local), count)
        return local

    return compare


def test_every_kind_of_difference_with_totals_and_dimensions(sides, same):
    sides.write()
    result = same(*DIFF, "--key", "id", "--totals", "amount", "--dimensions", "channel,region", counts=COUNTS)
    assert set(found(result)) == ROW_KINDS
    assert result["totals"]
    assert result["breakdowns"]


def test_sides_that_agree_pass_with_every_row(sides, same):
    sides.source = [sides.row(key) for key in range(1000)]
    sides.target = list(sides.source)
    sides.write()
    result = same(*DIFF, "--key", "id", "--totals", "amount")
    assert (result["state"], result["source_rows"], result["target_rows"]) == ("passed", 1000, 1000)


def test_totals_by_unit_and_a_dimension_of_very_many_values(sides, same):
    sides.source += [sides.row(key) for key in range(2000, 2500)]
    sides.write()
    result = same(*DIFF, "--key", "id", "--totals", "amount", "--totals-by", "currency", "--dimensions", "phone")
    assert "amount (EUR)" in json.dumps(result["totals"])


@pytest.mark.parametrize("key", ["id", "region,id"])
def test_null_keys(sides, same, key):
    for side in (sides.source, sides.target):
        for column in key.split(","):
            for row in sides.some(side):
                row[column] = None
    sides.write()
    assert set(found(same(*DIFF, "--key", key, "--totals", "amount"))) > ROW_KINDS


def test_a_hot_key_and_duplicates_that_differ_on_both_sides(sides, same):
    sides.target += [sides.row(7) for _ in range(5000)]
    for key in range(100, 130):
        for side in (sides.source, sides.target):
            side += [sides.row(key) for _ in range(sides.random.randint(1, 4))]
    sides.write()
    result = same(*DIFF, "--key", "id", "--totals", "amount", "--dimensions", "channel")
    assert max(difference["target_count"] for difference in result["differences"]) >= 5000


def test_a_composite_key_with_a_part_in_hive_folders(sides, same):
    for row in sides.source + sides.target:
        row["id"] //= 2
    sides.write(hive=True)
    assert set(found(same(*DIFF, "--key", "region,id", "--dimensions", "region"))) == ROW_KINDS


def test_a_partition_leaves_out_hive_folders(sides, same):
    sides.write(hive=True)
    sides.configure({"partition": "region = 'eu'"}, {"partition": "region <> 'us'"}, dimensions=["region"])
    assert 0 < same(*CHECK_COMMAND)["source_rows"] < len(sides.source) / 2


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (pa.int64(), pa.string()),
        (pa.int32(), pa.int64()),
        (pa.decimal128(22, 1), pa.decimal128(30, 4)),
        (pa.decimal128(22, 2), pa.uint32()),
    ],
    ids=str,
)
def test_equal_keys_of_unlike_types_meet(sides, same, source, target):
    sides.write({"id": source}, {"id": target, "amount": pa.decimal128(24, 5)})
    result = same(*DIFF, "--key", "id", "--totals", "amount")
    assert 0 < result["counts"]["missing_in_target"] <= 30


def test_keys_that_are_equal_once_trimmed_and_in_any_case_meet(sides, same):
    for row in sides.target:
        row["region"] = f" {row['region'].upper()}  "
    sides.write()
    result = same(*DIFF, "--key", "region,id", "--trim", "region", "--ignore-case", "region")
    assert 0 < result["counts"]["missing_in_target"] <= 30


def test_tolerances(sides, same):
    for row in sides.target:
        row["amount"] = row["amount"] and row["amount"] + Decimal(sides.random.choice([-1, 0, 1] * 9 + [2])) / 100
        row["paid_at"] += timedelta(seconds=sides.random.choice([-2, 0, 2] * 9 + [3]))
        row["rate"] += 1e-9
    sides.write()
    limits = [f"--tolerance={limit}" for limit in ("amount=0.01", "paid_at=2s", "rate=0.001")]
    result = same(*DIFF, "--key", "id", "--totals", "amount", *limits)
    assert 0 < result["counts"]["value_mismatch"] < len(sides.target) / 2


def test_where_computed_columns_and_assertions(sides, same):
    sides.write()
    side = {"where": "channel <> 'alipay' OR id % 3 = 0", "columns": {"cents": "amount * 100"}}
    assertions = {"positive": "amount > 0", "keyed": "id IS NOT NULL"}
    sides.configure({**side, "assert": assertions}, {**side, "assert": {"small": "id < 700"}}, totals=["cents"])
    result = same(*CHECK_COMMAND)
    assert "positive" in json.dumps(result["assertions"])
    assert result["source_rows"] < len(sides.source) * 0.9


def test_a_sample_takes_the_same_keys(sides, same):
    sides.write(target={"id": pa.string()})
    sides.configure(sample="30%", totals=["amount"])
    assert 0 < same(*CHECK_COMMAND)["source_rows"] < len(sides.source) / 2


def test_every_worker_masks_with_the_same_key(sides, same):
    def numbered(result):
        """Each command has a key of its own, so a hash is replaced by the order in which it first appears."""
        text, numbers = json.dumps(result), {}
        assert "+44" not in text
        return json.loads(re.sub("masked:[0-9a-f]{32}", lambda it: f"#{numbers.setdefault(it[0], len(numbers))}", text))

    # Which of a duplicate's rows is shown must not hang on a hash, so the copies here are alike.
    sides.target = list({row["id"]: row for row in sides.target}.values())
    sides.write()
    sides.configure(mask=["phone"])
    result = same(*CHECK_COMMAND, seen=numbered)
    assert "masked:" in json.dumps(result["differences"])
    assert 0 < sum("phone" in (difference["columns"] or []) for difference in result["differences"]) <= 30


@pytest.mark.parametrize("empty", ["source", "target"])
def test_an_empty_side(sides, same, empty):
    getattr(sides, empty).clear()
    sides.write()
    result = same(*DIFF, "--key", "id", "--totals", "amount", "--dimensions", "channel")
    assert (result["state"], result[f"{empty}_rows"]) == ("failed", 0)


def test_the_few_samples_that_are_shown_are_the_smallest_of_all_workers(sides, pool, tmp_path):
    sides.write()
    arguments = (*DIFF, "--key", "id")
    local = run_locally(tmp_path, *arguments)
    assert_same(
        run(tmp_path, *arguments, *flags(pool), samples=7), local | {"differences": local["differences"][:7]}, 5
    )


def test_workers_that_spill_give_the_same_result(tmp_path):
    keys = range(80_000)
    notes = [f"{key * 2654435761:x}" * 32 for key in keys]
    parquet(tmp_path, "source", pa.table({"id": keys, "note": notes}), 100)
    notes[::1000] = ["changed"] * 80
    parquet(tmp_path, "target", pa.table({"id": keys, "note": notes})[5:], 100)
    limit = ("--memory-limit", "16MiB")

    with running(2, tmp_path, *limit, env=ENVIRONMENT) as workers:
        assert found(same_on(workers, tmp_path, *DIFF_COMMAND)) == {"value_mismatch": 79, "missing_in_target": 5}

    # That they did spill is shown by workers that may not.
    with running(2, tmp_path, *limit, "--spill-limit", "1KiB", env=ENVIRONMENT) as workers:
        refused = run(tmp_path, *DIFF_COMMAND, *flags(workers))
    assert "spill" in reason(refused)
    assert refused["code"] == 3
