"""Publishes many records as whole batches, which costs a small fraction of sending them one by one."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain, starmap

import numpy as np
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from stream_nb.arrays import Ints
from stream_nb.clock import now
from stream_nb.kafka.batch_producer import new_batch_producer, stop_at_once
from stream_nb.kafka.client import Cluster, Headers, Outgoing
from stream_nb.kafka.connection import TIMEOUT

BATCH_BYTES = 500_000  # half of a topic's default limit
_MURMUR_SEED, _MURMUR_FACTOR = 0x9747B28C, np.uint32(0x5BD1E995)

Page = list[tuple[bytes, bytes]]  # keys and values
Entry = tuple[bytes | None, bytes, Headers]  # a record's key, value and headers


class BatchPublisher:
    """Sends whole batches until one fails, and nothing after that.

    What is left is for `Cluster.publish`, which retries, splits batches and names the cause.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._producer: AIOKafkaProducer | None = None
        self._closed = False

    def send(self, by_partition: Mapping[int, list[Entry]]) -> list[Entry]:
        """Send each partition's records in order. Return those not acknowledged, which are the end of each list."""
        if self._closed or not any(by_partition.values()):
            return list(chain(*by_partition.values()))
        unsent = list(chain(*self._runner.run(self._send(by_partition))))
        if unsent:
            self.close()  # so that no batch that timed out is sent later
        return unsent

    def close(self) -> None:
        if self._producer and not self._closed:
            self._runner.run(stop_at_once(self._producer))
        self._closed = True
        self._runner.close()

    async def _send(self, by_partition: Mapping[int, list[Entry]]) -> Iterable[list[Entry]]:
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(2 * TIMEOUT):
                if not self._producer:
                    self._producer = new_batch_producer(self._cluster, max_batch_size=BATCH_BYTES)
                    await self._producer.start()
                known = await self._producer.partitions_for(self._topic)
            if by_partition.keys() <= known:
                deliver = partial(_deliver, self._producer, self._topic)
                return await asyncio.gather(*starmap(deliver, by_partition.items()))
        return by_partition.values()


def publish_pages(cluster: Cluster, topic: str, pages: Iterator[Page], on_sent: Callable[[int], None]) -> None:
    """Publish the pages in order, and return once Kafka has acknowledged them all."""
    width = cluster.logs([topic])[0].partitions
    with closing(BatchPublisher(cluster, topic)) as publisher:
        for page in pages:
            shares: dict[int, list[Entry]] = defaultdict(list)
            partitions = partitions_for([key for key, _ in page], width).tolist()
            for (key, value), partition in zip(page, partitions, strict=True):
                shares[partition].append((key, value, []))
            unsent = publisher.send(shares)
            on_sent(len(page) - len(unsent))
            cluster.publish(Outgoing(topic, *entry) for entry in unsent)
            on_sent(len(unsent))


async def _deliver(producer: AIOKafkaProducer, topic: str, partition: int, records: list[Entry]) -> list[Entry]:
    """Send one partition's records, a batch at a time to keep their order. Return those that were not acknowledged."""
    sent = 0
    with suppress(KafkaError, TimeoutError):
        while sent < len(records):
            batch, timestamp = producer.create_batch(), now()
            for key, value, headers in records[sent:]:
                if batch.append(timestamp=timestamp, key=key, value=value, headers=headers) is None:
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
