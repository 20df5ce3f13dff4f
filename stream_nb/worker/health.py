"""A worker's /healthz, /readyz and /metrics."""

import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stream_nb.errors import StreamNBError
from stream_nb.model.quality import MICRO
from stream_nb.service import metrics
from stream_nb.service.admin.status import read_lag
from stream_nb.service.deployment import Deployment
from stream_nb.store.replica import Replica


def serve_health(host: str, port: int, ready: Callable[[], bool], before_scrape: Callable[[], None]) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, kind = self.path.partition("?")[0], "text/plain"
            if path == "/metrics":
                before_scrape()
                status, body, kind = HTTPStatus.OK, generate_latest(metrics.REGISTRY), CONTENT_TYPE_LATEST
            elif path == "/healthz" or (path == "/readyz" and ready()):
                status, body = HTTPStatus.OK, b"ok\n"
            elif path == "/readyz":
                status, body = HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n"
            else:
                status, body = HTTPStatus.NOT_FOUND, b"not found\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise StreamNBError(
            f"cannot serve metrics on {host}:{port} ({error.strerror}); give each worker its own STREAM_NB_METRICS_PORT"
        ) from None
    threading.Thread(target=server.serve_forever, args=(5,), name="health", daemon=True).start()


def measure_replicas(replicas: Mapping[str, Replica]) -> None:
    """Update the gauges of the in-memory models. This needs no server, so it works during an outage."""
    for name, replica in replicas.items():
        model = replica.model
        metrics.ready.labels(name).set(model is not None)
        metrics.staleness.labels(name).set(replica.staleness)
        if model is not None:
            with model.lock:
                metrics.labels.labels(name).set(sum(model.documents.values()))
                metrics.features.labels(name).set(model.features)


def measure_deployment(deployment: Deployment) -> None:
    lag = read_lag(deployment)
    metrics.lag.labels("labeled").set(lag.labeled)
    metrics.lag.labels("unlabeled").set(lag.unlabeled)
    for name, catalog in deployment.catalogs.items():
        if build := catalog.learning():
            documents, correct, loss = build.quality_totals()
            if documents:
                metrics.accuracy.labels(name).set(correct / documents)
                metrics.log_loss.labels(name).set(loss / MICRO / documents)
