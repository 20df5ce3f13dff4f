"""A fetch of labeled records, cut into slices that one commit each can take."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ints
from stream_nb.kafka.client import TopicInstance
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.kafka.record_kernels import OFFSET, TIMESTAMP, VALUE, VALUE_END
from stream_nb.kafka.records import NO_RECORDS, PartitionFetch, Records, read_runs
from stream_nb.store.build import Progress

Place = tuple[str, int]  # a partition's key, and an offset


class Behind(Exception):
    """A model's offset is below what is being read: Redis went back in time, or a new build began."""


class Slice(NamedTuple):
    """Records of one topic."""

    log: TopicInstance
    records: Records
    partitions: Ints  # of each record
    spans: dict[int, tuple[int, int]]  # by partition, from one position to the next

    @classmethod
    def merging(cls, log: TopicInstance, fetches: Sequence[PartitionFetch]) -> "Slice":
        """Return the fetches' records in order of arrival across partitions, as test-then-train should see them."""
        spans, full = (
            {fetch.partition: (fetch.start, fetch.end) for fetch in fetches},
            [fetch for fetch in fetches if fetch.batches],
        )
        if not full:
            return cls(log, NO_RECORDS, np.empty(0, np.int64), spans)
        records, ends = read_runs(full)
        times = (records.table[start:end, TIMESTAMP] for start, end in pairwise([0, *ends]))
        order = np.concatenate(list(map(np.maximum.accumulate, times))).argsort(kind="stable")
        partitions = np.repeat([fetch.partition for fetch in full], np.diff(ends, prepend=0))
        return cls(log, Records(records.data, records.table.take(order, axis=0)), partitions[order], spans)

    @property
    def size(self) -> int:
        return len(self.partitions)

    @property
    def value_bytes(self) -> Ints:
        table = self.records.table
        return np.where(self.has_value, table[:, VALUE_END] - table[:, VALUE], 0)

    @property
    def offsets(self) -> Ints:
        return self.records.table[:, OFFSET]

    @property
    def timestamps(self) -> Ints:
        return self.records.table[:, TIMESTAMP]

    @property
    def has_value(self) -> NDArray[np.bool_]:
        """False for a tombstone."""
        return self.records.table[:, VALUE] >= 0

    def place(self, row: int) -> Place:
        return self.log.key(self.partitions.item(row)), self.records.table.item(row, OFFSET)

    def dead_letter(self, row: int, error: str) -> DeadLetter:
        position = self.log.topic, self.partitions.item(row), self.offsets.item(row)
        return DeadLetter(error, *position, self.records.key(row), self.records.value(row))

    def below(self, offsets: Mapping[int, int]) -> NDArray[np.bool_]:
        """Return which records come before these offsets, by partition."""
        bounds = np.zeros(max(self.spans) + 1, np.int64)
        for partition in self.spans.keys() & offsets.keys():
            bounds[partition] = offsets[partition]
        return np.less(self.offsets, bounds[self.partitions])

    def where(self, chosen: NDArray[np.bool_]) -> "Slice":
        return self if chosen.all() else self.rows(chosen)

    def rows(self, chosen: slice | NDArray[np.bool_]) -> "Slice":
        records = Records(self.records.data, self.records.table[chosen])
        return self._replace(records=records, partitions=self.partitions[chosen])

    def split(self, most_records: int, most_bytes: int) -> tuple["Slice", "Slice | None"]:
        sizes = self.rows(slice(most_records)).value_bytes.cumsum()
        # Allow 25% extra, to avoid a tiny last slice.
        if len(sizes) == self.size and (self.size <= 1 or sizes[-1] <= most_bytes * 5 // 4):
            return self, None
        count = max(1, int(sizes.searchsorted(most_bytes)))
        ends = np.zeros(max(self.spans) + 1, np.int64)
        np.maximum.at(ends, self.partitions[:count], self.offsets[:count] + 1)
        taken = {partition: (self.spans[partition][0], end) for partition, end in enumerate(ends.tolist()) if end}
        left = {p: (taken[p][1] if p in taken else start, end) for p, (start, end) in self.spans.items()}
        return self.rows(slice(count))._replace(spans=taken), self.rows(slice(count, None))._replace(spans=left)

    def unread(self, stored: Mapping[str, Progress]) -> tuple["Slice", dict[str, Progress]]:
        """Return the records that a model at these offsets has yet to learn, and its offsets once it has."""
        before = {partition: stored[self.log.key(partition)] for partition in self.spans}
        if any(before[partition].offset < start for partition, (start, _) in self.spans.items()):
            raise Behind
        unread = self
        if any(before[partition].offset > start for partition, (start, _) in self.spans.items()):
            unread = self.where(~self.below({partition: at.offset for partition, at in before.items()}))
        records = np.bincount(unread.partitions[unread.has_value], minlength=max(self.spans) + 1).tolist()
        return unread, {
            self.log.key(partition): Progress(end, before[partition].records + records[partition])
            for partition, (_, end) in self.spans.items()
            if end > before[partition].offset
        }
