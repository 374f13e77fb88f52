"""Metrics, health, logs, stopping and the command line's comforts; and the files in integration/deploy."""

import json
import math
import os
import pty
import re
import select
import signal
import subprocess
import termios
from datetime import datetime
from http import HTTPStatus
from pathlib import Path

import grpc
import pytest
import yaml
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families
from pyarrow import flight

from harness.binary import tieout, tieout_binary
from harness.certificates import Certificates
from harness.service import CHANNEL_OPTIONS, Service
from harness.waiting import BOUND_SECONDS, now, rfc3339, seconds, until
from harness.webhook import Webhook
from tests import wire
from tests.pipeline import CHECK, END, HOUR, START, Pipeline, check

pytestmark = pytest.mark.xdist_group("operations")
ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "integration" / "deploy"
OWNER = 'pay "EU" \\ on-call'
# A standby's metrics are tested in tests/standby.
ONLY_IN_A_STANDBY = {"tieout_standby_following"}


def promtool(*arguments, text=""):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True, timeout=BOUND_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr


class Scrape:
    def __init__(self, service):
        self.text = service.fetch("/metrics").text
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]
        self.names = {sample.name for sample in self.samples}

    def __call__(self, name, **labels):
        (value,) = (s.value for s in self.samples if s.name == f"tieout_{name}" and labels.items() <= s.labels.items())
        return value

    def __repr__(self):
        return self.text

    def counters(self, name):
        counting = (family for family in self.families if family.type in ("counter", "histogram"))
        samples = (sample for family in counting for sample in family.samples if sample.labels.get("check") == name)
        return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in samples}


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    """`payments` has two phantoms and a delayed write, `lossy` a loss, and `unclosed` misses every deadline."""
    with Webhook() as webhook, Service(tmp_path_factory.mktemp("operations")) as service:
        books = Pipeline(service, webhook)
        payments = check(deadline="2s", owner=OWNER, target={"written_at": "etl_time"})
        start, books.end = books.serve_live(payments)
        books.first = Scrape(service)

        orders = books.maker.spread(books.end - seconds(60), seconds(60), 4)
        books.write("target", orders[:1], etl_time=[books.end])
        books.write("source", [*orders, books.maker.order(START)])
        books.close(start)
        books.configure(
            {**payments, "window": f"{books.size.seconds}s"},
            lossy=check(deadline="1s", loss_after="1s"),
            unclosed=check(window="2s", deadline="1s", watch="1s", mode="observe"),
        )
        until("the new checks", lambda: service.current_rule("lossy"))
        books.close(START, "lossy", window_end=END, watermark=END)
        wire.put(service, "failures", wire.table(wire.failure("e-1"), wire.failure("e-2"), wire.failure("e-2")))
        books.wait_for(start, difference_count=3, closed_by="job")

        books.write("target", orders, etl_time=[books.end + seconds(lateness) for lateness in (0, -1, 0.25, 0.75)])
        assert books.recheck(start=start).code == 0
        webhook.wait_for(kind="resync", check_name="lossy")
        until("the deadline", lambda: Scrape(service)("windows_due_total", check=CHECK))
        yield books


def test_a_check_has_every_metric_from_start_up(books):
    first = books.first
    listed = set(re.findall(r"`(tieout_\w+)", (ROOT / "docs" / "operations.md").read_text()))
    assert {re.sub("_(bucket|sum|count)$", "", name) for name in first.names} == listed - ONLY_IN_A_STANDBY
    assert first.names == Scrape(books.service).names
    assert set(first.counters(CHECK).values()) == {0}
    assert first("phantom_rate", check=CHECK) == first("last_passed_window_end_timestamp_seconds", check=CHECK) == 0
    assert math.isnan(first("on_time_rate", check=CHECK))
    assert (first("window_seconds", check=CHECK), first("deadline_seconds", check=CHECK)) == (books.size.seconds, 2)
    assert first("check_info", owner=OWNER, mode="enforce", rule_version=books.service.current_rule(CHECK)) == 1
    assert 0 < first("disk_free_bytes") <= first("disk_size_bytes")


