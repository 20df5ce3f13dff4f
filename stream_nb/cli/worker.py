"""`stream-nb worker`."""

import os
import sys
from typing import TYPE_CHECKING

import click

from stream_nb.cli.common import with_settings
from stream_nb.logs import configure_logging
from stream_nb.settings import Settings

if TYPE_CHECKING:
    from stream_nb.worker.worker import WorkerRole


@click.command(epilog="Example: stream-nb worker --role predict")
@click.option("--role", type=click.Choice(["all", "learn", "predict"]), default="all", show_default=True)
@with_settings
def worker(settings: Settings, role: "WorkerRole") -> None:
    """Run one worker. Start more to share the partitions."""
    del sys.argv[1:]  # importing Faust reads options of its own from there
    from stream_nb.worker.worker import Worker

    configure_logging()
    status = Worker(settings, role).run()
    sys.stderr.flush()
    os._exit(status)
