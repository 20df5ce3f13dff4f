"""Publishes many keyed records as whole batches, which costs a small fraction of sending them one by one."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from stream_nb.arrays import Ints
from stream_nb.clock import now
from stream_nb.kafka.batch_producer import new_batch_producer, stop_at_once
from stream_nb.kafka.client import Cluster, Outgoing
from stream_nb.kafka.connection import TIMEOUT

BATCH_BYTES = 500_000  # half of a topic's default limit
_MURMUR_SEED, _MURMUR_FACTOR = 0x9747B28C, np.uint32(0x5BD1E995)

Page = list[tuple[bytes, bytes]]  # keys and values


def publish_pages(cluster: Cluster, topic: str, pages: Iterator[Page], on_sent: Callable[[int], None]) -> None:
    """Publish the pages in order, and return once Kafka has acknowledged them all.

    After a failure, the rest goes through `Cluster.publish`, which retries, splits batches and names the cause.
    """

    def one_by_one(page: Page) -> None:
        cluster.publish(Outgoing(topic, key, value) for key, value in page)
        on_sent(len(page))

    one_by_one(asyncio.run(_publish_batches(cluster, topic, pages, on_sent)))
    for page in pages:
        one_by_one(page)


async def _publish_batches(cluster: Cluster, topic: str, pages: Iterator[Page], on_sent: Callable[[int], None]) -> Page:
    """Publish pages until a batch fails. Return the records of that page that were not acknowledged."""
    producer = new_batch_producer(cluster, max_batch_size=BATCH_BYTES)
    try:
        try:
            await producer.start()
            width = len(await producer.partitions_for(topic))
        except KafkaError:
            return []
        for page in pages:
            shares: list[Page] = [[] for _ in range(width)]
            for record, partition in zip(page, partitions_for([key for key, _ in page], width).tolist(), strict=True):
                shares[partition].append(record)
            left = await asyncio.gather(*(_deliver(producer, topic, *share) for share in enumerate(shares)))
            unsent = [record for share in left for record in share]
            on_sent(len(page) - len(unsent))
            if unsent:
                return unsent
        return []
    finally:
        await stop_at_once(producer)


async def _deliver(producer: AIOKafkaProducer, topic: str, partition: int, records: Page) -> Page:
    """Send one partition's records, a batch at a time to keep their order. Return those that were not acknowledged."""
    sent = 0
    with suppress(KafkaError, TimeoutError):
        while sent < len(records):
            batch, timestamp = producer.create_batch(), now()
            for key, value in records[sent:]:
                if batch.append(timestamp=timestamp, key=key, value=value) is None:
                    break
            async with asyncio.timeout(2 * TIMEOUT):
                await (await producer.send_batch(batch, topic, partition=partition))
            sent += batch.record_count()
    return records[sent:]


def partitions_for(keys: Sequence[bytes], partitions: int) -> Ints:
    """Return each key's partition as Kafka's own clients choose it, by MurmurHash2, so that a key keeps its order."""
    by_length = defaultdict(list)
    for row, key in enumerate(keys):
        by_length[len(key)].append(row)
    chosen = np.empty(len(keys), np.int64)
    for length, rows in by_length.items():
        padding = bytes(-length % 4)
        words = np.frombuffer(padding.join([keys[row] for row in rows]) + padding, "<u4").reshape(len(rows), -1)
        mixed = words[:, : length // 4] * _MURMUR_FACTOR
        hashes = np.full(len(rows), _MURMUR_SEED ^ length, np.uint32)
        for word in ((mixed ^ (mixed >> 24)) * _MURMUR_FACTOR).T:
            hashes = (hashes * _MURMUR_FACTOR) ^ word
        if padding:
            hashes = (hashes ^ words[:, -1]) * _MURMUR_FACTOR
        hashes = (hashes ^ (hashes >> 13)) * _MURMUR_FACTOR
        chosen[rows] = ((hashes ^ (hashes >> 15)) & 0x7FFFFFFF) % partitions
    return chosen
