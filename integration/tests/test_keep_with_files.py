"""`keep: named` where the columns that a rule uses are not plain to see."""

import json

import pytest

from harness.files import replace_bytes
from harness.waiting import rfc3339
from tests.pipeline import END, HOUR, START, check_of_shared_columns, pick, read

ORDER = {"order_id": "a", "paid_at": rfc3339(START)}


@pytest.fixture
def export(tmp_path):
    def write(name, *rows):
        replace_bytes(tmp_path / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())

    return write


def serve(pipeline, source, target):
    source, target = ({"table": "source.jsonl"} | source), ({"table": "target.jsonl"} | target)
    pipeline.serve(check_of_shared_columns(source=source, target=target))


def test_a_computed_column_is_kept_when_the_other_side_is_an_empty_file(pipeline, export):
    export("source", ORDER | {"cents": 5})
    export("target")
    serve(pipeline, {"keep": "named", "columns": {"amount": "cents * 2"}}, {})
    assert pipeline.recheck().code == 1
    assert pick(pipeline.differences(), "key", "kind") == [("a", "missing_in_target")]


def test_an_empty_window_takes_no_column_from_the_rest_of_a_gated_range(pipeline, service, export):
    export("source", ORDER | {"amount": 5})
    export("target", ORDER | {"amount": 5})
    serve(pipeline, {}, {"keep": "named"})
    assert pipeline.recheck().code == 0
    export("source")
    assert pipeline.recheck(start=END).code == 0
    assert pick(read(service, START, END + HOUR), "order_id", "amount") == [("a", 5)]


def test_a_column_named_user_is_a_column(pipeline, export):
    export("source", ORDER | {"user": "buyer"}, ORDER | {"order_id": "b", "user": "test"})
    export("target", ORDER | {"who": "buyer"})
    serve(pipeline, {"keep": "named", "where": "user <> 'test'", "columns": {"who": "user"}}, {})
    assert pipeline.recheck().code == 0
    assert pipeline.window()["source_rows"] == 1
