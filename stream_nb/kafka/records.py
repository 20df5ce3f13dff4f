"""Kafka's record batch format: reading fetched batches into columns, and writing batches of predictions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, Protocol

import numpy as np
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from crc32c import crc32c

from stream_nb.arrays import Ints
from stream_nb.clock import now
from stream_nb.errors import StreamNBError
from stream_nb.kafka.client import Range
from stream_nb.kafka.compat import FetchedBatch
from stream_nb.kafka.decompression import (
    BEFORE_LENGTH_COUNTS,
    CHECKED,
    FRAME,
    HEADER,
    MAGIC,
    MAX_RECORD_BYTES,
    OMITTED_VALUE,
    PIECE_BYTES,
    PIECE_RECORDS,
    decompressed,
    is_compressed,
)
from stream_nb.kafka.json_lines import join_lines
from stream_nb.kafka.record_kernels import (
    END,
    HEADERS,
    KEY,
    KEY_END,
    RECORD_OVERHEAD,
    VALUE,
    VALUE_END,
    find_headers,
    read_records,
    write_replies,
)
from stream_nb.messages.decoding import Decoded, Decoder
from stream_nb.messages.inputs import Message
from stream_nb.messages.raw_records import Headers, Lines
from stream_nb.partitions import PartitionKey, topic_of

_APPEND_TIME_BIT = 0x08
_OMITTED = f"the record decompresses to over {MAX_RECORD_BYTES:,} bytes; shorten it"

Partition = tuple[str, int]  # topic and partition number


class StoredBatch(Protocol):
    """A batch of records as the broker keeps it, its checksum verified."""

    @property
    def raw(self) -> memoryview: ...


class _Rebuilt(NamedTuple):
    raw: memoryview


class PartitionFetch(NamedTuple):
    """One partition's part of a fetch. With no records, it may still advance past transaction markers."""

    topic: str
    partition: int
    start: int
    end: int
    batches: Sequence[StoredBatch]

    @classmethod
    def of(cls, records: Sequence[Any]) -> "PartitionFetch":
        """Build a fetch from kafka-python's records of one partition."""
        first, builder = records[0], DefaultRecordBatchBuilder(MAGIC, 0, False, -1, -1, -1, 2**31 - 1)
        for record in records:
            builder.append(
                record.offset - first.offset, max(record.timestamp, 0), record.key, record.value, record.headers
            )
        raw = memoryview(builder.build())
        raw[:8] = first.offset.to_bytes(8)
        return cls(first.topic, first.partition, first.offset, records[-1].offset + 1, [_Rebuilt(raw)])

    @classmethod
    def of_batches(cls, span: Range, batches: Sequence[FetchedBatch]) -> "PartitionFetch":
        """Build a fetch from what `Cluster.poll` yields with `whole_batches`."""
        key, start, end = span
        return cls(topic_of(key), PartitionKey.parse(key).partition, max(start, batches[0].fetched_from), end, batches)


def decompressed_parts(fetches: list[PartitionFetch]) -> Iterator[list[PartitionFetch]]:
    """Yield the fetches decompressed, in as many parts as it takes to bound the bytes and records of each."""
    part: list[PartitionFetch] = []
    size = count = 0
    for fetch in fetches:
        if not any(is_compressed(stored.raw) for stored in fetch.batches):
            part.append(fetch)
            continue
        start, batches = fetch.start, list[StoredBatch]()
        for raw in (piece for stored in fetch.batches for piece in decompressed(stored.raw)):
            base_offset, _, _, _, _, _, last_delta, *_, records = HEADER.unpack_from(raw)
            if (end := base_offset + last_delta + 1) <= start:
                continue
            batches.append(_Rebuilt(raw))
            size, count = size + len(raw), count + records
            if size >= PIECE_BYTES or count >= PIECE_RECORDS:
                yield [*part, fetch._replace(start=start, end=end, batches=batches)]
                part, batches, start, size, count = [], [], end, 0, 0
        if start < fetch.end:
            part.append(fetch._replace(start=start, batches=batches))
    if part:
        yield part


