"""Makes a check of two tables, and reads its result."""

from databases.server import PASSWORD_MARK
from harness.binary import tieout
from harness.waiting import rfc3339
from tests.pipeline import CHECK, START, pick

MISMATCH, MISSING, EXTRA = "value_mismatch", "missing_in_target", "extra_in_target"
# Every AWS connection here has keys of its own. This keeps a fault in tieout from looking for others.
ENVIRONMENT = {"AWS_EC2_METADATA_DISABLED": "true"}


def configuration(source, target, **rule):
    """Two tables that are reached in the same way share one connection. A setting of None is left out."""
    connections = {"first": source.connection}
    if target.connection != source.connection:
        connections["second"] = target.connection
    check = {
        "window": "1h",
        "deadline": "1m",
        "key": ["id"],
        "compare": ["v"],
        "source": {"connection": "first", "time": "paid_at", **source.side},
        "target": {"connection": list(connections)[-1], "time": "paid_at", **target.side},
        **rule,
    }
    return {"connections": connections, "checks": {CHECK: {k: v for k, v in check.items() if v is not None}}}


def command(*arguments, cwd, env=None, binary=None):
    """No command may show a password, whatever becomes of it."""
    done = tieout(*arguments, cwd=cwd, env={**ENVIRONMENT, **(env or {})}, binary=binary)
    assert PASSWORD_MARK not in done.stdout + done.stderr
    return done


def run_check(folder, name=CHECK, start=START, env=None, binary=None):
    """The JSON result, with the exit code as `code`."""
    done = command("check", name, "--window", rfc3339(start), "--format", "json", cwd=folder, env=env, binary=binary)
    assert done.code in {"passed": [0], "failed": [1], "error": [2, 3]}[done.json["state"]], done
    return {**done.json, "code": done.code}


def kinds(result):
    assert result["state"] != "error", result["reason"]
    return dict(pick(result["differences"], "key", "kind"))


def agreed(result):
    """How many rows a passing run read from each side."""
    assert result["state"] == "passed", result
    assert result["source_rows"] == result["target_rows"]
    return result["source_rows"]


def reason(result):
    assert result["state"] == "error", result
    return result["reason"]
