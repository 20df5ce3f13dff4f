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
_TOO_LARGE = MessageSizeTooLargeError, RecordListTooLargeError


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
        """Send the replies, and remove from `unsent` what Kafka acknowledges."""
        async with asyncio.timeout(2 * TIMEOUT):
            producer = self._producer or await self._connect()
            width = len(await producer.partitions_for(self._topic))
        while waiting := {partition: parts for partition, parts in unsent.items() if parts}:
            # One batch of each partition at a time, which keeps its replies in order.
            batches = [self._writer.write(parts, self._batch_bytes) for parts in waiting.values()]
            async with asyncio.timeout(2 * TIMEOUT):
                sent = [
                    await producer.send_batch(built_batch(*batch), self._topic, partition=partition % width)
                    for partition, batch in zip(waiting, batches, strict=True)
                ]
            await asyncio.wait(sent, timeout=2 * TIMEOUT)
            failures = []
            for parts, (data, count), delivery in zip(waiting.values(), batches, sent, strict=True):
                error = TimeoutError() if delivery.cancel() else delivery.exception()
                if error is None:
                    parts[:] = _after(parts, count)
                elif not (isinstance(error, _TOO_LARGE) and self._shrink(parts[0], len(data), count)):
                    failures.append(error)
            if failures:
                raise failures[0]

    async def _connect(self) -> AIOKafkaProducer:
        self._producer = new_batch_producer(self._cluster, metadata_max_age_ms=10_000)
        await self._producer.start()
        return self._producer

    async def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await stop_at_once(producer)

    def _shrink(self, replies: Replies, size: int, count: int) -> bool:
        """Make a batch smaller that the topic's size limit refused. Return False if that is impossible."""
        self._batch_bytes, self._limited_at = size // 2 if count > 1 else BATCH_BYTES, time.monotonic()
        if count == 1 and replies.to.part(0, 1).carried_bytes()[0] > NOTABLE_CARRIED_BYTES:
            warn_now_and_then("bare", f"a key and headers were too large for {self._topic}, and were left out")
            replies.to.unload([0])
            return True
        return count > 1


def _after(parts: list[Replies], count: int) -> list[Replies]:
    """Return the parts without their first `count` replies. None of them is empty."""
    rest = []
    for part in parts:
        if count < part.to.size:
            rest.append(part.part(count, part.to.size) if count > 0 else part)
        count = max(count - part.to.size, 0)
    return rest
