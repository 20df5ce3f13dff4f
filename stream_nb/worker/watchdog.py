"""Finds the tasks of a worker that make no progress, and ends the process if a restart would help."""

import faulthandler
import logging
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from types import FrameType

from stream_nb.errors import StreamNBError
from stream_nb.logs import warn_now_and_then
from stream_nb.service.progress import Task
from stream_nb.settings import Settings

log = logging.getLogger(__name__)

CHECK_INTERVAL = 0.5
STALLS_BEFORE_EXIT = 5  # times `stall_timeout`
LONGEST_ATTEMPT = 30  # seconds; a round that has not failed again by then is past its outage
KAFKA_TASK = "watch"  # fails while Kafka cannot serve the worker's topics or groups


class Watchdog:
    """Runs on a thread of its own, since the event loop may be what hangs."""

    def __init__(self, settings: Settings, tasks: Mapping[str, Task]) -> None:
        self._tasks, self._stall_seconds = tasks, settings.stall_timeout
        # A rebalance can rightly take a session time-out, and be followed by another.
        self._exit_seconds = max(STALLS_BEFORE_EXIT * settings.stall_timeout, 3 * settings.session_timeout)
        self._checked_at = time.monotonic()
        self._stuck_checks: Counter[str] = Counter()  # counted, so that time spent suspended is left out
        self._places: dict[str, tuple[FrameType, int]] = {}

    def stalls(self) -> dict[str, str]:
        """Return, by task, a description of each that has made no progress for `stall_timeout`."""
        now, stalls = time.monotonic(), {}
        for name, task in list(self._tasks.items()):
            if (seconds := now - task.progressed_at) > self._stall_seconds:
                cause = task.cause or self._tasks.get(KAFKA_TASK, task).cause or "no server reports an error"
                stalls[name] = f"`{name}` has made no progress for {seconds:.0f} s: {cause}"
        return stalls

    def start(self, stop: Callable[[Exception], None], stop_seconds: float) -> None:
        """Call `stop` once a restart would help, and end the process if it is still there `stop_seconds` later."""

        def watch() -> None:
            while not (stuck := self.check()):
                # Its timer needs no interpreter lock, so it also ends a process that hangs while holding that.
                faulthandler.dump_traceback_later(self._exit_seconds + 2 * stop_seconds, exit=True)
                time.sleep(CHECK_INTERVAL)
            error = StreamNBError(f"`{stuck}` is stuck, and no outage explains it; start the worker again")
            stop(error)
            time.sleep(stop_seconds)
            log.error("stopped: %s", error)
            os._exit(1)

        threading.Thread(target=watch, name="watchdog", daemon=True).start()

    def check(self) -> str | None:
        """Return the name of a task that has long neither made progress nor met an outage."""
        previous, self._checked_at = self._checked_at, time.monotonic()
        for name, task in list(self._tasks.items()):
            signs_of_life = [task.progressed_at, task.failed_at]
            if task.thread is None:  # the Kafka consumers wait out an outage in silence
                signs_of_life.append(self._tasks.get(KAFKA_TASK, task).failed_at)
                # Loading a large model or index may take minutes, and would only begin again after a restart.
                if self._has_moved(name, task.blocking_call):
                    signs_of_life.append(self._checked_at)
            elif self._has_moved(name, task.thread):
                signs_of_life.append(self._checked_at)  # one round, such as a recount, may take minutes
                if not task.cause or self._checked_at > task.failed_at + max(self._stall_seconds, LONGEST_ATTEMPT):
                    task.advance()
            self._stuck_checks[name] = 0 if max(signs_of_life) > previous else self._stuck_checks[name] + 1
        if stall := next(iter(self.stalls().values()), None):  # an outage stalls them all; /readyz has the others
            warn_now_and_then("stalled", f"not ready: {stall}")
        limit = self._exit_seconds / CHECK_INTERVAL
        return next((name for name, checks in self._stuck_checks.items() if checks > limit), None)

    def _has_moved(self, name: str, thread: threading.Thread | None) -> bool:
        """Return whether the thread has left the call that it was in at the last check."""
        # In a variable, the mapping would hold this very frame: a cycle that keeps every thread's buffers alive.
        if thread is None or (frame := sys._current_frames().get(thread.ident or 0)) is None:
            self._places.pop(name, None)
            return False
        before, self._places[name] = self._places.get(name), (frame, frame.f_lasti)
        return before != self._places[name]
