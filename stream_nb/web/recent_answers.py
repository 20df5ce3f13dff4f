"""Answers that are costly to make are kept for a moment."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

DUTY = 10  # an answer is kept for this many times the CPU time that it took, so a small model's is always fresh

Answer = TypeVar("Answer")


class RecentAnswers(Generic[Answer]):
    def __init__(self) -> None:
        self._making = threading.Lock()
        self._kept: dict[Hashable, tuple[float, Answer]] = {}

    def get(self, question: Hashable, make: Callable[[], Answer]) -> Answer:
        with self._making:
            began, spent = time.monotonic(), time.process_time()
            self._kept = {asked: kept for asked, kept in self._kept.items() if kept[0] > began}
            if question not in self._kept:
                answer = make()
                self._kept[question] = time.monotonic() + DUTY * (time.process_time() - spent), answer
            return self._kept[question][1]
