"""A fetch of labeled records, cut into slices that one Redis call each can take."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate, takewhile
from operator import attrgetter
from typing import NamedTuple

from stream_nb.service.labeled_records import Row
from stream_nb.store.build import Progress

SLICE_BYTES = 600_000  # of records; counting them takes a hundred times that in memory


class Behind(Exception):
    """A model's offset is below what is being read: Redis went back in time, or a new build began."""


class Slice(NamedTuple):
    rows: list[Row]
    spans: dict[str, tuple[int, int]]  # by partition key, from one position to the next

    @classmethod
    def merging(cls, rows: list[Row], spans: dict[str, tuple[int, int]]) -> "Slice":
        """In order of arrival across partitions, which is the order that test-then-train should see."""
        return cls(sorted(rows, key=attrgetter("arrival")), spans)

    def split(self, most_rows: int) -> tuple["Slice", "Slice | None"]:
        sizes = accumulate(map(attrgetter("size"), self.rows[:most_rows]))
        count = max(1, len(list(takewhile(SLICE_BYTES.__ge__, sizes))))
        if count >= len(self.rows):
            return self, None
        head = self.rows[:count]
        last_offsets = {row.key: row.offset for row in head}
        taken = {key: (self.spans[key][0], offset + 1) for key, offset in last_offsets.items()}
        left = {key: (taken[key][1] if key in taken else start, end) for key, (start, end) in self.spans.items()}
        return Slice(head, taken), Slice(self.rows[count:], left)

    def unread(self, stored: Mapping[str, Progress]) -> tuple[list[Row], dict[str, Progress]]:
        """The rows that a model at these offsets has yet to learn, and its offsets once it has."""
        if any(stored[key].offset < start for key, (start, _) in self.spans.items()):
            raise Behind
        rows = self.rows
        if any(stored[key].offset > start for key, (start, _) in self.spans.items()):
            rows = [row for row in rows if row.offset >= stored[row.key].offset]
        records = Counter([row.key for row in rows if row.size >= 0])
        return rows, {
            key: Progress(end, stored[key].records + records[key])
            for key, (_, end) in self.spans.items()
            if end > stored[key].offset
        }
