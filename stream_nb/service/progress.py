"""When each of a process's tasks last made progress, and what holds it up."""

import threading
import time

from stream_nb.logs import report_outage


class Task:
    """Work that never ends. Finding that there is nothing to do counts as progress."""

    def __init__(self, name: str, thread: threading.Thread | None = None) -> None:
        self.name, self.thread = name, thread
        self.progressed_at = time.monotonic()
        self.cause: str | None = None  # the latest failure, until the next progress
        self.failed_at = 0.0

    def advance(self) -> None:
        self.progressed_at, self.cause = time.monotonic(), None

    def fail(self, error: Exception) -> None:
        """Log and note that a server is away or refuses the work, which a restart would not change."""
        self.failed_at, self.cause = time.monotonic(), str(error)
        report_outage(error)
