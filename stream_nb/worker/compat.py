"""Every use of a private name of Faust or aiokafka. tests/worker/test_compat.py fails if a new version moves one."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, Self

import faust
import uvloop
from aiokafka import AIOKafkaConsumer, conn
from aiokafka.consumer import consumer, fetcher
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.types import Bytes, Int32
from aiokafka.record.memory_records import _MemoryRecordsPy
from aiokafka.structs import OffsetAndMetadata
from crc32c import crc32c
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver

from stream_nb.worker.responses import ResponseProtocol

# Faust's services would otherwise log under the name of the module that subclasses them.
FAUST_LOG = logging.getLogger("faust.services")


class _NoProducer(BootStrategy):
    enable_kafka_producer = False  # Faust's producer only enqueues, so offsets could be committed past lost output


class ConsumerOnlyApp(faust.App):
    logger = FAUST_LOG
    BootStrategy = _NoProducer

    def _create_directories(self) -> None:
        """Workers keep nothing on disk."""


class OwnClientThread(driver.AIOKafkaConsumerThread):
    """Faust's consumer thread with a client that we configure. Faust's own would read aborted transactions."""

    logger = FAUST_LOG
    client: AIOKafkaConsumer
    make_client: Callable[[], AIOKafkaConsumer]

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        self.client = self.make_client()
        return self.client

    async def on_thread_stop(self) -> None:
        with suppress(asyncio.CancelledError):  # aiokafka raises this if it is closed while Kafka is down
            await super().on_thread_stop()

    @property
    def fetcher_died(self) -> bool:
        """Return whether aiokafka's fetch task or its group task has ended. It never starts either again."""
        fetching = self._consumer and self._consumer._fetcher
        group = self._consumer and self._consumer._coordinator
        return bool((fetching and fetching.error_future.done()) or (group and group._coordination_task.done()))

    async def raise_group_error(self) -> None:
        """Raise the error that aiokafka's group task has met, if any, and let that task try again.

        The task waits until its error is raised, and Faust fetches nothing during a rebalance. An error that ended
        the heartbeats, such as a missing grant, would be raised for ever unless the consumer joined again.
        """
        if not (group := self._consumer and self._consumer._coordinator):
            return
        helpers = group._heartbeat_task, group._commit_refresh_task
        if any(task and task.done() and not task.cancelled() and task.exception() for task in helpers):
            group.request_rejoin()
        group.check_errors()

    def set_fetching(self, most_bytes: int, partition_bytes: int, pause: float, wait: float) -> None:
        """Set the sizes of the next fetch requests, the pause before each, and how long a broker may hold it."""
        fetching = self.client._fetcher
        fetching.pause, fetching._fetch_max_wait_ms = pause, round(wait * 1000)
        fetching._fetch_max_bytes, fetching._max_partition_fetch_bytes = most_bytes, partition_bytes

    async def commit_unassigned(self, offsets: dict[Any, int]) -> None:
        """Commit offsets of any of the group's partitions. Kafka lets a member do so, but `commit` does not."""
        commits = {partition: OffsetAndMetadata(offset, "") for partition, offset in offsets.items()}
        await self.client._coordinator.commit_offsets(self.client._subscription.subscription.assignment, commits)

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Skip Faust's check, which only logs about acknowledgements. We do not use them."""


