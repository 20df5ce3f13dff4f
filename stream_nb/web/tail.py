"""Caches the last records of a topic. They are read on demand, each only once."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from stream_nb.kafka.client import Cluster, MissingTopic
from stream_nb.web.recent_answers import RecentAnswers

Value = TypeVar("Value")


class Seen(NamedTuple, Generic[Value]):
    timestamp: int
    offset: int
    partition: int
    value: Value


class Tail(Generic[Value]):
    """Holds up to `records` records, split evenly over partitions. Skips any for which `parse` raises ValueError."""

    def __init__(self, cluster: Cluster, topic: str, records: int, parse: Callable[[Any], Value]) -> None:
        self._cluster, self._topic, self._records, self._parse = cluster, topic, records, parse
        self._reached: dict[str, int] = {}
        self._held: dict[str, deque[Seen[Value]]] = {}
        self._answers = RecentAnswers[list[Seen[Value]]]()

    def newest_first(self) -> list[Seen[Value]]:
        with suppress(MissingTopic):
            return self._answers.get(None, self._catch_up)
        return []

    def _catch_up(self) -> list[Seen[Value]]:
        logs = self._cluster.logs([self._topic])
        ends = self._cluster.offsets(logs, "end")
        share = -(-self._records // len(ends))
        self._held = {key: self._held.get(key, deque(maxlen=share)) for key in ends}
        unread = [(key, max(self._reached.get(key, 0), end - share), end) for key, end in ends.items()]
        for key, record in self._cluster.read(unread):
            with suppress(ValueError):
                self._held[key].append(Seen(record.timestamp, record.offset, record.partition, self._parse(record)))
            self._reached[key] = record.offset + 1  # only now, since `parse` may meet an outage
        self._reached = ends
        return sorted((seen for held in self._held.values() for seen in held), key=lambda seen: seen[:3], reverse=True)
