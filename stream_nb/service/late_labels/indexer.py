"""Feeds the index of recent documents, away from the prediction path."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream_nb.arrays import Ids
from stream_nb.kafka.client import TopicInstance
from stream_nb.kafka.paging import in_pages
from stream_nb.kafka.records import PartitionFetch
from stream_nb.ledger.claim_batch import hash_ids
from stream_nb.messages.inputs import Unlabeled, as_name, position_id
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.partitions import topic_of
from stream_nb.service.deployment import Deployment
from stream_nb.store.document_index import Documents, places_in

PENDING_FETCHES = 2000  # older ones are dropped, and read again from Kafka
REREAD_PAGE = 10_000
NOTHING = Documents(np.empty(0, np.uint64), np.empty(0, np.uint64))


class IndexedRange(NamedTuple):
    """The documents between two offsets of a partition. `since` is the first one's timestamp."""

    key: str
    start: int
    end: int
    documents: Documents = NOTHING
    since: int = 0


class Indexer:
    def __init__(self, deployment: Deployment, logs: Mapping[str, TopicInstance]) -> None:
        self._deployment, self._index, self._logs = deployment, deployment.recent, logs
        self._decoders = deployment.decoders("unlabeled", Unlabeled)
        self._pending: deque[IndexedRange] = deque(maxlen=PENDING_FETCHES)
        self._tallies: deque[tuple[str, int]] = deque(maxlen=100_000)

    def note(
        self, fetch: PartitionFetch, hashes: Ids = NOTHING.hashes, offsets: ArrayLike = (), since: int = 0
    ) -> None:
        """Queue a fetch's documents for the index, given their ids' hashes, their offsets and the first timestamp."""
        if self._index.capacity:
            key = self._logs[fetch.topic].key(fetch.partition)
            self._pending.append(
                IndexedRange(key, fetch.start, fetch.end, Documents(hashes, places_in(key, offsets)), since)
            )

    def note_reached(self, key: str, offset: int) -> None:
        """Have `flush` read from Kafka whatever the index lacks below this offset."""
        if self._index.capacity:
            self._pending.append(IndexedRange(key, offset, offset))

    def count(self, what: str, number: int) -> None:
        if number:
            self._tallies.append((what, number))

    def flush(self) -> None:
        tallies: Counter[str] = Counter()
        for _ in range(len(self._tallies)):
            tallies.update(dict([self._tallies.popleft()]))
        for what, number in tallies.items():
            self._deployment.counters.add(what, number)
        if not self._pending:
            return
        stored = self._index.offsets()
        seen = [self._pending.popleft() for _ in range(len(self._pending))]
        reached, kept = dict(stored), list[IndexedRange]()
        for span in seen:
            if reached.get(span.key, 0) < span.start:
                stored = self._store(kept, stored, reached)
                kept = []
                for missed in self._reread(span.key, reached.get(span.key, 0), span.start):
                    reached[span.key] = missed.end
                    stored = self._store([missed], stored, reached)
            if span.end > reached.get(span.key, 0):
                kept.append(span)
                reached[span.key] = span.end
        self._store(kept, stored, reached)

    def catch_up(self) -> None:
        """Index what the unlabeled topics hold now, whether or not a worker has scored it yet."""
        ends = self._deployment.cluster.offsets(self._logs.values(), "end") if self._index.capacity else {}
        while behind := [key for key, indexed in self._indexed(ends) if indexed < ends[key]]:
            self._pending.extend(IndexedRange(key, ends[key], ends[key]) for key in behind)
            self.flush()

    def _indexed(self, keys: Iterable[str]) -> Iterable[tuple[str, int]]:
        offsets = self._index.offsets()
        return ((key, offsets.get(key, 0)) for key in keys)

    def _store(self, spans: list[IndexedRange], stored: dict[str, int], reached: dict[str, int]) -> dict[str, int]:
        """Add to the index and return its offsets. After a failure, a later flush reads the gap from Kafka."""
        moves = {key: (stored.get(key), offset) for key, offset in reached.items() if stored.get(key) != offset}
        if moves:
            parts = [NOTHING, *(span.documents for span in spans)]
            documents = Documents(np.concatenate([p.hashes for p in parts]), np.concatenate([p.places for p in parts]))
            self._index.add(documents, min((span.since for span in spans if span.since), default=0), moves)
        return dict(reached)

    def _reread(self, key: str, start: int, end: int) -> Iterator[IndexedRange]:
        """Read a gap again from Kafka, but no more of it than the partition's share of the index would keep."""
        cluster, logs = self._deployment.cluster, self._deployment.logs("unlabeled")
        first, ends = cluster.offsets(logs, "first"), cluster.offsets(logs, "end")
        if key in first:
            held = sum(ends.values()) - sum(first.values())
            share = self._index.capacity * (ends[key] - first[key]) // max(held, 1) + 1
            start = max(start, first[key], end - share)
        records = (record for _, record in cluster.read([(key, start, end)]) if record.value is not None)
        for page in in_pages(records, REREAD_PAGE):
            decoded = self._decoders[topic_of(key)].decode_all(ListedRecords.of(page))
            offsets = [page[row].offset for row in decoded.rows]
            ids = [
                as_name(message.id) or position_id(page[0].topic, page[0].partition, offset)
                for message, offset in zip(decoded.messages, offsets, strict=True)
            ]
            yield IndexedRange(
                key, start, page[-1].offset + 1, Documents(hash_ids(ids), places_in(key, offsets)), page[0].timestamp
            )
        yield IndexedRange(key, start, end)
