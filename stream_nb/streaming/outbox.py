"""Writes predictions, and returns only when Kafka has acknowledged them."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from stream_nb.cluster.client import TIMEOUT, Headers, connection_options
from stream_nb.errors import Unavailable
from stream_nb.logs import report_outage
from stream_nb.service.background import RETRY_INTERVAL, Stopped
from stream_nb.settings import Settings
from stream_nb.streaming.hooks import filled_batch

BATCH_BYTES = 1_000_000  # just under a topic's default limit
RECORD_OVERHEAD = 24


@dataclass
class Records:
    """Columns of records for one partition, in order."""

    keys: list[bytes | None] = field(default_factory=list)
    values: list[bytes] = field(default_factory=list)
    headers: list[Headers] | None = None  # None if no record has any

    def extend(self, keys: list[bytes | None], values: list[bytes], headers: list[Headers] | None) -> None:
        if headers or self.headers:
            self.headers = self.headers or [[]] * len(self.keys)
            self.headers += headers or [[]] * len(keys)
        self.keys += keys
        self.values += values

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.keys[part], self.values[part], self.headers and self.headers[part])


class Outbox:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._topic = settings, settings.topic("predictions")
        self._producer: AIOKafkaProducer | None = None
        self._batch_bytes = BATCH_BYTES

    async def send(self, by_input_partition: dict[int, Records], wanted: Callable[[], bool]) -> None:
        """An input partition's predictions all go to one partition, so each key's stay in order."""
        producer, width = await self._connect(wanted)
        results = await asyncio.gather(
            *(
                self._deliver(producer, partition % width, records, wanted)
                for partition, records in by_input_partition.items()
            ),
            return_exceptions=True,
        )
        for result in results:
            if result is not None:
                raise result

    async def _connect(self, wanted: Callable[[], bool]) -> tuple[AIOKafkaProducer, int]:
        while True:
            try:
                if self._producer is None:
                    # Not idempotent: aiokafka's sequence numbers wrap after 2^31 records, and it then retries for ever.
                    options = connection_options(self._settings)
                    self._producer = AIOKafkaProducer(
                        **options, acks="all", request_timeout_ms=TIMEOUT * 1000, metadata_max_age_ms=10_000
                    )
                    await self._start(self._producer)
                return self._producer, len(await self._producer.partitions_for(self._topic))
            except KafkaError as error:
                await self._wait(error, wanted)

    async def _start(self, producer: AIOKafkaProducer) -> None:
        try:
            await producer.start()
        except KafkaError:
            self._producer = None
            await producer.stop()
            raise

    async def _deliver(
        self, producer: AIOKafkaProducer, partition: int, records: Records, wanted: Callable[[], bool]
    ) -> None:
        sent, total = 0, len(records.keys)
        while sent < total:
            count = total - sent
            sample = records.values[sent : sent + 16]
            count = max(
                1, min(count, self._batch_bytes // (sum(map(len, sample)) // len(sample) + 4 * RECORD_OVERHEAD))
            )
            while True:
                part = records if count == total else records[sent : sent + count]
                batch = filled_batch(part.keys, part.values, part.headers, time.time_ns() // 1_000_000)
                if count == 1 or batch.size() <= self._batch_bytes:
                    break
                count //= 2
            try:
                async with asyncio.timeout(3 * TIMEOUT):
                    await (await producer.send_batch(batch, self._topic, partition=partition))
                sent += count
            except (MessageSizeTooLargeError, RecordListTooLargeError) as error:
                # The topic's limit is lower than usual; if one record is too much, size is not the trouble.
                self._batch_bytes = batch.size() // 2 if count > 1 else BATCH_BYTES
                if count == 1:
                    await self._wait(error, wanted)
            except (KafkaError, TimeoutError) as error:
                await self._wait(error, wanted)

    async def _wait(self, error: Exception, wanted: Callable[[], bool]) -> None:
        report_outage(Unavailable(f"cannot write to {self._topic} ({type(error).__name__}); run `stream-nb doctor`"))
        await asyncio.sleep(RETRY_INTERVAL)
        if not wanted():
            raise Stopped