def test_promtool_accepts_the_metrics(books):
    for scrape in (books.first, Scrape(books.service)):
        promtool("check", "metrics", text=scrape.text)


def test_a_phantom_and_a_loss_move_their_own_metrics(books):
    metric = Scrape(books.service)
    names = ["phantom_total", "delayed_write_total", "genuine_loss_total", "row_failures_total"]
    assert [metric(name, check=CHECK) for name in names] == [2, 1, 0, 2]
    assert [metric(name, check="lossy") for name in names] == [0, 0, 1, 0]
    assert metric("open_incidents", check="lossy") >= 1
    assert (metric("rows_checked_total", check=CHECK), metric("phantom_rate", check=CHECK)) == (4, 0.5)
    assert (metric("lateness_seconds_count", check=CHECK), metric("lateness_seconds_sum", check=CHECK)) == (2, 1.0)
    assert metric("lateness_p99_seconds", check=CHECK) == 0.75
    for bucket in (s for s in metric.samples if s.name.endswith("_bucket") and s.labels["check"] == CHECK):
        assert bucket.value == sum(lateness <= float(bucket.labels["le"]) for lateness in (0.25, 0.75))
    assert metric("windows", check=CHECK, state="passed") == 1
    assert metric("last_passed_window_end_timestamp_seconds", check=CHECK) == books.end.timestamp()
    runs = [metric("runs_total", check=CHECK, outcome=outcome) for outcome in ("agreed", "differed")]
    assert min(runs) >= 1


def test_missed_deadlines_are_counted_and_the_scheduler_ticks(books):
    moment = now().timestamp()
    metric = until(
        "a missed deadline and a later tick",
        lambda: Scrape(books.service),
        lambda m: m("deadline_missed_total", check="unclosed") and m("last_tick_timestamp_seconds") > moment,
    )
    assert metric("windows_due_total", check="unclosed") == metric("deadline_missed_total", check="unclosed")
    assert metric("on_time_rate", check="unclosed") == metric("deadline_missed_total", check="lossy") == 0
    assert metric("check_info", check="unclosed", mode="observe") == 1


def test_counters_survive_a_crash(books):
    before = Scrape(books.service)
    books.service.kill()
    books.service.start()
    after = Scrape(books.service)
    for name in (CHECK, "lossy", "unclosed"):
        assert [key for key, value in before.counters(name).items() if after.counters(name)[key] < value] == []
    for name, of in (("genuine_loss_total", "lossy"), ("phantom_total", CHECK), ("rows_checked_total", CHECK)):
        assert after(name, check=of) == before(name, check=of) > 0


def test_a_refused_edit_and_an_undelivered_notice_show_until_they_are_put_right(pipeline, service, webhook):
    def wait_for(valid, undelivered):
        until(
            "the metrics",
            lambda: Scrape(service),
            lambda metric: (metric("config_valid"), metric("undelivered_notices")) == (valid, undelivered),
        )

    webhook.accepting = False
    pipeline.sides(pipeline.orders(), [])
    pipeline.serve(check(deadline="1s"))
    wait_for(1, 0)
    pipeline.configure(check(window="soon"))
    pipeline.close()
    wait_for(0, 1)
    webhook.accepting = True
    pipeline.configure(check())
    wait_for(1, 0)


def test_a_notice_that_is_given_up_is_counted_and_no_longer_waits_to_be_delivered(pipeline, service, webhook):
    webhook.accepting, webhook.refusal = False, HTTPStatus.BAD_REQUEST
    pipeline.sides([], [])
    pipeline.serve(check(window="30d"))
    assert pipeline.backfill(START, END).code == 0
    until("five tries", lambda: len(webhook.refused) == 5)

    until("none to be waiting", lambda: Scrape(service)("undelivered_notices"), lambda count: count == 0)

    service.kill()
    service.start()
    assert Scrape(service)("notices_given_up_total") == 1
    assert service.command("status", "--format", "json").json["undelivered_notices"] == 0
    (notice,) = service.rows("SELECT * FROM notices")
    assert "400" in notice["last_error"]


