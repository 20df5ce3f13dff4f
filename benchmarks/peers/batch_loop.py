"""Batches of confluent-kafka and msgspec, with offsets committed only after the output is acknowledged."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from numpy.typing import NDArray

from benchmarks.peers.common import CONSUMER, LISTED_CLASSES, PRODUCER, Job, Prediction, announce_ready
from benchmarks.peers.deserializers import deserializer


def batches(
    job: Job, role: str, size: int, decode: Callable[[Any], Any] | None = None
) -> Iterator[tuple[list[Message], list[Any]]]:
    """Yield batches of records and their documents. A batch's offsets are committed when the next is asked for."""
    group = {"group.id": job.name, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": job.brokers, **group, **CONSUMER})
    consumer.subscribe([f"{job.name}.{role}"])
    decode = decode or deserializer(job)
    announce_ready()
    while True:
        if records := consumer.consume(size, timeout=0.1):
            yield records, list(map(decode, map(Message.value, records)))
            consumer.commit(asynchronous=True)


def sender(job: Job) -> Callable[[Iterable[Prediction], Iterable[Any]], None]:
    """Return a function that writes predictions under these keys, and waits until they are acknowledged."""

    def fail(error: KafkaError, _: Message) -> None:
        raise KafkaException(error)

    reports = {"delivery.report.only.error": True, "on_delivery": fail}
    producer = Producer({"bootstrap.servers": job.brokers, **reports, **PRODUCER})

    def send(predictions: Iterable[Prediction], keys: Iterable[Any]) -> None:
        topic, produce, encode = f"{job.name}.predictions", producer.produce, msgspec.json.Encoder().encode
        for value, key in zip(map(encode, predictions), keys, strict=True):
            produce(topic, value, key)
        producer.flush()

    return send


def serve(
    job: Job, predict: Callable[[list[Any]], list[Prediction]], decode: Callable[[Any], Any] | None = None
) -> None:
    send = sender(job)
    for records, documents in batches(job, "unlabeled", 10_000, decode):
        send(predict(documents), map(Message.key, records))


def predictions_of(documents: list[Any], classes: Sequence[str], probabilities: NDArray[Any]) -> list[Prediction]:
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
