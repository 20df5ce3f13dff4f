"""A fetch of labeled records, cut into slices that one commit each can take."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ints
from stream_nb.errors import InvalidInput
from stream_nb.kafka.client import TopicInstance
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.kafka.record_kernels import OFFSET, TIMESTAMP, VALUE, VALUE_END
from stream_nb.kafka.records import NO_RECORDS, PartitionFetch, Records, read_runs
from stream_nb.partitions import topic_of
from stream_nb.service.learning.copies import COPY_HEADER, ORIGINAL_HEADER, Copy, Original, parse_copy, parse_original
from stream_nb.store.state import Progress

Place = tuple[str, int]  # a partition's key, and an offset


class Behind(Exception):
    """A model's offset is below what is being read: Redis went back in time, or a new build began."""


class Slice(NamedTuple):
    """Records of one topic."""

    log: TopicInstance
    records: Records
    partitions: Ints  # of each record
    spans: dict[int, tuple[int, int]]  # by partition, from one position to the next
    is_own: bool  # whether it is of `<name>.labeled`, the only topic whose headers are stream-nb's
    copy_headers: NDArray[np.object_] | None = None  # each record's `Copy` or None; left out if no record is a copy

    @classmethod
    def merging(cls, log: TopicInstance, fetches: Sequence[PartitionFetch], own_topic: str) -> "Slice":
        """Return the fetches' records in order of arrival across partitions, as test-then-train should see them."""
        spans, full = (
            {fetch.partition: (fetch.start, fetch.end) for fetch in fetches},
            [fetch for fetch in fetches if fetch.batches],
        )
        is_own = log.topic == own_topic
        if not full:
            return cls(log, NO_RECORDS, np.empty(0, np.int64), spans, is_own)
        records, ends = read_runs(full)
        times = (records.table[start:end, TIMESTAMP] for start, end in pairwise([0, *ends]))
        order = np.concatenate(list(map(np.maximum.accumulate, times))).argsort(kind="stable")
        partitions = np.repeat([fetch.partition for fetch in full], np.diff(ends, prepend=0))
        records = Records(records.data, records.table.take(order, axis=0))
        return cls(log, records, partitions[order], spans, is_own, _copy_headers(records) if is_own else None)

    def original_headers(self) -> dict[int, bytes]:
        """Return the header of each record that is a new version of an earlier claim, by row."""
        return self.records.headers_named(ORIGINAL_HEADER) if self.is_own else {}

    @property
    def copies(self) -> dict[int, Copy]:
        """The header of each record that is a copy, by row."""
        listed = [] if self.copy_headers is None else self.copy_headers.tolist()
        return {row: copy for row, copy in enumerate(listed) if copy}

    def copy(self, row: int) -> Copy | None:
        return None if self.copy_headers is None else self.copy_headers.item(row)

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
        """Return where the record first arrived, which for a copy is not where it is."""
        return (copy.key, copy.offset) if (copy := self.copy(row)) else self.present_place(row)

    def places(self) -> list[Place]:
        """Return `place` for every row."""
        keys = {partition: self.log.key(partition) for partition in self.spans}
        places = list(zip(map(keys.__getitem__, self.partitions.tolist()), self.offsets.tolist(), strict=True))
        for row, copy in self.copies.items():
            places[row] = copy.key, copy.offset
        return places

    def arrivals(self) -> list[Original]:
        """Return where and when each record first arrived."""
        columns = self.partitions.tolist(), self.offsets.tolist(), self.timestamps.tolist()
        arrivals = list(map(Original, repeat(self.log.name), *columns))
        for row, copy in self.copies.items():
            arrivals[row] = copy
        return arrivals

    def claim_arrivals(self) -> list[Original]:
        """Return where and when each record's claim first arrived, which for a new version is before the record."""
        arrivals = self.arrivals()
        for row, header in self.original_headers().items():
            with suppress(InvalidInput):
                arrivals[row] = parse_original(header)
        return arrivals

    def present_place(self, row: int) -> Place:
        return self.log.key(self.partitions.item(row)), self.records.table.item(row, OFFSET)

    def dead_letter(self, row: int, error: str, header_names: Iterable[str]) -> DeadLetter:
        position = self.log.topic, self.partitions.item(row), self.offsets.item(row)
        if copy := self.copy(row):
            position = topic_of(copy.log), copy.partition, copy.offset
        records = self.records
        return DeadLetter(error, *position, records.key(row), records.value(row), records.headers(row, header_names))

    def below(self, offsets: Mapping[int, int]) -> NDArray[np.bool_]:
        """Return which records come before these offsets, by partition."""
        bounds = np.zeros(max(self.spans) + 1, np.int64)
        for partition in self.spans.keys() & offsets.keys():
            bounds[partition] = offsets[partition]
        return np.less(self.offsets, bounds[self.partitions])

    def where(self, chosen: NDArray[np.bool_]) -> "Slice":
        return self if chosen.all() else self.rows(chosen)

    def rows(self, chosen: slice | Ints | NDArray[np.bool_]) -> "Slice":
        records = Records(self.records.data, self.records.table[chosen])
        copy_headers = None if self.copy_headers is None else self.copy_headers[chosen]
        return self._replace(records=records, partitions=self.partitions[chosen], copy_headers=copy_headers)

    def without_needless_copies(self, start_of: Callable[[str, int], int | None]) -> "Slice":
        """Leave out the copies of records that a build reads for itself.

        `start_of` gives the offset at which the build began in a log's partition, or None if it does not read that log.
        """
        if not (copies := self.copies):
            return self
        start_of, needed, partitions = cache(start_of), np.ones(self.size, bool), self.partitions.tolist()
        here = {partition: (self.log.key(partition), start_of(self.log.name, partition)) for partition in self.spans}
        for row, copy in copies.items():
            (key, start), start_there = here[partitions[row]], start_of(copy.log, copy.partition)
            if copy.previous_offset(key) >= (start or 0) or (start_there is not None and copy.offset >= start_there):
                needed[row] = False
        return self.where(needed)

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
            self.log.key(partition): before[partition]._replace(
                offset=end, records=before[partition].records + records[partition]
            )
            for partition, (_, end) in self.spans.items()
            if end > before[partition].offset
        }


def _copy_headers(records: Records) -> NDArray[np.object_] | None:
    if not (headers := records.headers_named(COPY_HEADER)):
        return None
    column = np.full(records.size, None)
    column[list(headers)] = np.fromiter(map(parse_copy, headers.values()), object, len(headers))
    return column
