"""A pair of tables and the check that compares them. One table is in the connector under test, the other is Parquet."""

import json
import re
from dataclasses import dataclass, field

import pyarrow as pa
import pytest

from tests.databases.checks import configuration, latest_run, run_check, validate
from tests.databases.stores import ParquetStore, new_name, sides
from tests.pipeline import CHECK, START, pick

NO_SUCH_TABLE = "no_such_table"
EXIT_CODES = {"passed": 0, "failed": 1, "error": 3}


@dataclass(frozen=True)
class Case:
    """What a test needs before the service starts."""

    source: pa.Table
    target: pa.Table
    # Settings of the side that is in the connector under test, and of the Parquet side.
    tested_side: dict = field(default_factory=dict)
    other_side: dict = field(default_factory=dict)
    # The check names a table that the connector under test does not have.
    is_table_missing: bool = False


def case(source, target, **settings):
    """Marks a test with the rows and settings of its `pair`."""
    return pytest.mark.case(Case(source, target, **settings))


class Pair:
    """`role` says whether the connector under test holds the source or the target."""

    def __init__(self, service, store, role, case):
        self.service = service
        self.role = role
        self.name = f"check_{new_name()}"
        self.folder = service.folder / self.name
        self._stores = sides(role, store, ParquetStore(service.folder))
        self._tables = [holder.put(rows) for holder, rows in zip(self._stores, (case.source, case.target), strict=True)]

        tested, other = sides(role, *self._tables)
        if case.is_table_missing:
            tested = tested.read(table=re.sub(r"\bt\d+\b", NO_SUCH_TABLE, tested.name))
        tested, other = tested.read(**case.tested_side), other.read(**case.other_side)
        settings = configuration(*sides(role, tested, other), totals=["v"], deadline="1h")
        self.rule = settings["checks"][CHECK]
        self.connections = {f"{self.name}_{name}": value for name, value in settings["connections"].items()}
        for side in (self.rule["source"], self.rule["target"]):
            side["connection"] = f"{self.name}_{side['connection']}"

        # Commands that need no service get a configuration with this check alone.
        self.folder.mkdir()
        alone = {"connections": self.connections, "checks": {self.name: self.rule}}
        (self.folder / "tieout.yaml").write_text(json.dumps(alone, indent=2))

    def rewrite(self, source, target):
        for store, table, rows in zip(self._stores, self._tables, (source, target), strict=True):
            store.rewrite(table, rows)

    def rewrite_tested(self, rows):
        """Leaves the Parquet side alone, so that only the connector under test can tell that something changed."""
        (store, _), (table, _) = sides(self.role, *self._stores), sides(self.role, *self._tables)
        store.rewrite(table, rows)

    def validate(self):
        return validate(self.folder, self.service.binary)

    def check(self, start=START):
        """The result of `tieout check`."""
        return run_check(self.folder, self.name, start, binary=self.service.binary)

    def recheck(self, start=START):
        """Has the service run the window, and returns the window's row."""
        done = self.service.recheck(self.name, start)
        window = self.service.window(self.name, start)
        assert done.code == EXIT_CODES[window["state"]], done
        return window

    def run(self, start=START):
        return latest_run(self.service, start, self.name)

    def differences(self, start=START):
        """The keys that differ now, as the service has them."""
        return [found for found in self.service.differences(self.name, start) if found["resolved_at"] is None]

    def compare(self, start=START):
        """Compares a window through `check` and through `serve`, and returns the result, which must be the same."""
        checked, window = self.check(start), self.recheck(start)
        assert checked["state"] == window["state"] != "error", (checked, window)
        run = self.run(start)
        for name in ("rule_version", "source_rows", "target_rows", "scope"):
            assert run[name] == checked[name], name
        for name in ("counts", "totals", "notes"):
            assert json.loads(run[name]) == checked[name], name
        details = ("key", "kind", "source_count", "target_count")
        assert pick(self.differences(start), *details) == pick(checked["differences"], *details)
        return checked