def small_parts(fetches: list[PartitionFetch], most: int) -> Iterator[list[PartitionFetch]]:
    """Yield the fetches decompressed, in parts of under twice `most` records, for work that is slow on each."""
    part: list[PartitionFetch] = []
    count = 0
    for fetch in chain.from_iterable(decompressed_parts(fetches)):
        start, batches = fetch.start, list[StoredBatch]()
        if any(earlier[:2] == fetch[:2] for earlier in part):  # a part names a partition once
            yield part
            part, count = [], 0
        for stored in fetch.batches:
            base_offset, _, _, _, _, _, last_delta, *_ = HEADER.unpack_from(stored.raw)
            last = min(base_offset + last_delta + 1, fetch.end)
            for first in range(max(base_offset, start), last, most):
                end = min(first + most, last)
                batches.append(stored)
                if (count := count + end - first) >= most:
                    yield [*part, fetch._replace(start=start, end=end, batches=batches)]
                    part, batches, start, count = [], [], end, 0
        if start < fetch.end or start == fetch.start:
            part.append(fetch._replace(start=start, batches=batches))
    if part:
        yield part


class Records(NamedTuple):
    data: bytes
    table: Ints  # a row for each record, which says where its parts are in `data`

    @property
    def size(self) -> int:
        return len(self.table)

    def keys(self) -> list[bytes | None]:
        spans = zip(self.table[:, KEY].tolist(), self.table[:, KEY_END].tolist(), strict=True)
        return [None if start < 0 else self.data[start:end] for start, end in spans]

    def values(self) -> list[bytes]:
        """Return each record's value. None of the records may be a tombstone."""
        data, starts, ends = self.data, self.table[:, VALUE].tolist(), self.table[:, VALUE_END].tolist()
        return [data[start:end] for start, end in zip(starts, ends, strict=True)]

    def key(self, row: int) -> bytes | None:
        return self.part(row, row + 1).keys()[0]

    def value(self, row: int) -> bytes:
        return self.data[self.table.item(row, VALUE) : self.table.item(row, VALUE_END)]

    def longest(self) -> int:
        return int((self.table[:, VALUE_END] - self.table[:, VALUE]).max(initial=0))

    def lines(self, vector_key: bytes) -> Lines | None:
        return join_lines(self.data, self.table, vector_key)

    def decode(self, decoder: Decoder[Message]) -> Decoded[Message]:
        """Return what `Decoder.decode_all` does, with the true reason for a record whose value was left out."""
        decoded = decoder.decode_all(self)
        for index in decoded.errors:
            if self.value(decoded.rows[index]) == OMITTED_VALUE:
                decoded.errors[index] = _OMITTED
        return decoded

    def headers(self, row: int, names: Iterable[str]) -> Headers:
        """Return those of a record's headers that have these names."""
        record = self.part(row, row + 1)
        return [(name, value) for name in names for value in record.headers_named(name).values()]

    def headers_named(self, name: str) -> dict[int, bytes]:
        """Return, by row, the value of the last header with this name. Null values are left out."""
        spans = np.full((len(self.table), 2), -1)
        find_headers(np.frombuffer(self.data, np.uint8), self.table, np.frombuffer(name.encode(), np.uint8), spans)
        return {row: self.data[slice(*spans[row])] for row in np.flatnonzero(spans[:, 0] >= 0).tolist()}

    def carried_bytes(self) -> Ints:
        """Return the size of each record's key and headers, which its reply may copy."""
        table = self.table
        return np.where(table[:, KEY] < 0, 0, table[:, KEY_END] - table[:, KEY]) + table[:, END] - table[:, HEADERS]

    def unload(self, rows: list[int]) -> None:
        """Drop these records' keys and headers, so that their replies carry none."""
        self.table[rows, KEY] = -1
        self.table[rows, END] = self.table[rows, HEADERS]

    def part(self, start: int, end: int) -> "Records":
        return Records(self.data, self.table[start:end])


NO_RECORDS = Records(b"", np.empty((0, END + 1), np.int64))


