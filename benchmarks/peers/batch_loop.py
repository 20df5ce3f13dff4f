"""Batches of confluent-kafka and msgspec, with offsets committed only after the output is acknowledged."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from numpy.typing import NDArray

from benchmarks.peers.common import CONSUMER, LISTED_CLASSES, PRODUCER, Document, Job, Prediction, announce_ready
from benchmarks.peers.deserializers import deserializer


def batches(job: Job, role: str, size: int) -> Iterator[tuple[list[Message], list[Document]]]:
    """Yield batches of records and their documents. A batch's offsets are committed when the next is asked for."""
    group = {"group.id": job.name, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": job.brokers, **group, **CONSUMER})
    consumer.subscribe([f"{job.name}.{role}"])
    decode = deserializer(job)
    announce_ready()
    while True:
        if records := consumer.consume(size, timeout=0.1):
            yield records, list(map(decode, map(Message.value, records)))
            consumer.commit(asynchronous=True)


def serve(job: Job, predict: Callable[[list[Document]], list[Prediction]]) -> None:
    def fail(error: KafkaError, _: Message) -> None:
        raise KafkaException(error)

    reports = {"delivery.report.only.error": True, "on_delivery": fail}
    producer = Producer({"bootstrap.servers": job.brokers, **reports, **PRODUCER})
    topic, produce, encode = f"{job.name}.predictions", producer.produce, msgspec.json.Encoder().encode
    for records, documents in batches(job, "unlabeled", 10_000):
        for value, key in zip(map(encode, predict(documents)), map(Message.key, records), strict=True):
            produce(topic, value, key)
        producer.flush()


def predictions_of(documents: list[Document], classes: Sequence[str], probabilities: NDArray[Any]) -> list[Prediction]:
    names = np.array(classes, dtype=object)
    labels = names[probabilities.argmax(axis=1)].tolist()
    if len(classes) > LISTED_CLASSES:
        columns = probabilities.argpartition(-LISTED_CLASSES, axis=1)[:, -LISTED_CLASSES:]
        listed, probabilities = names[columns].tolist(), np.take_along_axis(probabilities, columns, axis=1)
    else:
        listed = [classes] * len(documents)
    tables = map(dict, map(zip, listed, probabilities.tolist()))
    return [
        Prediction(document.id, "default", 1, "ok", label, table)
        for document, label, table in zip(documents, labels, tables, strict=True)
    ]
