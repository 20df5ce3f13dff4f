"""Workarounds for kafka-python. Every use of one of its private names is here."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.protocol.consumer import OffsetForLeaderEpochRequest
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint

from stream_nb.kafka.decompression import MAGIC, PIECE_BYTES, PIECE_RECORDS, decompressed, is_compressed

_read_record = DefaultRecordBatch._read_msg


def _read_record_whatever_its_headers(batch: Any) -> Any:
    try:
        return _read_record(batch)
    except UnicodeDecodeError:
        _mask_header_names(batch._buffer, batch._pos)
        return _read_record(batch)


def _mask_header_names(buffer: bytearray, at: int) -> None:
    def past_field(at: int) -> tuple[int, int]:
        length, start = decode_varint(buffer, at)
        return start, start + max(length, 0)

    for _ in ("length", "attributes", "timestamp", "offset"):
        at = decode_varint(buffer, at)[1]
    for _ in ("key", "value"):
        at = past_field(at)[1]
    headers, at = decode_varint(buffer, at)
    for _ in range(headers):
        start, end = past_field(at)
        buffer[start:end] = bytes(byte if byte < 0x80 else ord("?") for byte in buffer[start:end])
        at = past_field(end)[1]


def tolerate_any_header_name() -> None:
    """Read header names that are not UTF-8 with question marks. Brokers accept them, but the library would raise."""
    DefaultRecordBatch._read_msg = _read_record_whatever_its_headers


class AdminClient(KafkaAdminClient):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except errors.KafkaError:
            # The library would leave a thread and its sockets behind with each attempt to connect.
            self._closed = False
            self.close()
            raise

    def count_brokers(self) -> int:
        """Return how many brokers are up. The library's `describe_cluster` fails on Kafka 2.8 to 3.6."""
        return len(self._manager.run(self._get_cluster_metadata, [])["brokers"])

    def epoch_ends(self, epochs: dict[Any, int]) -> dict[Any, int]:
        """Return, by partition, the offset at which the given leader epoch ended, or -1 if that is unknown."""
        ends, asked = {}, OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition
        for leader, partitions in self._manager.run(self._async_get_leader_for_partitions, epochs).items():
            topics: dict[str, list[Any]] = {}
            for partition in partitions:
                question = asked(partition=partition[1], current_leader_epoch=-1, leader_epoch=epochs[partition])
                topics.setdefault(partition[0], []).append(question)
            request = OffsetForLeaderEpochRequest(replica_id=-1, topics=list(topics.items()))
            for topic in self._manager.run(self._manager.send, request, leader).topics:
                for answer in topic.partitions:
                    if answer.error_code:
                        raise errors.for_code(answer.error_code)(topic.topic)
                    ends[topic.topic, answer.partition] = answer.end_offset
        return ends

    async def _async_get_leader_for_partitions(self, partitions: Any) -> Any:
        leaders, cluster = await super()._async_get_leader_for_partitions(partitions), self._manager.cluster
        if not all(map(cluster.broker_metadata, leaders)):  # the library lists the brokers only every five minutes
            await cluster.refresh_metadata()
        return leaders

    async def _find_coordinator_ids(self, *arguments: Any, **options: Any) -> Any:
        self._manager.cluster._coordinators.clear()  # the library would keep a group's first coordinator for good
        return await super()._find_coordinator_ids(*arguments, **options)

    def _describe_groups_process_response(self, response: Any) -> Any:
        for group in response.groups:  # the library would describe a group that it could not ask as empty
            if group.error_code not in (0, errors.GroupIdNotFoundError.errno):
                raise errors.for_code(group.error_code)(group.group_id)
        return super()._describe_groups_process_response(response)


def known_brokers(admin: AdminClient) -> list[str]:
    brokers = admin._manager.cluster.brokers()
    return [f"[{b.host}]:{b.port}" if ":" in b.host else f"{b.host}:{b.port}" for b in brokers]


class Producer(KafkaProducer):  # type: ignore[misc]
    def _ensure_valid_record_size(self, size: int) -> None:
        """Let one record exceed `max_request_size`, which then only limits how many batches share a request."""

    def flush(self, timeout: float | None = None) -> None:
        """Do not raise: `close` flushes first, and would leave its thread running if that timed out."""
        with suppress(errors.KafkaTimeoutError):
            super().flush(timeout)

    def close(self, timeout: float = 0, null_logger: bool = False) -> None:
        """Drop what is unsent by default. Its sender has been told of the failure, and may send it again."""
        super().close(timeout, null_logger)


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """Returns a bounded number of decompressed bytes from each poll, and reads past empty control batches.

    With `whole_batches`, a poll returns a `FetchedBatch` for each batch, in place of its records.
    """

    def __init__(self, whole_batches: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self._fetcher.__class__ = _BatchFetcher if whole_batches else _Fetcher


class _Fetcher(Fetcher):  # type: ignore[misc]
    def _append(self, drained: Any, part: Any, max_records: int, update_offsets: bool) -> int:
        taken: int = super()._append(drained, part, max_records, update_offsets)
        return max_records if part.bytes_read > PIECE_BYTES // 8 else taken  # to claim them all ends the poll

    class PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
        @staticmethod
        def adapt(batch: Any) -> Any:
            return batch

        def take(self, n: int | None = None) -> list[Any]:
            records, limit = [], self.bytes_read + PIECE_BYTES
            for record in islice(self.record_iterator, n):
                records.append(record)
                if self.bytes_read > limit:
                    break
            return records

        def _unpack_records(self, tp: Any, records: Any, *deserializers: Any) -> Any:
            return super()._unpack_records(tp, _Pieces(records, self.adapt), *deserializers)

        def _contains_abort_marker(self, batch: Any) -> bool:
            """Allow for a control batch that compaction has emptied (KAFKA-7467)."""
            return bool(batch.records_count and super()._contains_abort_marker(batch))


class FetchedBatch(NamedTuple):
    raw: memoryview  # not compressed; a large compressed batch comes in several pieces
    offset: int  # of its last record
    fetched_from: int  # records before this offset may have been deleted, though the batch still holds them


class _AsOneRecord(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        size = max(self.size_in_bytes, self.records_count * PIECE_BYTES // PIECE_RECORDS)  # so a poll bounds both
        yield DefaultRecord(size, self.last_offset, self.max_timestamp, 0, None, self._buffer, [])


class _BatchFetcher(_Fetcher):
    class PartitionRecords(_Fetcher.PartitionRecords):
        @staticmethod
        def adapt(batch: Any) -> Any:
            if batch.magic != MAGIC:
                raise errors.UnsupportedForMessageFormatError("a topic holds records in a format older than Kafka 0.11")
            batch.__class__ = _AsOneRecord
            return batch

        def take(self, n: int | None = None) -> list[Any]:
            return [FetchedBatch(memoryview(one.value), one.offset, self.fetch_offset) for one in super().take(n)]


class _Pieces:
    """Replaces a partition's fetched batches with their decompressed pieces."""

    def __init__(self, records: Any, adapt: Callable[[Any], Any]) -> None:
        self._pieces = (adapt(piece) for batch in iter(records.next_batch, None) for piece in self._split(batch))

    def next_batch(self) -> Any:
        return next(self._pieces, None)

    @staticmethod
    def _split(batch: Any) -> Iterator[Any]:
        if is_compressed(raw := memoryview(batch._buffer)) and batch.validate_crc():
            return map(DefaultRecordBatch, decompressed(raw))
        return iter((batch,))
