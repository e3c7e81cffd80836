"""Check the Compose and Kubernetes files, and run their commands as processes on loopback."""

import contextlib
import http.client
import importlib.metadata
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import numpy as np
import psutil
import pytest
import yaml
import zarr
from distributed import Client

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def installed(name):
    try:
        return importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def compose():
    """The services as Compose itself understands them, with every default filled in."""
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH")
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, env={"PATH": os.environ["PATH"]})
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)["services"]


@pytest.fixture
def manifest():
    return yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())


def strict(schema):
    """Reject unknown fields, which Kubernetes' own schemas leave open."""
    if "properties" in schema:
        schema["additionalProperties"] = False
        for child in schema["properties"].values():
            strict(child)
    if "items" in schema:
        strict(schema["items"])
    return schema


def test_compose_publishes_only_web_pages_and_only_on_loopback(compose):
    ports = [port for service in compose.values() for port in service.get("ports", [])]
    assert {(p.get("host_ip"), p["target"]) for p in ports} == {
        ("127.0.0.1", 8787),
        ("127.0.0.1", 8888),
    }
    for service in compose.values():
        assert not {"network_mode", "privileged", "user"} & set(service)


def test_image_copies_files_that_exist_and_does_not_run_as_root():
    text = (DEPLOY / "Dockerfile").read_text()
    assert re.findall(r"^USER (.*)", text, re.M)[-1] == "1000"
    copies = re.findall(r"^COPY (?:--\S+ )?(.*) \S+$", text, re.M)
    sources = " ".join(copies).split()
    assert "ppca_dask" in sources
    assert [source for source in sources if not (ROOT / source).exists()] == []


def test_kubernetes_manifest_follows_the_operators_schema(manifest):
    [file] = [f for f in installed("dask-kubernetes").files if f.match("crds/daskcluster.yaml")]
    definition = yaml.load(file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    [version] = definition["versions"]
    assert manifest["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert manifest["kind"] == definition["names"]["kind"]
    schema = strict(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(manifest["spec"])

    manifest["spec"]["worker"]["spec"]["containers"][0]["resources"]["limit"] = {}
    assert not validator.is_valid(manifest["spec"])


def test_kubernetes_cluster_is_private_and_not_root(manifest):
    assert manifest["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    for role in ("scheduler", "worker"):
        assert manifest["spec"][role]["spec"]["securityContext"]["runAsNonRoot"] is True


class Loopback:
    """Runs containers' commands, with their addresses moved to free ports on 127.0.0.1."""

    def __init__(self, folder):
        self.folder, self.processes, self.ports = folder, [], {}
        with contextlib.ExitStack() as held:
            for port in ("8786", "8787", "8888"):
                free = held.enter_context(socket.create_server(("127.0.0.1", 0)))
                self.ports[port] = str(free.getsockname()[1])

    def moved(self, text):
        text = re.sub(r"0\.0\.0\.0|(?<=//)scheduler", "127.0.0.1", text)
        return re.sub("|".join(self.ports), lambda found: self.ports[found[0]], text)

    def start(self, command, environment=None):
        if command[:2] == ["dask", "worker"]:
            command = [*command, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        # Like a container, it sees none of the user's settings.
        env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": str(self.folder)}
        env |= {name: self.moved(value) for name, value in (environment or {}).items()}
        command = [self.moved(word) for word in command]
        self.processes.append(psutil.Popen(command, env=env, cwd=self.folder))
        return self.processes[-1]

    def status(self, port, path):
        """Return the HTTP status of a page, waiting for its server to start."""
        deadline = time.monotonic() + 60
        while True:
            server = http.client.HTTPConnection("127.0.0.1", int(self.ports[port]), timeout=60)
            try:
                server.request("GET", path)
                return server.getresponse().status
            except ConnectionError:
                assert time.monotonic() < deadline
                assert all(process.poll() is None for process in self.processes)
                time.sleep(0.1)
            finally:
                server.close()

    def stop(self):
        for process in self.processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    member.kill()
            process.wait()


@pytest.fixture
def loopback(tmp_path):
    containers = Loopback(tmp_path)
    yield containers
    containers.stop()


def assert_allocator_is_left_alone(client):
    """glibc reads the environment that the process started with, which is what psutil gives."""
    [started] = client.run(lambda: psutil.Process().environ()).values()
    assert started["MALLOC_MMAP_THRESHOLD_"] == str(2**25)
    assert started["MALLOC_TRIM_THRESHOLD_"] == str(2**26)


def test_compose_commands_make_a_cluster_that_fits(compose, loopback, tmp_path):
    from ppca_dask import PPCA, open_data

    for name in ("scheduler", "worker"):
        loopback.start(compose[name]["command"], compose[name].get("environment"))
    x = np.random.default_rng(0).normal(size=(400, 6)) * np.arange(1, 7)
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(100, 6))
    assert loopback.status("8787", "/health") == 200
    assert loopback.start(compose["scheduler"]["healthcheck"]["test"][1:]).wait(60) == 0

    address = compose["jupyter"]["environment"]["DASK_SCHEDULER_ADDRESS"]
    with Client(loopback.moved(address)) as client:
        client.wait_for_workers(1, timeout=60)
        model = PPCA(2).fit(open_data(tmp_path / "x.zarr"))
        [tasks] = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
        assert_allocator_is_left_alone(client)
    assert tasks > 0
    expected = np.linalg.eigvalsh(np.cov(x.T, bias=True))[::-1][:2]
    np.testing.assert_allclose(model.explained_variance_, expected)


def test_jupyter_wants_a_token_even_when_none_is_set(compose, loopback, tmp_path):
    installed("jupyterlab")
    service = compose["jupyter"]
    # The image's user is not root, but whoever runs the tests may be.
    loopback.start([*service["command"], "--allow-root"], service["environment"])
    assert loopback.status("8888", "/api/contents") == 403
    [record] = tmp_path.rglob("jpserver-*.json")
    token = json.loads(record.read_text())["token"]
    assert loopback.status("8888", f"/api/contents?token={token}") == 200


def test_kubernetes_commands_make_a_cluster(manifest, loopback):
    [scheduler], [worker] = (
        manifest["spec"][role]["spec"]["containers"] for role in ("scheduler", "worker")
    )
    address = "tcp://scheduler:8786"
    loopback.start(scheduler["command"] + scheduler["args"])
    # Kubernetes expands the name, and the operator sets both variables.
    arguments = [word.replace("$(DASK_WORKER_NAME)", "first") for word in worker["args"]]
    environment = {variable["name"]: variable["value"] for variable in worker["env"]}
    loopback.start(worker["command"] + arguments, environment | {"DASK_SCHEDULER_ADDRESS": address})
    assert loopback.status("8787", scheduler["readinessProbe"]["httpGet"]["path"]) == 200
    with Client(loopback.moved(address)) as client:
        client.wait_for_workers(1, timeout=60)
        assert list(client.run(lambda dask_worker: dask_worker.name).values()) == ["first"]
        assert_allocator_is_left_alone(client)