def test_the_alert_rules_pass_their_unit_tests():
    promtool("check", "rules", "--lint-fatal", DEPLOY / "prometheus" / "alerts.yaml")
    promtool("test", "rules", DEPLOY / "prometheus" / "alerts.test.yaml")


def test_each_alert_rule_has_a_unit_test_and_a_section_in_the_runbook():
    alerts = set(re.findall(r"- alert: (\w+)", (DEPLOY / "prometheus" / "alerts.yaml").read_text()))
    assert set(re.findall(r"alertname: (\w+)", (DEPLOY / "prometheus" / "alerts.test.yaml").read_text())) == alerts
    assert set(re.findall(r"### `(Tieout\w+)`", (ROOT / "docs" / "runbook.md").read_text())) == alerts


def test_the_dashboard_and_the_rules_ask_only_for_what_is_exported(books, tmp_path):
    dashboard = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    rules = [{"record": f"q{n}", "expr": expr.replace("$__rate_interval", "5m")} for n, expr in enumerate(panels)]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "panels.yaml")

    groups = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yaml").read_text())["groups"]
    queries = panels + [rule["expr"] for group in groups for rule in group["rules"]]
    queries += [variable["query"] for variable in dashboard["templating"]["list"]]
    selectors = re.findall(r"(?<![:\w])(tieout_\w+)(\{.*?\})?", "\n".join(queries))
    assert len(selectors) > len(panels)
    exported = {sample.name: {"job", *sample.labels} for sample in books.first.samples}
    exported |= {name: {"job"} for name in ONLY_IN_A_STANDBY}
    for name, matchers in selectors:
        assert set(re.findall(r"(\w+)[=!]", matchers)) <= exported[name]


