"""A web server on loopback, with the habits of real ones. Import `web` into a test module."""

import http.server
import re
import threading
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import pytest


@dataclass
class Site:
    """The files of `folder`, served at `url`. No folder is ever listed."""

    folder: Path
    url: str = ""
    absent: int = 404
    """The status for a key that is not there."""
    forbidden: str | None = None
    """A regular expression for keys that are there, but refused."""
    query: str = ""
    """What every request must carry."""
    ranges: str = "honoured"
    """Or "ignored", "suffixes only", "open-ended" or "short"."""
    sent: list[str] = field(default_factory=list)

    def answer(self, target, wanted):
        path, _, query = map(unquote, target.partition("?"))
        file = self.folder / path.lstrip("/")
        if query != unquote(self.query) or (self.forbidden and re.search(self.forbidden, path)):
            return 403, b""
        if not file.is_file():
            return self.absent, b""
        self.sent.append(path)
        body = file.read_bytes()
        if not wanted or self.ranges == "ignored":
            return 200, body
        start, stop = wanted.removeprefix("bytes=").split("-")
        if not start:
            return 206, body[-int(stop) :]
        part = body[int(start) : int(stop) + 1]
        return {
            "honoured": (206, part),
            "suffixes only": (200, body),
            "open-ended": (206, body[int(start) :]),
            "short": (206, part[:-1]),
        }[self.ranges]


@pytest.fixture
def web(tmp_path, monkeypatch):
    site = Site(tmp_path)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = site.answer(self.path, self.headers["Range"])
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(128)
        site.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        server.shutdown()
