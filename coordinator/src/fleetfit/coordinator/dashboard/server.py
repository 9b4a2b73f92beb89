"""The dashboard's web server. It answers only GET, and changes nothing."""

import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from prometheus_client.exposition import choose_encoder

from fleetfit.common.errors import FleetfitError, InputError
from fleetfit.common.events import Node
from fleetfit.common.topics import Topics
from fleetfit.coordinator.broker.addresses import Listener, as_address
from fleetfit.coordinator.coordinator import Coordinator
from fleetfit.coordinator.dashboard.metrics import registry
from fleetfit.coordinator.dashboard.source import Source
from fleetfit.views.page import page

log = logging.getLogger(__name__)

DEFAULT_ADDRESS = "127.0.0.1:8780"
_STOP_SECONDS = 0.2
_MOST_CONNECTIONS = 32  # idle readers must not use up the coordinator's threads and files


def parse_address(text: str) -> Listener | None:
    if text == "off":
        return None
    if ":" in text.rpartition("]")[2].rstrip(":"):
        with suppress(InputError):
            listener = Listener.parse(text)
            # With no login, a missing host must not mean everyone.
            return Listener(listener.host or "127.0.0.1", listener.port)
    raise InputError(f"--dashboard takes HOST:PORT, such as {DEFAULT_ADDRESS}, or off, not {text!r}")


@contextmanager
def with_dashboard(node: Coordinator, topics: Topics, jobs: Path, address: Listener | None) -> Iterator[Node]:
    """Yields the node to drive. An address that cannot be had costs a warning, and no more."""
    server = _listen(Source(node, topics, jobs), address) if address else None
    if server is None:
        yield node
        return
    threading.Thread(
        target=server.serve_forever, args=(_STOP_SECONDS,), name="dashboard", daemon=True
    ).start()
    with server:
        try:
            yield server.source
        finally:
            server.shutdown()


def _listen(source: Source, address: Listener) -> "_Server | None":
    where = f"[{address.host}]:{address.port}" if ":" in address.host else f"{address.host}:{address.port}"
    try:
        server = _Server(source, address)
    except OSError as error:
        log.warning("no dashboard on %s (%s): choose another address with --dashboard", where, error.strerror)
        return None
    log.info("the dashboard is at http://%s/%s", where, "" if server.private else " and asks for no login")
    return server


def _is_loopback(host: str) -> bool:
    address = as_address(host)
    return host == "localhost" or bool(address and address.is_loopback)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, source: Source, address: Listener) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        super().__init__((address.host, address.port), _Handler)
        self.source = source
        self.host = address.host
        self.private = _is_loopback(self.socket.getsockname()[0])
        self.metrics = registry(source)
        self.turn = (
            threading.Lock()
        )  # however many look, they take the interpreter from the job one at a time
        self._connections: set[object] = set()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._connections.add(request)
        return len(self._connections) <= _MOST_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), OSError):  # a reader that hangs up is no event
            log.error("the dashboard could not answer: %r", error)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        try:
            with self.server.turn:
                status, kind, body = self._answer()
        except (ValueError, FleetfitError) as error:
            bad_request = isinstance(error, ValueError)
            status = HTTPStatus.BAD_REQUEST if bad_request else HTTPStatus.SERVICE_UNAVAILABLE
            kind, body = "text/plain; charset=utf-8", f"{error}\n".encode()
        self.send_response_only(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def _answer(self) -> tuple[HTTPStatus, str, bytes]:
        # A web page can point a name of its own at loopback, and then read whatever answers there.
        host = urlsplit(f"//{self.headers.get('Host', '')}").hostname or ""
        if self.server.private and not (_is_loopback(host) or host == self.server.host):
            return HTTPStatus.FORBIDDEN, "text/plain", b"Ask for this page as localhost.\n"
        url = urlsplit(self.path)
        match url.path:
            case "/":
                return HTTPStatus.OK, "text/html; charset=utf-8", page()
            case "/view.json":
                query = dict(parse_qsl(url.query))
                view = self.server.source.view(
                    query.get("job", ""), query.get("held", ""), int(query.get("after", 0))
                )
                return HTTPStatus.OK, "application/json", msgspec.json.encode(view)
            case "/metrics":
                encode, kind = choose_encoder(self.headers.get("Accept", ""))
                return HTTPStatus.OK, kind, encode(self.server.metrics)
        return HTTPStatus.NOT_FOUND, "text/plain", b"There is / and /metrics.\n"

    def log_message(self, format: str, *args: Any) -> None:
        pass
