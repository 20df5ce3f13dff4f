"""Every use of a private name of Faust or aiokafka. tests/test_hooks.py fails if a new version moves one."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer
from aiokafka.consumer import fetcher
from aiokafka.producer.message_accumulator import BatchBuilder
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver

from stream_nb.cluster.client import Headers

# Faust's services would otherwise log under the name of the module that subclasses them.
FAUST_LOG = logging.getLogger("faust.services")


class _NoProducer(BootStrategy):
    enable_kafka_producer = False  # Faust's only enqueues, so offsets would be committed past lost output


class ConsumerOnlyApp(faust.App):
    logger = FAUST_LOG
    BootStrategy = _NoProducer

    def _create_directories(self) -> None:
        """Workers keep nothing on disk."""


class OwnClientThread(driver.AIOKafkaConsumerThread):
    """Faust's consumer thread, around a client that we configure: Faust's would read aborted transactions."""

    logger = FAUST_LOG
    client: AIOKafkaConsumer
    make_client: Callable[[], AIOKafkaConsumer]

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        self.client = self.make_client()
        return self.client

    def verify_event_path(self, now: float, tp: Any) -> None:
        """It only logs, and only about acknowledgements, which are not used."""


class OwnClientConsumer(driver.Consumer):
    logger = FAUST_LOG
    thread: OwnClientThread

    def make_client(self) -> AIOKafkaConsumer:
        raise NotImplementedError

    def _new_consumer_thread(self) -> OwnClientThread:
        self.thread = OwnClientThread(self, loop=self.loop, beacon=self.beacon)
        self.thread.make_client = self.make_client
        return self.thread

    async def in_client_thread(self, work: Any) -> Any:
        """Faust's own `call_thread` runs one call at a time, and cannot cancel one."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.thread.thread_loop))

    @property
    def failure(self) -> BaseException | None:
        return self._crash_reason or self.thread._crash_reason


def whole_batches(value: bytes) -> bytes:
    """As a consumer's `value_deserializer`, makes `getmany` return lists of raw records, one for each stored batch.

    aiokafka still checks checksums and skips aborted transactions, but builds no second object for each record.
    """
    raise NotImplementedError("only a marker")


class _Records(list[Any]):
    offset: int


class _AsOneRecord:
    def __init__(self, batch: Any, position: int) -> None:
        self._batch, self._position = batch, position

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        return next(self._batch)

    def __iter__(self) -> Iterator[_Records]:
        records = _Records(self._batch)
        if records and records[0].offset < self._position:
            records = _Records(record for record in records if record.offset >= self._position)
        if records:
            records.offset = records[-1].offset
            yield records


class _Batches:
    def __init__(self, stored: Any, position: int) -> None:
        self._stored, self._position, self.has_next = stored, position, stored.has_next

    def next_batch(self) -> _AsOneRecord:
        return _AsOneRecord(self._stored.next_batch(), self._position)


class _PartitionRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self._value_deserializer is whole_batches:
            self._records: Any = _Batches(self._records, self.next_fetch_offset)

    def _consumer_record(self, tp: Any, record: Any) -> Any:
        return record if isinstance(record, _Records) else super()._consumer_record(tp, record)


fetcher.PartitionRecords = _PartitionRecords


def filled_batch(
    keys: Sequence[bytes | None], values: Sequence[bytes], headers: Iterable[Headers] | None, timestamp: int
) -> BatchBuilder:
    """A producer batch of exactly these records, appended without a Python frame for each."""
    batch = BatchBuilder(2**30, 0)
    appended = map(batch._builder.append, range(len(keys)), repeat(timestamp), keys, values, headers or repeat([]))
    deque(appended, maxlen=0)
    batch._relative_offset = len(keys)
    batch.close()
    return batch
