"""Writes predictions, and returns only when Kafka has acknowledged them."""

import asyncio
import time
from collections.abc import Callable

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from stream_nb.errors import Unavailable
from stream_nb.kafka.client import TIMEOUT, connection_options
from stream_nb.kafka.records import BatchWriter, Replies
from stream_nb.logs import report_outage, warn_now_and_then
from stream_nb.service.background import RETRY_INTERVAL, Stopped
from stream_nb.settings import Settings
from stream_nb.worker.compat import built_batch

BATCH_BYTES = 1_000_000  # just under a topic's default limit
LOW_LIMIT_SECONDS = 60  # then full batches are tried again: the limit may have been raised, and small ones are slow
NOTABLE_CARRIED_BYTES = 10_000
MAX_CARRIED_BYTES = 500_000  # of a key and headers: a prediction must always fit its topic


class PredictionProducer:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._topic = settings, settings.topic("predictions")
        self._producer: AIOKafkaProducer | None = None
        self._writer = BatchWriter(settings.pass_headers, MAX_CARRIED_BYTES)
        self._batch_bytes, self._limited_at = BATCH_BYTES, 0.0

    async def send(self, by_input_partition: dict[int, list[Replies]], still_assigned: Callable[[], bool]) -> None:
        """Publish the replies. Those of one input partition go to one partition, which keeps each key in order."""
        producer, width = await self._connect(still_assigned)
        if time.monotonic() > self._limited_at + LOW_LIMIT_SECONDS:
            self._batch_bytes = BATCH_BYTES
        results = await asyncio.gather(
            *(
                self._deliver(producer, partition % width, records, still_assigned)
                for partition, records in by_input_partition.items()
            ),
            return_exceptions=True,
        )
        for result in results:
            if result is not None:
                raise result

    async def _connect(self, still_assigned: Callable[[], bool]) -> tuple[AIOKafkaProducer, int]:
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
                await self._wait(error, still_assigned)

    async def _start(self, producer: AIOKafkaProducer) -> None:
        try:
            await producer.start()
        except KafkaError:
            self._producer = None
            await producer.stop()
            raise

    async def _deliver(
        self, producer: AIOKafkaProducer, partition: int, parts: list[Replies], still_assigned: Callable[[], bool]
    ) -> None:
        for replies in parts:
            sent, total = 0, len(replies.to.table)
            while sent < total:
                left = replies.part(sent, total)
                data, count = self._writer.write(left, self._batch_bytes)
                try:
                    async with asyncio.timeout(3 * TIMEOUT):
                        await (await producer.send_batch(built_batch(data, count), self._topic, partition=partition))
                    sent += count
                except (MessageSizeTooLargeError, RecordListTooLargeError) as error:
                    # The topic has a low size limit. Halve the batches, unless this was a single record.
                    self._batch_bytes = len(data) // 2 if count > 1 else BATCH_BYTES
                    self._limited_at = time.monotonic()
                    if count == 1 and left.to.part(0, 1).carried_bytes()[0] > NOTABLE_CARRIED_BYTES:
                        warn_now_and_then(
                            "bare", f"a key and headers were too large for {self._topic}, and were left out"
                        )
                        left.to.unload([0])
                    elif count == 1:
                        await self._wait(error, still_assigned)
                except (KafkaError, TimeoutError) as error:
                    await self._wait(error, still_assigned)

    async def _wait(self, error: Exception, still_assigned: Callable[[], bool]) -> None:
        remedy = "check its settings, and run `stream-nb doctor`"
        report_outage(Unavailable(f"cannot write to {self._topic} ({type(error).__name__}); {remedy}"))
        await asyncio.sleep(RETRY_INTERVAL)
        if not still_assigned():
            raise Stopped
