"""Keeps a slow or large commit from losing every conflict to other processes' quick ones."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from stream_nb.errors import Unavailable
from stream_nb.store.build import Build

LEASE_MS = 2000  # for each try; also the longest that anyone waits for the lease, after which they may take it over
POLL_SECONDS = 0.005
TRIES_WITH_LEASE = 3  # commits that others had already begun may still land


def commit_fairly(build: Build, attempt: Callable[[], bool]) -> bool:
    """Call `attempt`, which reads and commits, until it lands. Return False if it keeps conflicting.

    After one conflict it takes a lease, for which other callers wait. That is advisory: commits check what they read.
    """
    call, key = build.database.call, build.lease_key
    _wait_until(lambda: not 0 <= call("PTTL", key) <= LEASE_MS)  # a longer one is from a server with another clock
    if attempt():
        return True
    holder = secrets.token_bytes(8)
    take = "SET", key, holder, "PX", LEASE_MS
    _wait_until(lambda: call(*take, "NX"))
    try:
        return any(call(*take) and attempt() for _ in range(TRIES_WITH_LEASE))
    finally:
        with suppress(Unavailable):  # it then expires
            if call("GET", key) == holder:  # else a slow attempt has outlasted it
                call("DEL", key)


def _wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + LEASE_MS / 1000
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
