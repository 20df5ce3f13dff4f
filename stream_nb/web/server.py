"""The process behind `stream-nb serve`."""

import asyncio
import gc
import logging
import socket
import sys

import uvicorn
from fastapi.concurrency import run_in_threadpool

from stream_nb.errors import StreamNBError
from stream_nb.service.background import SWITCH_INTERVAL, Background
from stream_nb.service.deployment import Deployment
from stream_nb.warm_up import warm_up
from stream_nb.web.app import create_app

log = logging.getLogger(__name__)


def run_server(deployment: Deployment, host: str, port: int) -> None:
    failures: list[Exception] = []

    def stop(error: Exception) -> None:
        """Shut the server down, since a replica that has stopped updating would answer from an old model."""
        failures.append(error)
        server.should_exit = True

    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise StreamNBError(f"cannot listen on {host}:{port} ({error.strerror}); choose another --port") from None
    with listener:
        warm_up(deployment.settings.models.values())
        background = Background(stop)
        config = uvicorn.Config(
            lambda: create_app(deployment, background.follow_models(deployment)),
            factory=True,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        config.load()
        asyncio.run(run_in_threadpool(int))  # its first use imports modules, which would hold up the event loop
        gc.freeze()  # otherwise each full garbage collection walks everything that numba has loaded
        sys.setswitchinterval(SWITCH_INTERVAL)
        log.info("console at http://%s:%d", f"[{host}]" if ":" in host else host, port)
        try:
            server.run([listener])
        finally:
            background.stopping.set()
    if failures:
        raise failures[0]
