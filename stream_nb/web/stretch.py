"""Reads a topic outwards from one point, a little for each request, and each record once."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from stream_nb.kafka.client import Cluster

READING_SECONDS = 0.5  # after which a request starts no further round
ROUND_RECORDS, ROUND_BYTES, FIRST_ROUND = 4000, 4_000_000, 240

Item = TypeVar("Item")


class Stretch:
    """A range of offsets in each partition. It grows backwards, and forwards too unless it is given its `ends`."""

    def __init__(self, cluster: Cluster, topic: str, furthest_behind: int, ends: dict[str, int] | None = None) -> None:
        self._cluster, self._topic, self._furthest_behind, self._fixed = cluster, topic, furthest_behind, ends
        self.starts: dict[str, int] = {}
        self._ends: dict[str, int] = {}
        self._first: dict[str, int] = {}  # what Kafka holds, and `_last` is where the stretch may grow to
        self._last: dict[str, int] = {}
        self._round = FIRST_ROUND

    @property
    def records(self) -> int:
        return sum(self._ends.values()) - sum(self.starts.values())

    @property
    def unread_older(self) -> int:
        return sum(self.starts.values()) - sum(self._first.values())

    @property
    def unread_newer(self) -> int:
        return sum(self._last.values()) - sum(self._ends.values())

    def locate(self) -> bool:
        """Find what Kafka holds now. Return False if the stretch starts afresh, so what was read must be dropped.

        It does once Kafka has deleted some of its records, or if it has fallen too far behind to catch up.
        """
        logs = self._cluster.logs([self._topic])
        self._first, self._last = self._cluster.offsets(logs, "first"), self._cluster.offsets(logs, "end")
        if self._fixed is not None:
            self._last = {k: max(self._first[k], min(end, self._fixed.get(k, 0))) for k, end in self._last.items()}
        whole = self.starts.keys() == self._last.keys() and all(
            self._first[key] <= start and self._ends[key] <= self._last[key] for key, start in self.starts.items()
        )
        if whole and self.unread_newer <= self._furthest_behind:
            return True
        self.starts, self._ends = dict(self._last), dict(self._last)
        return False

    def grow(self, parse: Callable[[str, Any], Item | None], goes_back: Callable[[], bool]) -> Iterator[list[Item]]:
        """Yield what `parse` makes of further records, a round at a time. A round that fails is read again."""
        deadline = time.monotonic() + READING_SECONDS
        while time.monotonic() < deadline:
            newer = [key for key, end in self._ends.items() if end < self._last[key]]
            older = [key for key, start in self.starts.items() if start > self._first[key]] if goes_back() else []
            if not newer and not older:
                return
            step = -(-self._round // (len(newer) + len(older)))
            ranges = [(key, self._ends[key], min(self._ends[key] + step, self._last[key])) for key in newer]
            ranges += [(key, max(self.starts[key] - step, self._first[key]), self.starts[key]) for key in older]
            items, records, size = [], 1, 1
            for key, record in self._cluster.read(ranges):
                records, size = records + 1, size + len(record.value or b"")
                if (item := parse(key, record)) is not None:
                    items.append(item)
            for key, start, end in ranges:
                self.starts[key], self._ends[key] = min(self.starts[key], start), max(self._ends[key], end)
            self._round = min(ROUND_RECORDS, ROUND_BYTES * records // size + 1)
            yield items
