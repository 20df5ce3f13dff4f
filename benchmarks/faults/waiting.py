"""How a run waits, and how it fails."""

import time
from collections.abc import Callable

PATIENCE = 90  # seconds


class Violation(Exception):
    """The service broke a promise."""


def wait_until_none(complaint: Callable[[], object], seconds: float = PATIENCE) -> None:
    """Wait until `complaint` returns nothing, or raise `Violation` with what it last returned."""
    deadline = time.monotonic() + seconds
    while found := complaint():
        if time.monotonic() > deadline:
            raise Violation(f"after {seconds} s, {found}")
        time.sleep(0.1)