class OwnClientConsumer(driver.Consumer):
    logger = FAUST_LOG
    thread: OwnClientThread

    def make_client(self) -> AIOKafkaConsumer:
        raise NotImplementedError

    def _new_consumer_thread(self) -> OwnClientThread:
        self.thread = OwnClientThread(self, loop=self.loop, thread_loop=uvloop.new_event_loop(), beacon=self.beacon)
        self.thread.make_client = self.make_client
        return self.thread

    async def in_client_thread(self, work: Any) -> Any:
        """Await `work` on the client's loop. Faust's `call_thread` runs one call at a time and cannot cancel it."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.thread.thread_loop))

    @property
    def failure(self) -> BaseException | None:
        return self._crash_reason or self.thread._crash_reason


def whole_batches(value: bytes) -> bytes:
    """Pass this as `value_deserializer` to make `getmany` return a `StoredBatch` for each batch of records.

    aiokafka still checks checksums and skips aborted transactions, but builds no object for each record.
    """
    raise NotImplementedError("only a marker")


class _RecordsView(Bytes):  # type: ignore[misc]
    """The records in a fetch response, as a view of it. aiokafka would copy them out."""

    @classmethod
    def decode(cls, data: BytesIO) -> memoryview:
        size, start = max(Int32.decode(data), 0), data.tell()
        return memoryview(data.getvalue())[start : data.seek(start + size)]


class _Fetched:
    """Replaces aiokafka's `MemoryRecords`, which gives no access to a batch's raw bytes."""

    def __init__(self, data: memoryview) -> None:
        self._batches = _MemoryRecordsPy(data)  # the compiled one takes only bytes
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes
        self.whole = False

    def next_batch(self) -> Any:
        raw, batch = self._batches._next_slice, self._batches.next_batch()
        return _WholeBatch(batch, raw) if self.whole else batch


class _WholeBatch:
    def __init__(self, batch: Any, raw: memoryview) -> None:
        self._batch, self.raw = batch, raw
        self.producer_id, self.base_offset = batch.producer_id, int.from_bytes(raw[:8])
        self.is_control_batch, self.is_transactional = batch.is_control_batch, batch.is_transactional
        self.next_offset = batch.next_offset
        self.offset = self.next_offset - 1

    def validate_crc(self) -> bool:
        """Verify the checksum with the processor's CRC instruction, ten times as fast as aiokafka does."""
        return crc32c(self.raw[21:]) == self._batch.crc if self.raw[16] == 2 else bool(self._batch.validate_crc())

    def __next__(self) -> Any:
        return next(self._batch)  # a transaction's marker

    def __iter__(self) -> Iterator[Self]:
        return iter((self,))


class _PartitionRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._records.whole = self._value_deserializer is whole_batches

    def _contains_abort_marker(self, batch: Any) -> bool:
        """Allow for a control batch that compaction has emptied (KAFKA-7467)."""
        marker = next(batch, None)
        return marker is not None and bool(super()._contains_abort_marker(iter((marker,))))

    def _consumer_record(self, tp: Any, record: Any) -> Any:
        return record if self._records.whole else super()._consumer_record(tp, record)


class _PausingFetcher(fetcher.Fetcher):  # type: ignore[misc]
    pause = 0.0

    async def _proc_fetch_request(self, *arguments: Any) -> Any:
        try:
            if self.pause:
                await asyncio.sleep(self.pause)
        except asyncio.CancelledError:
            return False  # as aiokafka's own does, when partitions move or the consumer stops
        return await super()._proc_fetch_request(*arguments)


def _closing_if_broken(send: Callable[..., Any]) -> Callable[..., Any]:
    """Make a write to a connection that has just broken fail as aiokafka expects. uvloop would raise `RuntimeError`."""

    def checked(connection: Any, *arguments: Any, **options: Any) -> Any:
        if connection._writer is not None and connection._writer.is_closing():
            connection.close(reason=conn.CloseReason.CONNECTION_BROKEN)
        return send(connection, *arguments, **options)

    return checked


for _name in ("send", "_send_sasl_token"):
    setattr(conn.AIOKafkaConnection, _name, _closing_if_broken(getattr(conn.AIOKafkaConnection, _name)))
consumer.Fetcher = _PausingFetcher
fetcher.MemoryRecords, fetcher.PartitionRecords = _Fetched, _PartitionRecords
conn.AIOKafkaProtocol = ResponseProtocol
for _version in FetchRequest._CLASSES:
    _partition = _version.RESPONSE_TYPE.SCHEMA.fields[-1].array_of.fields[-1].array_of
    _partition.fields = (*_partition.fields[:-1], _RecordsView)


def built_batch(data: bytes, records: int) -> BatchBuilder:
    """Wrap an encoded record batch for `send_batch`."""
    batch = BatchBuilder(0, 0)
    batch._buffer, batch._relative_offset = data, records
    batch.close()
    return batch
