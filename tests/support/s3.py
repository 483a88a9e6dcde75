"""An S3 server (moto) on loopback, with faults on demand. `tests/conftest.py` makes the `s3` fixture available."""

import io
import itertools
import logging
import socket
import threading
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

import pytest

KEY, SECRET = "test-key", "test-secret-that-must-not-leak"


class Request(NamedTuple):
    method: str
    path: str  # /bucket/key?query
    range: str | None


@dataclass
class Fault:
    kind: str
    method: str | None
    match: str
    times: float
    every: int
    seen: int = 0
    fired: int = 0

    def strikes(self, request):
        if self.fired >= self.times or self.method not in (None, request.method) or self.match not in request.path:
            return False
        self.seen += 1
        struck = self.seen % self.every == 0
        self.fired += struck
        return struck


class S3Server:
    """Runs in threads of this process. `url` is an empty bucket, and `environ` is what a client needs to reach it."""

    ERRORS = {  # noqa: RUF012
        "500": ("500 Internal Server Error", "InternalError"),
        "503": ("503 Slow Down", "SlowDown"),
        "409": ("409 Conflict", "ConditionalRequestConflict"),
        "403": ("403 Forbidden", "AccessDenied"),
        "timeout": ("400 Bad Request", "RequestTimeout"),
    }

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import WSGIRequestHandler, make_server

        class Handler(WSGIRequestHandler):
            def handle_expect_100(self):
                return True  # werkzeug sends "100 Continue" itself, and a second one may cancel aiohttp's timeout

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = create_backend_app("s3")
        self._lock = threading.Lock()  # moto's conditional write is not atomic by itself
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True, request_handler=Handler)
        self._buckets = itertools.count(1)
        self.endpoint = f"http://127.0.0.1:{self._server.port}"
        self.environ = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",  # so that faults reach our own retries
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.reset()

    def reset(self):
        """Move on to a new bucket, with no faults."""
        self.bucket = f"bucket-{next(self._buckets)}"
        self.url = f"s3://{self.bucket}"
        self.requests, self.faults, self.honours_create = [], [], True
        self._moto.test_client().put(f"/{self.bucket}")

    def inject(self, kind, *, method=None, match="", times=1, every=1):
        """Fail every `every`-th request whose path holds `match`, `times` in all. The result counts them in `fired`.

        Kinds: "500", "503", "409" and "403" are those replies; "timeout" is the store's reply to a stalled request;
        "hang" never answers; "drop" cuts the connection; "lost" cuts it after the request took effect.
        """
        self.faults.append(Fault(kind, method, match, times, every))
        return self.faults[-1]

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, environ, start_response):
        path = unquote(f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}".rstrip("?"))
        request = Request(environ["REQUEST_METHOD"], path, environ.get("HTTP_RANGE"))
        environ["wsgi.input"] = io.BytesIO(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
        if not self.honours_create:
            environ.pop("HTTP_IF_NONE_MATCH", None)
        with self._lock:
            self.requests.append(request)
            kind = next((fault.kind for fault in self.faults if fault.strikes(request)), None)
            if kind is None:
                return list(self._moto(environ, start_response))
            if kind == "lost":
                list(self._moto(environ, lambda *_: None))
        if kind in self.ERRORS:
            status, code = self.ERRORS[kind]
            start_response(status, [("Content-Type", "application/xml")])
            body = f"<Error><Code>{code}</Code><Message>Injected {code}</Message></Error>"
            return [b"" if request.method == "HEAD" else body.encode()]
        connection = environ["werkzeug.socket"]
        if kind == "hang":
            connection.recv(1)  # until the client gives up
        connection.shutdown(socket.SHUT_RDWR)
        raise ConnectionResetError


@pytest.fixture(scope="session")
def s3_server():
    server = S3Server()
    yield server
    server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty bucket at `s3.url`, which this process and its children reach with no further settings."""
    import s3fs

    from airflow_pipeplugin.state import retries

    s3_server.reset()
    for name, value in s3_server.environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(retries, "PAUSES", (0,) * len(retries.PAUSES))
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    s3fs.S3FileSystem.clear_instance_cache()
    yield s3_server
    s3_server.faults.clear()


@pytest.fixture(params=["disk", "s3"])
def folder_url(request, tmp_path):
    """An empty folder on each kind of store."""
    return str(tmp_path / "folder") if request.param == "disk" else f"{request.getfixturevalue('s3').url}/folder"
