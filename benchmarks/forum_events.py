"""A forum's events as JSON, Avro and Protobuf, written by confluent-kafka's own serializers.

It imports nothing of stream-nb, since peers use it too.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages

Serializer = Callable[[Any, SerializationContext], bytes]


def avro_record(name: str, **fields: Any) -> dict[str, Any]:
    """Return a record's schema. A field whose type is a union with null first may be left out."""
    defaults = {field: {"default": None} for field, kind in fields.items() if isinstance(kind, list)}
    listed = [{"name": field, "type": kind, **defaults.get(field, {})} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


AVRO_POST = avro_record("forum.Post", id="string", body=["null", "string"], author="string", public="boolean")
AVRO_VERDICTS = {"type": "array", "items": avro_record("forum.Verdict", code="string")}
AVRO_EVENT = avro_record(
    "forum.Event",
    type="string",
    at={"type": "long", "logicalType": "timestamp-millis"},
    post=["null", "forum.Post"],
    verdicts=["null", AVRO_VERDICTS],
)
PROTO_FILES = {
    "post.proto": """syntax = "proto3"; package forum;
        message Post { string id = 1; string body = 2; string author = 3; bool public = 4; }""",
    "event.proto": """syntax = "proto3"; package forum; import "post.proto";
        message Verdict { string code = 1; }
        message Event { string type = 1; int64 at = 2; Post post = 3; repeated Verdict verdicts = 4; }""",
}


def event(type: str, id: str, body: str | None = None, verdict: str | None = None, author: str = "u1") -> Any:
    post = {"id": id, "body": body, "author": author, "public": True}
    return {
        "type": type,
        "at": 1_700_000_000_000,
        "post": post,
        **({"verdicts": [{"code": verdict}]} if verdict else {}),
    }


def proto_classes(files: Mapping[str, str]) -> Any:
    """Compile these .proto files, and return their message classes by full name."""
    with tempfile.TemporaryDirectory() as directory:
        for name, source in files.items():
            Path(directory, name).write_text(source)
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-oout", *files]
        subprocess.run(command, cwd=directory, check=True)
        return GetMessages(FileDescriptorSet.FromString(Path(directory, "out").read_bytes()).file)


@cache
def event_class() -> Any:
    return proto_classes(PROTO_FILES)["forum.Event"]


def avro_serializer(client: SchemaRegistryClient, schema: Any, *references: Any, **options: Any) -> Any:
    named = []
    for needed in references:
        client.register_schema(needed["name"], Schema(json.dumps(needed), "AVRO"))
        named.append(SchemaReference(needed["name"], needed["name"], 1))
    return AvroSerializer(client, Schema(json.dumps(schema), "AVRO", named), conf=options)


def event_serializer(format: str, client: Any, **options: Any) -> Serializer:
    """Return a serializer of what `event` returns. In both binary formats the schema refers to another.

    JSON needs no registry's `client`.
    """
    if format == "avro":
        return avro_serializer(client, AVRO_EVENT, AVRO_POST, **options)
    if format == "protobuf":
        serialize = ProtobufSerializer(event_class(), client, options)
        return lambda fields, context: serialize(event_class()(**fields), context)
    return lambda fields, _: json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


def value_context(topic: str) -> SerializationContext:
    return SerializationContext(topic, MessageField.VALUE, [])
