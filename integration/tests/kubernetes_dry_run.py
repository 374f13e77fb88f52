"""`make test-kubernetes`: a real API server judges the examples' manifests. There is no node, so no pod runs."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from harness.certificates import Certificates
from harness.ports import HeldPort
from harness.process import Process
from harness.waiting import until

FOLDER = Path(__file__).parents[1] / "deploy" / "kubernetes"
MANIFESTS = sorted(FOLDER.glob("*.yaml"))
TOKEN = "not-a-secret"
DRY_RUN = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--namespace=strict", "-f", "-"]
# Only a pod is refused for its level. For a Deployment, the server warns.
NAMESPACE = """
apiVersion: v1
kind: Namespace
metadata:
  name: strict
  labels: { pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted }
"""


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    certificates = Certificates(folder)
    (folder / "tokens").write_text(f"{TOKEN},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch()
    with ExitStack() as stack:
        held = [HeldPort() for _ in range(3)]
        for port in held:
            stack.callback(port.release)
        clients, peers, api = (port.number for port in held)
        etcd = [
            *("etcd", "--data-dir=etcd", "--unsafe-no-fsync", f"--listen-peer-urls=http://127.0.0.1:{peers}"),
            *(f"--{name}-client-urls=http://127.0.0.1:{clients}" for name in ("listen", "advertise")),
        ]
        server = [
            *("kube-apiserver", f"--etcd-servers=http://127.0.0.1:{clients}", f"--secure-port={api}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={certificates.certificate}", f"--tls-private-key-file={certificates.key}"),
            f"--service-account-key-file={certificates.certificate}",
            f"--service-account-signing-key-file={certificates.key}",
            *("--service-account-issuer=https://127.0.0.1", "--token-auth-file=tokens"),
        ]
        stack.callback(Process("etcd", etcd, folder).stop)
        process = Process("kube-apiserver", server, folder)
        stack.callback(process.stop)

        def run(*arguments, text=""):
            process.require_running()
            command = ["kubectl", "--kubeconfig=kubeconfig", "--cache-dir=cache", f"--server=https://127.0.0.1:{api}"]
            command += [f"--certificate-authority={certificates.authority}", f"--token={TOKEN}", *arguments]
            return subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True, timeout=120)

        until("the API server", lambda: run("get", "--raw=/readyz").returncode == 0)
        run("apply", "-f", "-", text=NAMESPACE).check_returncode()
        yield run


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: path.name)
def test_the_manifests_are_accepted_at_the_restricted_level(kubectl, path):
    text = path.read_text()
    done = kubectl(*DRY_RUN, text=text)
    assert done.returncode == 0, done.stderr

    done = kubectl(*DRY_RUN, text=text.replace("runAsNonRoot: true", "runAsNonRoot: false"))
    assert (done.returncode, "would violate PodSecurity" in done.stderr) == (1, True), done.stderr


@pytest.fixture(scope="module")
def standby():
    manifests = yaml.safe_load_all((FOLDER / "standby.yaml").read_text())
    return {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}


def pods(named):
    return {
        name: each["spec"]["template"] for (kind, name), each in named.items() if "template" in each.get("spec", {})
    }


def container(pod):
    (only,) = pod["spec"]["containers"]
    return only


def test_each_service_and_budget_selects_the_pods_that_it_is_for(standby):
    """The API server takes a selector that matches nothing, and a port that no pod has."""
    selected = {}
    for (kind, name), manifest in standby.items():
        if kind in ("Service", "PodDisruptionBudget"):
            labels = manifest["spec"]["selector"].get("matchLabels", manifest["spec"]["selector"]).items()
            (owner,) = [owner for owner, pod in pods(standby).items() if labels <= pod["metadata"]["labels"].items()]
            offered = {port["name"] for port in container(pods(standby)[owner])["ports"]}
            assert {port["targetPort"] for port in manifest["spec"].get("ports", [])} <= offered
            selected[kind, name] = owner
    assert selected == {
        ("Service", "tieout"): "tieout-proxy",
        ("Service", "tieout-pods"): "tieout",
        ("Service", "tieout-workers"): "tieout-workers",
        **{("PodDisruptionBudget", name): name for name in pods(standby)},
    }


def test_a_standby_counts_as_ready_and_the_proxy_asks_each_pod_whether_it_leads(standby):
    serve = standby["StatefulSet", "tieout"]["spec"]
    probes = [container(serve["template"])[f"{name}Probe"] for name in ("startup", "readiness", "liveness")]
    assert {probe["httpGet"]["path"] for probe in probes} == {"/-/healthy"}

    proxy = standby["ConfigMap", "tieout-proxy"]["data"]["haproxy.cfg"]
    assert "option httpchk GET /-/ready" in proxy
    assert re.findall(r'server \S+ "([\w-]+\.[\w-]+)\.\S+:(\d+)"', proxy) == [
        (f"tieout-{number}.{serve['serviceName']}", str(port["containerPort"]))
        for port in container(serve["template"])["ports"]
        for number in range(serve["replicas"])
    ]


def test_workers_share_the_leaders_image_identity_and_token(standby):
    def shared(pod):
        (token,) = [entry for entry in container(pod)["env"] if entry["name"] == "TIEOUT_WORKER_TOKEN"]
        return container(pod)["image"], pod["spec"]["serviceAccountName"], container(pod)["envFrom"][-1], token

    serve, worker = (pods(standby)[name] for name in ("tieout", "tieout-workers"))
    assert shared(serve) == shared(worker)
    (port,) = container(worker)["ports"]
    assert {"name": "TIEOUT_WORKERS", "value": f"tieout-workers:{port['containerPort']}"} in container(serve)["env"]
    assert standby["Service", "tieout-workers"]["spec"]["clusterIP"] == "None"
