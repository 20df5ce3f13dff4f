"""From a record's value to a document, as fast as each format's usual library allows."""

from collections.abc import Callable
from typing import Any

import msgspec

from benchmarks.peers.common import Document, Job


class Post(msgspec.Struct, gc=False):
    id: str
    body: str


class Event(msgspec.Struct, gc=False):
    post: Post


def deserializer(job: Job) -> Callable[[Any], Document]:
    """Confluent's deserializers get no context, which spares them working out a subject for each record."""
    if job.format == "native":
        return msgspec.json.Decoder(Document).decode
    read: Any = msgspec.json.Decoder(Event).decode
    if job.format != "json":
        from confluent_kafka.schema_registry import SchemaRegistryClient, avro, protobuf

        from benchmarks.forum_events import event_class

        if job.format == "avro":
            read = avro.AvroDeserializer(SchemaRegistryClient({"url": job.registry_url}))
            return lambda value: Document((post := read(value)["post"])["id"], post["body"])
        read = protobuf.ProtobufDeserializer(event_class())  # with no registry, it fetches no writer's schema
    return lambda value: Document((post := read(value).post).id, post.body)