def read_runs(runs: Sequence[PartitionFetch]) -> tuple[Records, list[int]]:
    """Return all the fetches' records, and the row at which each fetch ends. Each must hold a batch, decompressed."""
    payloads, batches, at, count = [], [], 0, 0
    for run in runs:
        for stored in run.batches:
            raw = stored.raw
            if raw[16] != MAGIC:
                raise StreamNBError(f"{run.topic} holds records in a format older than Kafka 0.11; copy them anew")
            base_offset, _, _, _, _, attributes, _, first_time, last_time, _, _, _, records = HEADER.unpack_from(raw)
            payload = raw[HEADER.size :]
            if not 0 <= records <= len(payload):
                raise _unreadable(run.topic)
            append_time = last_time if attributes & _APPEND_TIME_BIT else -1
            batches.append((at, records, base_offset, first_time, append_time, run.start, run.end))
            payloads.append(payload)
            at, count = at + len(payload), count + records
    data, table, rows_after = b"".join(payloads), np.empty((count, END + 1), np.int64), np.empty(len(batches), np.int64)
    if not read_records(np.frombuffer(data, np.uint8), np.array(batches, np.int64), table, rows_after):
        raise _unreadable(runs[0].topic)
    ends = [int(rows_after[last - 1]) for last in accumulate(len(run.batches) for run in runs)]
    return Records(data, table[: ends[-1]]), ends


def _unreadable(topic: str) -> StreamNBError:
    return StreamNBError(f"Kafka sent records of {topic} that cannot be read; check the broker's logs")


class Replies(NamedTuple):
    """One line of JSON for each input record."""

    to: Records
    lines: bytes
    line_starts: Ints  # followed by the end of the last line

    def part(self, start: int, end: int) -> "Replies":
        return Replies(self.to.part(start, end), self.lines, self.line_starts[start : end + 1])


def warm_up_records() -> None:
    """Compile the kernels, or load them from numba's cache."""
    empty = np.frombuffer(b"", np.uint8)
    read_records(empty, np.empty((0, 6), np.int64), NO_RECORDS.table, np.empty(0, np.int64))
    NO_RECORDS.headers_named("")
    NO_RECORDS.lines(b"")
    BatchWriter((), 0).write([Replies(Records(b"", np.zeros((1, END + 1), np.int64)), b"\n", np.arange(2))], 0)


class BatchWriter:
    """Writes record batches of replies. Each reply has its input record's key and its passed headers."""

    def __init__(self, passed_headers: Sequence[str], most_carried: int) -> None:
        names = [name.encode() for name in passed_headers]
        self._names, self._name_ends = np.frombuffer(b"".join(names), np.uint8), np.cumsum([0, *map(len, names)])[1:]
        self._kept = np.empty(most_carried, np.uint8)
        self._out = np.empty(0, np.uint8)

    def write(self, parts: Sequence[Replies], limit: int) -> tuple[bytes, int]:
        """Return a batch of as many replies as fit in `limit` bytes (at least one), and their number."""
        first_line = parts[0].line_starts[1] - parts[0].line_starts[0]
        if len(self._out) < (room := max(limit, HEADER.size + first_line + len(self._kept) + RECORD_OVERHEAD)):
            self._out = np.empty(room, np.uint8)
        headers, out, count, size = (self._names, self._name_ends), self._out, 0, HEADER.size
        for to, lines, line_starts in parts:
            data, text, wanted = np.frombuffer(to.data, np.uint8), np.frombuffer(lines, np.uint8), count + to.size
            count, size = write_replies(
                data, to.table, text, line_starts, *headers, limit, self._kept, out, size, count
            )
            if count < wanted:
                break
        timestamp, view = now(), out.data[:size]
        CHECKED.pack_into(view, FRAME.size, 0, count - 1, timestamp, timestamp, -1, -1, -1, count)
        FRAME.pack_into(view, 0, 0, size - BEFORE_LENGTH_COUNTS, -1, MAGIC, crc32c(view[FRAME.size :]))
        return bytes(view), count
