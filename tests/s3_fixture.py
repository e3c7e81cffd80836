"""A real S3 server on loopback. Import both `s3` and `s3_server` into a test module to use it."""

import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from uuid import uuid4

import pytest

KEY = "dummy-access-key"
SECRET = "dummy/secret+value"


@dataclass(frozen=True)
class Bucket:
    """An empty bucket: `url` is "s3://name", and `options` are its storage_options."""

    url: str
    options: dict
    fs: object


@pytest.fixture(scope="session")
def s3_server():
    """The endpoint of a moto server process."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 60
        while not _is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail("moto's server did not start")
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def s3(s3_server, monkeypatch):
    import s3fs

    # Even a call that forgets its options must stay on loopback.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    options = {"key": KEY, "secret": SECRET, "endpoint_url": s3_server}
    fs = s3fs.S3FileSystem(use_listings_cache=False, **options)
    name = f"bucket-{uuid4().hex[:8]}"
    fs.mkdir(name)
    return Bucket(f"s3://{name}", options, fs)


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
