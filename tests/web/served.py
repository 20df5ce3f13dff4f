"""`stream-nb serve` in front of a deployment under test."""

from contextlib import contextmanager

import httpx

from stream_nb.local.own_process import ConsoleProcess
from stream_nb.local.process import free_port


@contextmanager
def served(site, **variables):
    """Yields an HTTP client; its `server` is the process."""
    port = free_port()
    variables = {"STREAM_NB_CONFIG": str(site.config), **variables}
    with (
        ConsoleProcess(site.directory / f"console-{port}", variables, port) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        client.server = server
        try:
            yield client
        finally:
            print(server.log.read_text())  # shown if the test failed
