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


def validate(folder, binary=None):
    return command("validate", "--connect", cwd=folder, binary=binary)


def latest_run(service, start=START, name=CHECK):
    return service.runs(name, start)[-1]


def kept_rows(service, role, run):
    """What this run kept of its source or its target."""
    return service.table(f"SELECT * FROM {role}_rows({run['run_id']})")


def replayed(service, run):
    """The kind of each key's difference in a replay, which must match what the run recorded."""
    done = service.command("replay", run["run_id"], "--format", "json")
    assert done.code == 0, done
    assert done.json["matches"]
    return dict(pick(done.json["differences"], "key", "kind"))


def found_by_sql(service, run):
    """The kind of each key's difference, by the query that the run gives for pasting into a client."""
    return dict(pick(service.rows(run["sql"]), "key", "kind"))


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
