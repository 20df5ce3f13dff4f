"""Whether a consumer makes progress on every one of its partitions."""

import time
from collections.abc import Collection, Iterable

from stream_nb.kafka.records import Partition
from stream_nb.service.progress import Task

# With fewer of either, the partition's broker may only be a little behind the others.
MISSED_FETCHES, MISSED_SECONDS = 5, 2


class PartitionProgress:
    """Advances `task`, but only as far as the partition that has waited longest.

    aiokafka reports nothing if one broker of several never answers.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self._missed: dict[Partition, tuple[float, int]] = {}  # since when, and how many fetches
        self._owned: Collection[Partition] = ()

    def assign(self, partitions: Collection[Partition]) -> None:
        self._owned = partitions
        self._missed = {partition: missed for partition, missed in self._missed.items() if partition in partitions}

    def note_fetch(self, served: Iterable[Partition]) -> None:
        """Note a fetch that was fully handled. `served` are the partitions that advanced or are up to date."""
        unserved, now = set(self._owned).difference(served), time.monotonic()
        before = {partition: self._missed.get(partition, (now, 0)) for partition in unserved}
        self._missed = {partition: (since, count + 1) for partition, (since, count) in before.items()}
        if len(unserved) < len(self._owned) or not self._owned:
            self.advance()

    def advance(self) -> None:
        """Note that some records were handled."""
        late = time.monotonic() - MISSED_SECONDS
        starved = [
            (since, partition)
            for partition, (since, count) in self._missed.items()
            if count >= MISSED_FETCHES and since < late
        ]
        if not starved:
            self.task.advance()
            return
        self.task.progressed_at, (topic, partition) = min(starved)
        if self.task.failed_at < self.task.progressed_at:
            self.task.cause = f"Kafka does not answer for {topic} partition {partition}"
