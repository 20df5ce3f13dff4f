"""A short-lived cache for answers that are costly to compute."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

# An answer is cached for this many times the CPU time that it took, so a cheap one is always fresh.
LIFETIME_FACTOR = 10

Answer = TypeVar("Answer")


class RecentAnswers(Generic[Answer]):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[Hashable, tuple[float, Answer]] = {}

    def get(self, question: Hashable, make: Callable[[], Answer]) -> Answer:
        with self._lock:
            began, spent = time.monotonic(), time.process_time()
            self._kept = {asked: kept for asked, kept in self._kept.items() if kept[0] > began}
            if question not in self._kept:
                answer = make()
                self._kept[question] = time.monotonic() + LIFETIME_FACTOR * (time.process_time() - spent), answer
            return self._kept[question][1]
