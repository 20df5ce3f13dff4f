"""The learn group's offsets in Kafka. They steer no reading; they remember, past any loss of Redis, what was read."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from stream_nb.kafka.client import TopicInstance, partition_of, topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.slices import Place, Slice
from stream_nb.service.upkeep.builds import history_lost
from stream_nb.store.build import Progress

LARGEST_METADATA = 4096  # the broker's default offset.metadata.max.bytes

Records = dict[str, tuple[int, int]]  # by model: its origin, and the records that it read from there


class CommittedOffset(NamedTuple):
    offset: int
    records: Records

    @property
    def metadata(self) -> str:
        text = msgspec.json.encode(self.records).decode()
        return text if len(text) <= LARGEST_METADATA else ""


class CommittedOffsets:
    def __init__(self) -> None:
        self._marks: dict[str, CommittedOffset] = {}

    def load(self, deployment: Deployment, logs: Mapping[str, TopicInstance]) -> None:
        for (topic, partition), committed in deployment.cluster.committed(deployment.group("learn")).items():
            try:
                records = msgspec.json.decode(committed.metadata or "{}", type=Records)
            except ValueError:  # someone else's tool moved the offset
                records = {}
            if topic in logs:
                self.advance(logs[topic].key(partition), CommittedOffset(committed.offset, records))

    def advance(self, key: str, mark: CommittedOffset) -> None:
        if key not in self._marks or mark.offset > self._marks[key].offset:
            self._marks[key] = mark

    def __getitem__(self, key: str) -> CommittedOffset:
        return self._marks[key]

    def replayed(self, place: Place) -> bool:
        """If so, it has had its dead letter, if it needed one."""
        key, offset = place
        return key in self._marks and offset < self._marks[key].offset

    def require_same_records(
        self, model: str, origin: int, before: Mapping[str, Progress], after: Mapping[str, Progress], read: Slice
    ) -> None:
        """Compaction leaves offsets as they were; it only shows as fewer records on the way to a mark."""
        for key, reached in after.items():
            mark = self._marks.get(key)
            if mark and before[key].offset < mark.offset <= reached.offset:
                marked_origin, expected = mark.records.get(model, (-1, 0))
                found = (read.below({partition_of(key).partition: mark.offset}) & read.has_value).sum()
                if marked_origin == origin and before[key].records + found < expected:
                    raise history_lost(model, f"{topic_of(key)} has been compacted")
