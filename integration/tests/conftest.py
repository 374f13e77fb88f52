import fcntl
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.binary import tieout_binary
from harness.ports import HeldPort
from harness.process import Process
from harness.service import Service
from harness.waiting import until
from harness.web import request
from harness.webhook import Webhook
from tests.pipeline import Pipeline

TURNS = "TIEOUT_TEST_TURNS"


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: races real deadlines, so no other test runs beside it")
    try:
        tieout_binary()
    except SystemExit as missing:
        raise pytest.UsageError(str(missing)) from None
    if not hasattr(config, "workerinput"):
        descriptor, os.environ[TURNS] = tempfile.mkstemp(prefix="tieout-turns-")
        os.close(descriptor)
        config.add_cleanup(Path(os.environ[TURNS]).unlink)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with Path(os.environ[TURNS]).open() as turns:
        fcntl.flock(turns, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        return (yield)


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def service(tmp_path):
    """Not started yet."""
    with Service(tmp_path) as service:
        yield service


@pytest.fixture
def pipeline(webhook, service):
    return Pipeline(service, webhook)


@pytest.fixture
def alertmanager(tmp_path):
    program = shutil.which(os.environ.get("TIEOUT_ALERTMANAGER", "prometheus-alertmanager"))
    assert program, "TIEOUT_ALERTMANAGER must name an Alertmanager. The Make targets set it."
    (tmp_path / "alertmanager.yml").write_text("route: { receiver: nobody }\nreceivers: [{ name: nobody }]\n")
    port = HeldPort()
    port.release()
    options = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
    process = Process("alertmanager", [program, *options, f"--web.listen-address=127.0.0.1:{port.number}"], tmp_path)
    url = f"http://127.0.0.1:{port.number}"

    def is_ready():
        process.require_running()
        try:
            return request(f"{url}/-/ready")[0] == 200
        except OSError:
            return False

    try:
        until("Alertmanager", is_ready)
        yield url
    finally:
        process.stop()
