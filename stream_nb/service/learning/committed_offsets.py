"""The learn group's offsets in Kafka.

Reading resumes from Redis's offsets. Kafka's outlive Redis, and only detect lost records and prevent repeated
dead letters.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from stream_nb.kafka.client import TopicInstance
from stream_nb.partitions import PartitionKey, topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.slices import Slice
from stream_nb.service.upkeep.readable import history_lost
from stream_nb.store.state import Progress

LARGEST_METADATA = 4096  # the broker's default offset.metadata.max.bytes

Records = Mapping[
    str, tuple[int, ...]
]  # by model: its origin, the records that it read, and the offset that it began at


class CommittedOffset(NamedTuple):
    offset: int
    records: Records

    @property
    def metadata(self) -> str:
        text = msgspec.json.encode(self.records).decode()
        return text if len(text) <= LARGEST_METADATA else ""


class CommittedOffsets:
    def __init__(self) -> None:
        self._offsets: dict[str, CommittedOffset] = {}

    def load(self, deployment: Deployment, logs: Mapping[str, TopicInstance]) -> None:
        for (topic, partition), committed in deployment.cluster.committed(deployment.group("learn")).items():
            try:
                records = msgspec.json.decode(committed.metadata or "{}", type=Records)
            except ValueError:  # someone else's tool moved the offset
                records = {}
            if topic in logs:
                self.advance(logs[topic].key(partition), CommittedOffset(committed.offset, records))

    def advance(self, key: str, committed: CommittedOffset) -> None:
        if key not in self._offsets or committed.offset > self._offsets[key].offset:
            self._offsets[key] = committed

    def forget(self, key: str) -> None:
        self._offsets.pop(key, None)

    def __getitem__(self, key: str) -> CommittedOffset:
        return self._offsets[key]

    def replayed(self, part: Slice, row: int) -> bool:
        """Return whether the record has been read before, and so has had any dead letter that it needed."""
        (key, offset), copy = part.present_place(row), part.copy(row)
        return (key in self._offsets and offset < self._offsets[key].offset) or bool(copy and copy.was_read)

    def require_untruncated(self, model: str, origin: int, truncated: Mapping[str, int]) -> None:
        """Raise if the model learned records that these partitions have lost, and has had no new origin since."""
        for key, end in truncated.items():
            if key in self._offsets and self._offsets[key].records.get(model, (-1,))[0] == origin:
                where = f"{topic_of(key)} partition {PartitionKey.parse(key).partition}"
                raise history_lost(model, f"{where} was truncated to {end}, as in an unclean leader election")

    def require_same_records(
        self, model: str, origin: int, before: Mapping[str, Progress], after: Mapping[str, Progress], read: Slice
    ) -> None:
        """Raise if the topic was compacted, which shows only as fewer records up to a committed offset."""
        for key, reached in after.items():
            committed = self._offsets.get(key)
            if committed and before[key].offset < committed.offset <= reached.offset:
                marked_origin, expected, start = (*committed.records.get(model, ()), 0, 0, 0)[:3]
                found = (read.below({PartitionKey.parse(key).partition: committed.offset}) & read.has_value).sum()
                if marked_origin == origin and start == reached.start and before[key].records + found < expected:
                    raise history_lost(model, f"{topic_of(key)} has been compacted")
