"""Who a worker works for: a caller with its token, that trusts its certificate, and is the same build."""

import socket

import pytest

from harness.binary import tieout, tieout_binary
from harness.certificates import Certificates
from harness.workers import Worker, flags, running
from tests.databases.checks import reason
from tests.workers.comparing import (
    DIFF_COMMAND,
    ENVIRONMENT,
    SHARED_WORKERS,
    TOKEN,
    assert_same,
    parquet,
    planted,
    run,
    run_locally,
    tasks,
    values,
)

pytestmark = SHARED_WORKERS
ROWS = dict.fromkeys(range(100), 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sides")
    parquet(folder, "source", values(planted(ROWS)))
    parquet(folder, "target", values(ROWS))
    return folder


@pytest.fixture(scope="module")
def local(folder):
    return run_locally(folder, *DIFF_COMMAND)


def refusal(folder, workers, *options, env=None):
    before = tasks(workers, "reading")
    result = run(folder, *DIFF_COMMAND, *flags(workers), *options, env=env)
    assert result["code"] == 3
    assert all(f"127.0.0.1:{worker.port}" in reason(result) for worker in workers)
    assert tasks(workers, "reading") == before
    return reason(result)


@pytest.mark.parametrize("token", ["", "another-token"], ids=["missing", "wrong"])
def test_a_caller_without_the_token_is_refused(folder, pool, token):
    why = refusal(folder, pool[:2], env={"TIEOUT_WORKER_TOKEN": token})
    assert "TIEOUT_WORKER_TOKEN" in why
    assert TOKEN not in why + pool[0].process.log()


def test_a_worker_with_another_token_is_left_out(folder, local, pool, tmp_path):
    with Worker(tmp_path, env={"TIEOUT_WORKER_TOKEN": "another-token"}) as other:
        assert_same(run(folder, *DIFF_COMMAND, *flags([other, *pool[:2]])), local, 2)


def test_beyond_loopback_a_worker_with_no_token_refuses_before_it_binds(tmp_path):
    # The port is taken, so a worker that did try to bind it would fail in other words, and never listen.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"0.0.0.0:{taken.getsockname()[1]}"
        done = tieout("worker", "--listen", address, cwd=tmp_path, env={"TIEOUT_WORKER_TOKEN": ""})

    assert (done.code, done.stdout) == (2, "")
    assert "needs a token, in TIEOUT_WORKER_TOKEN" in done.stderr


def test_tls_needs_the_workers_own_authority_and_name(folder, local, tmp_path):
    (tmp_path / "other").mkdir()
    own, other = Certificates(tmp_path), Certificates(tmp_path / "other")
    trust = ("--worker-ca", own.authority)
    serving = ("--tls-certificate", own.certificate, "--tls-key", own.key)

    with running(2, tmp_path, *serving, *trust, env=ENVIRONMENT) as workers:
        assert all(worker.address.startswith("grpc+tls://") for worker in workers)
        assert_same(run(folder, *DIFF_COMMAND, *flags(workers), *trust), local, 2)
        assert "certificate" in refusal(folder, workers, "--worker-ca", other.authority)

        workers[0].address = f"grpc+tls://localhost:{workers[0].port}"
        assert "certificate" in refusal(folder, workers[:1], *trust)
        workers[0].address = f"127.0.0.1:{workers[0].port}"
        refusal(folder, workers[:1], *trust)


def test_another_build_is_refused_or_left_out(folder, local, pool, tmp_path):
    with Worker(tmp_path, env=ENVIRONMENT, binary=tieout_binary("TIEOUT_TOY_BIN")) as other:
        assert "another build" in refusal(folder, [other])
        assert_same(run(folder, *DIFF_COMMAND, *flags([other, *pool[:2]])), local, 2)