def test_the_sidecar_starts_with_its_configuration_and_the_images_command(tmp_path):
    """On loopback, in a folder, and with no checks, since their tables are not here."""
    manifests = yaml.safe_load_all((DEPLOY / "kubernetes" / "sidecar.yaml").read_text())
    named = {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}
    text = named["ConfigMap", "tieout"]["data"]["tieout.yaml"]
    _, sidecar = named["Deployment", "payments-jobmanager"]["spec"]["template"]["spec"]["containers"]
    env = {name: f"{name}-0123456789" for name in re.findall(r"\$\{(\w+_TOKEN)\}", text)}
    env |= {"SHOP_URL": "postgres://127.0.0.1/shop", "ALERT_URL": "http://127.0.0.1/"}
    certificates = Certificates(tmp_path)
    certificates.certificate.rename(tmp_path / "tls.crt")
    certificates.key.rename(tmp_path / "tls.key")
    assert yaml.safe_load(text)["alerts"]["external_url"].endswith(f":{sidecar['ports'][1]['containerPort']}")
    command = json.loads((DEPLOY / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nCMD ")[2])
    options = dict(zip(command[1::2], command[2::2], strict=True))

    mounts = {mount["name"]: mount["mountPath"] for mount in sidecar["volumeMounts"]}
    assert options.pop("--config") == f"{mounts['tieout-config']}/tieout.yaml"
    assert options.pop("--data") == mounts["tieout-data"]
    assert [options.pop("--flight"), options.pop("--http")] == [
        f"0.0.0.0:{p['containerPort']}" for p in sidecar["ports"]
    ]
    with Service(tmp_path, env, tls=certificates) as service:
        service.configure(text)
        assert tieout("validate", cwd=tmp_path, env=env).code == 0
        service.configure({"access": yaml.safe_load(text)["access"], "checks": {}})
        service.start(*(f"{name}={value}" for name, value in options.items()))
        for probe in ("startupProbe", "livenessProbe"):
            assert service.fetch(sidecar[probe]["httpGet"]["path"], headers={"host": "pod.example.com"}).status == 200
        with service.calling_with(env["METRICS_TOKEN"]):
            assert service.fetch("/metrics", headers={"host": "tieout:7471"}).status == 200


def test_grpc_health_needs_no_token(service):
    service.configure({"checks": {}, "access": {"tokens": {"job": {"token": "0123456789abcdef", "role": "ingest"}}}})
    service.start()
    with grpc.insecure_channel(service.address, CHANNEL_OPTIONS) as channel:
        for name in ("", "arrow.flight.protocol.FlightService"):
            reply = HealthStub(channel).Check(HealthCheckRequest(service=name), timeout=BOUND_SECONDS)
            assert reply.status == HealthCheckResponse.SERVING


def test_json_logs_are_one_object_a_line(pipeline, service):
    pipeline.sides([], [])
    pipeline.configure(check())
    service.start("--log-format", "json")
    service.configure("checks:\n  payments:\n    windwo: 5m\n")
    until("the refusal", lambda: "windwo" in service.log())
    service.stop()
    records = [json.loads(line) for line in service.log().splitlines()]
    assert all(datetime.fromisoformat(record["timestamp"]) <= now() for record in records)
    assert [record["level"] for record in records if "windwo" in str(record)] == ["ERROR"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_stops_it_cleanly_with_a_stream_and_a_query_open(pipeline, service, number):
    pipeline.sides([], [])
    pipeline.serve()
    failure = wire.table(wire.failure("e-1"))
    writer, replies = wire.open_put(service, "failures", failure.schema)
    writer.write_table(failure)
    assert replies.read() is not None
    endless = service.client.do_get(flight.Ticket(b"SELECT * FROM range(1000000000000)"), service.options())
    assert Scrape(service)("queries_running") == 1

    assert service.stop(number) == 0

    endless.cancel()
    assert not re.search("ERROR|panic", service.log())
    service.start()
    assert service.rows("SELECT event_id FROM failures") == [{"event_id": "e-1"}]
    assert service.command("audit", "verify").code == 0


def test_completions(tmp_path):
    for shell in ("zsh", "fish", "bash"):
        script = tieout("completions", shell, cwd=tmp_path).stdout
        assert "log-format" in script

    def complete(*words):
        typing = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}; _tieout tieout {words[-1]} {words[-2]}"
        program = f'{script}\n{typing}\necho "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash"], input=program, capture_output=True, text=True, timeout=BOUND_SECONDS).stdout

    assert complete("tieout", "rech").split() == ["recheck"]
    assert complete("tieout", "serve", "--log-format", "j").split() == ["json"]


def test_long_work_shows_a_progress_bar_on_a_terminal_and_never_in_a_pipe(pipeline, service):
    pipeline.sides([], [])
    pipeline.serve()
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = bytearray()

    def look():
        if select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 1 << 16))
        return set(re.findall(rb"\d+% .*?\[(\d+)s\]", shown))

    def backfill(stderr):
        times = ["--from", rfc3339(START - 50_000 * HOUR), "--to", rfc3339(START)]
        command = [tieout_binary(), "backfill", CHECK, *times, "--wait", "--server", service.address]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, env={**os.environ, "TERM": "xterm"})

    # The piped one starts first, so it has had as long to draw.
    piped = backfill(subprocess.PIPE)
    watched = backfill(terminal)
    try:
        until("the bar's clock to move", look, lambda times: len(times) > 1)
    finally:
        for process in (piped, watched):
            process.terminate()
        outputs = [process.communicate(timeout=BOUND_SECONDS) for process in (piped, watched)]
        os.close(screen)
        os.close(terminal)
    assert b"\x1b[" in shown
    assert not re.search(rb"[\r\x1b%]", b"".join(text or b"" for output in outputs for text in output))
