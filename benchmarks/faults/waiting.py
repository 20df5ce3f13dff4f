"""How a run waits, and how it fails."""

import time
from collections.abc import Callable

PATIENCE = 90  # seconds


class Violation(Exception):
    """The service broke a promise."""


def wait_until_none(
    complaint: Callable[[], object], seconds: float = PATIENCE, despite: type[Exception] | tuple[()] = ()
) -> None:
    """Wait until `complaint` returns nothing, or raise `Violation` with its last. An error of `despite` is one."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if not (found := complaint()):
                return
        except despite as error:
            found = error
        if time.monotonic() > deadline:
            raise Violation(f"after {seconds} s, {found}")
        time.sleep(0.1)
