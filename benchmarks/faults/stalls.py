"""Watches from outside for a worker that says it is ready while it makes no progress."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.faults.load import Load
from benchmarks.faults.workers import Workers

LIMIT = 60  # seconds
POLL_SECONDS = 1
# There are no more workers than partitions, and records go to random ones. So every worker has its share of this many.
ENOUGH_RECORDS = 100
PROGRESS_METRICS = {
    "labeled": 'stream_nb_records_total{kind="labeled"}',
    "unlabeled": 'stream_nb_predictions_total{model="multinomial"}',
}


@dataclass
class StallClock:
    """Times how long one worker has been ready and has had records of one kind, without finishing any."""

    finished: float = 0
    sent_then: float = float("inf")  # records sent by the time of its last progress
    since: float | None = None

    def observe(self, now: float, ready: bool, finished: float, sent: int) -> float:
        """Take the latest readings, and return the seconds for which the worker has been stuck and ready."""
        if not ready or finished != self.finished or sent < self.sent_then:
            self.finished, self.sent_then, self.since = finished, sent, None
        elif self.since is None and sent >= self.sent_then + ENOUGH_RECORDS:
            self.since = now
        return 0 if self.since is None else now - self.since


class StallWatcher:
    """Polls from a thread of its own, so it also sees what happens during a fault."""

    def __init__(self, workers: Workers, load: Load) -> None:
        self._workers, self._load = workers, load
        self._clocks: Mapping[tuple[str, str], StallClock] = defaultdict(StallClock)
        self.longest = 0.0
        self._closed = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            for worker in list(self._workers.live):
                metrics = worker.metrics() if worker.ready else None
                for kind, metric in PROGRESS_METRICS.items():
                    clock, finished = self._clocks[worker.name, kind], (metrics or {}).get(metric, 0)
                    seconds = clock.observe(time.monotonic(), metrics is not None, finished, self._load.records[kind])
                    self.longest = max(self.longest, seconds)
                    if seconds >= LIMIT:
                        self._workers.violation = f"{worker.name} said ready for {LIMIT} s, stuck on {kind} records"
