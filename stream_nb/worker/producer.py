"""Writes predictions, and returns only when Kafka has acknowledged them."""

import asyncio
import time
from collections.abc import Callable

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from stream_nb.errors import Unavailable
from stream_nb.kafka.batch_producer import new_batch_producer, stop_at_once
from stream_nb.kafka.connection import TIMEOUT
from stream_nb.kafka.diagnosis import failure_reason
from stream_nb.kafka.records import BatchWriter, Replies
from stream_nb.logs import warn_now_and_then
from stream_nb.messages.registry.framing import KEY_HEADER
from stream_nb.service.background import RETRY_INTERVAL, Stopped
from stream_nb.service.deployment import Deployment
from stream_nb.service.progress import Task
from stream_nb.worker.compat import built_batch

BATCH_BYTES = 1_000_000  # just under a topic's default limit
LOW_LIMIT_SECONDS = 60  # then full batches are tried again: the limit may have been raised, and small ones are slow
NOTABLE_CARRIED_BYTES = 10_000
MAX_CARRIED_BYTES = 500_000  # of a key and headers: a prediction must always fit its topic


class PredictionProducer:
    def __init__(self, deployment: Deployment, task: Task) -> None:
        self._cluster, self._topic, self._task = deployment.cluster, deployment.settings.topic("predictions"), task
        self._producer: AIOKafkaProducer | None = None
        key_schema = (KEY_HEADER,) if deployment.registry else ()  # without it, the copied key could not be read
        self._writer = BatchWriter((*deployment.settings.pass_headers, *key_schema), MAX_CARRIED_BYTES)
        self._batch_bytes, self._limited_at = BATCH_BYTES, 0.0

    async def send(self, by_input_partition: dict[int, list[Replies]], still_assigned: Callable[[], bool]) -> None:
        """Publish the replies. Those of one input partition go to one partition, which keeps each key in order."""
        if time.monotonic() > self._limited_at + LOW_LIMIT_SECONDS:
            self._batch_bytes = BATCH_BYTES
        unsent = {partition: _after(parts, 0) for partition, parts in by_input_partition.items()}
        while True:
            try:
                return await self._send_once(unsent)
            except (KafkaError, TimeoutError) as error:
                self._task.fail(Unavailable(f"cannot write to {self._topic}: {failure_reason(error)}"))
            await self._disconnect()  # some failures would stay with the client, and it may still hold a batch
            await asyncio.sleep(RETRY_INTERVAL)
            if not still_assigned():
                raise Stopped

    async def _send_once(self, unsent: dict[int, list[Replies]]) -> None:
        async with asyncio.timeout(2 * TIMEOUT):
            producer = self._producer or await self._connect()
            width = len(await producer.partitions_for(self._topic))
        deliveries = (self._deliver(producer, partition % width, parts) for partition, parts in unsent.items())
        for result in await asyncio.gather(*deliveries, return_exceptions=True):
            if result is not None:
                raise result

    async def _connect(self) -> AIOKafkaProducer:
        self._producer = new_batch_producer(self._cluster, metadata_max_age_ms=10_000)
        await self._producer.start()
        return self._producer

    async def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await stop_at_once(producer)

    async def _deliver(self, producer: AIOKafkaProducer, partition: int, unsent: list[Replies]) -> None:
        """Send the replies in order, and remove from `unsent` what Kafka acknowledges."""
        while unsent:
            left, (data, count) = unsent[0], self._writer.write(unsent, self._batch_bytes)
            try:
                async with asyncio.timeout(2 * TIMEOUT):
                    await (await producer.send_batch(built_batch(data, count), self._topic, partition=partition))
                unsent[:] = _after(unsent, count)
            except (MessageSizeTooLargeError, RecordListTooLargeError):
                # The topic has a low size limit. Halve the batches, unless this was a single record.
                self._batch_bytes = len(data) // 2 if count > 1 else BATCH_BYTES
                self._limited_at = time.monotonic()
                if count == 1 and left.to.part(0, 1).carried_bytes()[0] > NOTABLE_CARRIED_BYTES:
                    warn_now_and_then("bare", f"a key and headers were too large for {self._topic}, and were left out")
                    left.to.unload([0])
                elif count == 1:
                    raise


def _after(parts: list[Replies], count: int) -> list[Replies]:
    """Return the parts without their first `count` replies. None of them is empty."""
    rest = []
    for part in parts:
        if count < part.to.size:
            rest.append(part.part(count, part.to.size) if count > 0 else part)
        count = max(count - part.to.size, 0)
    return rest
