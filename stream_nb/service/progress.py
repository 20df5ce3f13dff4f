"""When each of a process's tasks last made progress, and what holds it up."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stream_nb.logs import report_outage


class Task:
    """Work that never ends. Finding that there is nothing to do counts as progress."""

    def __init__(self, name: str, thread: threading.Thread | None = None) -> None:
        self.name, self.thread = name, thread
        self.progressed_at = time.monotonic()
        self.cause: str | None = None  # the latest failure, until the next progress
        self.failed_at = 0.0
        self.blocking_call: threading.Thread | None = None  # the thread that an event loop's task is waiting for

    def advance(self) -> None:
        self.progressed_at, self.cause = time.monotonic(), None

    @contextmanager
    def working_here(self) -> Iterator[None]:
        """Note that the calling thread does the task's work meanwhile."""
        self.blocking_call = threading.current_thread()
        try:
            yield
        finally:
            self.blocking_call = None

    def fail(self, error: Exception) -> None:
        """Log and note that a server is away or refuses the work, which a restart would not change."""
        self.failed_at, self.cause = time.monotonic(), str(error)
        report_outage(error)
