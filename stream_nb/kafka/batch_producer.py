"""aiokafka's producer, which takes whole batches. It needs some of the library's private names."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaProducer, client
from aiokafka.protocol.metadata import MetadataRequest

from stream_nb.kafka.connection import MAX_REQUEST_BYTES, TIMEOUT, Connection
from stream_nb.kafka.tokens import for_aiokafka

# For consumers too. A broker would otherwise make a deleted topic again, without its retention and timestamps.
client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


def new_batch_producer(connection: Connection, **options: Any) -> AIOKafkaProducer:
    # Not idempotent: aiokafka's sequence numbers wrap after 2^31 records, and it then retries for ever.
    producer = AIOKafkaProducer(
        **for_aiokafka(connection.options), acks="all", request_timeout_ms=TIMEOUT * 1000, **options
    )
    _limit_request_size(producer)
    return producer


def _limit_request_size(producer: AIOKafkaProducer) -> None:
    """Hold batches back for the next request. aiokafka would put one of every partition in the same one."""
    accumulator = producer._message_accumulator
    drain = accumulator.drain_by_nodes

    def drain_what_fits(ignore_nodes: Any, muted_partitions: Any) -> Any:
        held_back, sizes = set(muted_partitions), Counter[int]()
        for partition, batches in accumulator._batches.items():
            if partition not in held_back:
                leader, size = producer.client.cluster.leader_for_partition(partition), batches[0]._builder.size()
                if sizes[leader] and sizes[leader] + size > MAX_REQUEST_BYTES:
                    held_back.add(partition)
                else:
                    sizes[leader] += size
        return drain(ignore_nodes, held_back)

    accumulator.drain_by_nodes = drain_what_fits


async def stop_at_once(producer: AIOKafkaProducer) -> None:
    """Close a producer without its last attempt to send what it holds, which has no time limit."""
    producer._closed = True
    if sending := producer._sender.sender_task:
        sending.cancel()
    with suppress(TimeoutError):
        await asyncio.wait_for(producer.client.close(), TIMEOUT)
