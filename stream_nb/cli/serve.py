"""`stream-nb serve`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from stream_nb.cli.common import with_deployment
from stream_nb.logs import configure_logging

if TYPE_CHECKING:
    from stream_nb.service.deployment import Deployment


@click.command(epilog="Example: stream-nb serve --port 8080")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but a loopback one needs STREAM_NB_TOKEN.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@with_deployment
def serve(deployment: Deployment, host: str, port: int) -> None:
    """Serve the HTTP API, and the console at /."""
    from stream_nb.web.access import require_token_beyond_loopback

    require_token_beyond_loopback(host, deployment.settings.token)
    from stream_nb.web.server import run_server

    configure_logging()
    run_server(deployment, host, port)
