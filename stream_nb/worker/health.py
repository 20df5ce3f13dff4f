"""A worker's /healthz, /readyz and /metrics."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stream_nb.errors import StreamNBError
from stream_nb.service import metrics


def serve_health(host: str, port: int, complaints: Callable[[], list[str]], before_scrape: Callable[[], None]) -> None:
    """Serve on a new thread. `complaints` says why the worker is not ready."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):  # a probe that gave up would put a traceback among the JSON logs
                super().handle()

        def do_GET(self) -> None:
            path, kind = self.path.partition("?")[0], "text/plain"
            if path == "/metrics":
                before_scrape()
                status, body, kind = HTTPStatus.OK, generate_latest(metrics.REGISTRY), CONTENT_TYPE_LATEST
            elif path == "/healthz" or (path == "/readyz" and not (reasons := complaints())):
                status, body = HTTPStatus.OK, b"ok\n"
            elif path == "/readyz":
                status, body = HTTPStatus.SERVICE_UNAVAILABLE, "\n".join(["not ready", *reasons, ""]).encode()
            else:
                status, body = HTTPStatus.NOT_FOUND, b"not found\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise StreamNBError(
            f"cannot serve metrics on {host}:{port} ({error.strerror}); give each worker its own STREAM_NB_METRICS_PORT"
        ) from None
    threading.Thread(target=server.serve_forever, args=(5,), name="health", daemon=True).start()
