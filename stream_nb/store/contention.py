"""Keeps a slow or large commit from losing every conflict to other workers' quick ones."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from stream_nb.errors import Unavailable
from stream_nb.store.build import Build

LEASE_SECONDS = 3  # the longest that others wait, even for a holder that has died
POLL_SECONDS = 0.005
TRIES_WITH_LEASE = 3  # commits that others had already begun may still land

Landed = TypeVar("Landed")


def commit_fairly(build: Build, attempt: Callable[[], Landed | None]) -> Landed | None:
    """Return the first true result of `attempt`, which reads and commits, or None if its commits keep conflicting.

    After one conflict it takes a lease, for which other callers wait. That is advisory: commits check what they read.
    """
    call, key = build.database.call, build.lease_key
    _wait_until(lambda: call("PTTL", key) < 0)
    if landed := attempt():
        return landed
    _wait_until(lambda: call("SET", key, "", "NX", "PX", LEASE_SECONDS * 1000))
    try:
        return next(filter(None, (attempt() for _ in range(TRIES_WITH_LEASE))), None)
    finally:
        with suppress(Unavailable):  # it then expires
            call("DEL", key)


def _wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + LEASE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
