"""Records that confluent-kafka's serializers wrote, read through a stand-in of the registry's REST API."""

import json
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.forum_events import (
    PROTO_FILES,
    avro_record,
    avro_serializer,
    event,
    event_class,
    event_serializer,
    proto_classes,
    value_context,
)
from benchmarks.schema_registry import StandInRegistry
from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.features.vectors.packing import pack_vector
from stream_nb.messages.decoding import without_waiting
from stream_nb.messages.inputs import Labeled, learnable_vector
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.messages.registry import client as client_module
from stream_nb.messages.registry.avro import AvroSchema
from stream_nb.messages.registry.client import Registry
from stream_nb.settings import SchemaRegistry
from tests.messages.decoders import decoder_for

FIELDS = {"id": "post.id", "text": "post.body", "label": "verdicts.0.code", "time": "at"}
DECISION, EXPECTED = event("decision", "p1", "hé 😀", "spam"), Labeled("p1", "hé 😀", label="spam", time=1.7e12)
IN_HEADER = {"schema.id.serializer": header_schema_id_serializer}
MOMENT = datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)


@pytest.fixture(scope="module")
def server():
    with StandInRegistry() as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with SchemaRegistryClient({"url": server.url}) as client:
        yield client


@pytest.fixture(scope="module")
def registry(server):
    with pytest.MonkeyPatch.context() as patch, closing(Registry(SchemaRegistry(server.url))) as registry:
        patch.setattr(client_module, "REPLICATION_SECONDS", 0)
        yield registry


def serializer(format, client, **options):
    if format == "json":
        return JSONSerializer('{"title": "Event", "type": "object"}', client, conf=options)
    return event_serializer(format, client, **options)


@pytest.fixture(scope="module")
def written(client):
    return [serializer(format, client)(DECISION, value_context(format)) for format in ("avro", "protobuf", "json")]


@pytest.mark.parametrize("options", [{}, IN_HEADER], ids=["prefix", "header"])
@pytest.mark.parametrize("format", ["avro", "protobuf", "json"])
def test_each_format_gives_the_same_messages(client, registry, format, options):
    serialize = serializer(format, client, **options)
    events = [DECISION, {"type": "like", "at": 1}, event("decision", "p2", None, "ham")]
    contexts = [value_context(format) for _ in events]
    records = ListedRecords(list(map(serialize, events, contexts)), (), [context.headers for context in contexts])
    decoder = decoder_for(FIELDS, registry, ["post.public"], where={"type": "decision", "post.public": True})
    late = Labeled("p2", label="ham", time=1.7e12)
    assert decoder.decode_all(records) == ([EXPECTED, late], {}, [0, 2], b'{"post.public":true}\n' * 2)


def test_schemas_may_evolve_within_one_batch(client, registry, written):
    post = avro_record("Post", views="int", body="string", id="long")
    newer = avro_serializer(client, avro_record("Event", post=post, source="string"))
    value = newer({"post": {"views": 3, "body": "b", "id": 7}, "source": "ada"}, value_context("avro"))
    decoded = decoder_for(FIELDS, registry).decode_all(ListedRecords([*written, value, *written]))
    assert decoded.messages == [*[EXPECTED] * 3, Labeled(7, "b", source="ada"), *[EXPECTED] * 3]


@pytest.mark.parametrize("options", [{}, IN_HEADER], ids=["prefix", "header"])
def test_keys_may_have_schemas_or_not(client, registry, written, options):
    def id_of(path, serialize, key):
        context = SerializationContext("keys", MessageField.KEY, [])
        return decoder_for({"id": path}, registry).decode(serialize(key, context), written[0], context.headers).id

    assert id_of("@key", avro_serializer(client, {"type": "string"}, **options), "p1") == "p1"
    assert id_of("@key.id", avro_serializer(client, avro_record("Key", id="long"), **options), {"id": 7}) == 7
    assert id_of("@key.post.id", serializer("protobuf", client, **options), DECISION) == "p1"
    assert id_of("@key", JSONSerializer('{"title": "Key", "type": "string"}', client, conf=options), "p1") == "p1"
    assert id_of("@key", lambda key, _: key, b"p1") == "p1"


def test_avro_values_are_as_json_would_give_them(client, registry):
    kinds = {
        "id": {"type": "string", "logicalType": "uuid"},
        "time": {"type": "long", "logicalType": "timestamp-micros"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
        "label": {"type": "enum", "name": "Verdict", "symbols": ["ham", "spam"]},
        "counts": {"type": "map", "values": "int"},
    }
    like, review = avro_record("shop.Like", id="string"), avro_record("shop.Review", **kinds)
    serialize = avro_serializer(client, ["shop.Like", "shop.Review"], like, review)
    fields = {"id": UUID(int=1), "time": MOMENT, "price": Decimal("-1.25"), "label": "spam", "counts": {"links": 2}}
    values = [serialize(own, value_context("shop")) for own in (("shop.Like", {"id": "x"}), ("shop.Review", fields))]
    decoder = decoder_for({"features": ["price", "counts.links"]}, registry, where={"@type": "shop.Review"})
    expected = Labeled(str(UUID(int=1)), None, {"price": -1.25, "counts.links": 2}, label="spam", time=1.7e12)
    assert decoder.decode_all(ListedRecords(values))[:3] == ([expected], {}, [1])


def test_avro_defaults_of_the_wrong_type_do_no_harm():
    time = ["null", {"type": "long", "logicalType": "timestamp-millis"}]
    text = json.dumps({"type": "record", "name": "A", "fields": [{"name": "at", "type": time, "default": "null"}]})
    assert AvroSchema(text, {}).reader(["at"], b"")(ListedRecords([b"\2\x0e", b"\0"])) == ({"at": [7, None]}, {})


def test_a_debezium_envelope_in_avro_names_its_row_type_twice(client, registry):
    row = avro_record("db.decisions.Value", post_id="int", verdict=["null", "string"])
    envelope = avro_record("db.decisions.Envelope", before=["null", row], after=["null", "Value"], op="string")
    change = {"after": {"post_id": 7, "verdict": "spam"}, "op": "c"}
    value = avro_serializer(client, envelope)(change, value_context("decisions"))
    decoder = decoder_for({"id": "after.post_id", "label": "after.verdict"}, registry, where={"op": "c"})
    assert decoder.decode(None, value) == Labeled(7, label="spam")


def test_protobuf_values_are_as_json_would_give_them(client, registry):
    source = """syntax = "proto3"; package shop;
        import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        import "google/protobuf/struct.proto";
        message Like { string id = 1; }
        message Reviews {
          enum Verdict { HAM = 0; SPAM = 1; }
          message Review {
            google.protobuf.Int64Value id = 1; google.protobuf.Timestamp time = 2; Verdict label = 3;
            map<string, double> features = 4; google.protobuf.Struct extra = 5; optional string text = 6;
            Review reply_to = 7;
          }
        }"""
    classes = proto_classes({"shop.proto": source})
    like, review = classes["shop.Like"], classes["shop.Reviews"].Review
    full = review(id={"value": 2**60}, time=MOMENT, label=1, features={"a": 1}, text="", reply_to={"text": "b"})
    full.extra.update({"by": ["ada"]})
    values = [ProtobufSerializer(type(m), client)(m, value_context("shop")) for m in (like(id="x"), full, review())]
    decoder = decoder_for({"source": "extra.by.0"}, registry, ["replyTo"], where={"@type": "shop.Reviews.Review"})
    messages, errors, rows, passed = decoder.decode_all(ListedRecords(values))
    assert messages == [Labeled(2**60, "", {"a": 1}, label="SPAM", source="ada", time=1.7e12), Labeled(label="HAM")]
    assert (errors, rows) == ({}, [1, 2])
    assert json.loads(passed.splitlines()[0]) == {"replyTo": {"label": "HAM", "text": "b"}}


@pytest.mark.parametrize("format", ["avro", "protobuf"])
def test_an_array_of_floats_is_a_vector_and_an_empty_one_is_none(client, registry, format):
    records = [{"id": "p", "label": "a", "embedding": own} for own in ([0.5, -0.1], [], [float("nan"), 1])]
    if format == "avro":
        schema = avro_record("Photo", id="string", label="string", embedding={"type": "array", "items": "float"})
        serialize = avro_serializer(client, schema)
    else:
        source = 'syntax = "proto3"; message Photo { string id = 1; string label = 2; repeated float embedding = 3; }'
        photo = proto_classes({"photo.proto": source})["Photo"]
        serialize, records = ProtobufSerializer(photo, client), [photo(**record) for record in records]
    values = ListedRecords([serialize(record, value_context(f"photos-{format}")) for record in records])
    *sound, unsound = decoder_for({"vector": "embedding"}, registry).decode_all(values).messages
    assert list(map(learnable_vector, sound)) == [pack_vector([0.5, -0.1]), None]
    with pytest.raises(InvalidInput, match="finite numbers"):
        learnable_vector(unsound)


def test_a_registry_may_give_protobuf_as_source_text(server, registry):
    post = PROTO_FILES["post.proto"].replace("package forum;", 'package forum; import "google/type/date.proto";')
    server.register("as-text", {"schemaType": "PROTOBUF", "schema": post})
    references = [{"name": "post.proto", "subject": "as-text", "version": 1}]
    found = server.register(
        "e", {"schemaType": "PROTOBUF", "schema": PROTO_FILES["event.proto"], "references": references}
    )
    value = b"\0" + found["id"].to_bytes(4) + b"\2\2" + event_class()(**DECISION).SerializeToString()
    assert decoder_for(FIELDS, registry).decode(None, value) == EXPECTED


@settings(max_examples=60)
@given(st.data())
def test_a_damaged_record_never_affects_its_neighbours(registry, written, data):
    value = data.draw(st.sampled_from(written))
    start = data.draw(st.integers(0, len(value)))
    damaged = value[:start] + data.draw(st.binary(max_size=3)) + value[data.draw(st.integers(start, len(value))) :]
    decoder = decoder_for(FIELDS, registry)
    alone, together = (decoder.decode_all(ListedRecords(values)) for values in ([damaged], [damaged, *written]))
    assert (together.messages, together.errors) == ([*alone.messages, *[EXPECTED] * 3], alone.errors)


@pytest.mark.parametrize("format", [0, 1], ids=["avro", "protobuf"])
def test_damaged_records_keep_their_places_in_a_large_batch(registry, written, format):
    damaged, whole = {0, 255, 256, 599}, written[format]
    values = [whole[:-1] if row in damaged else whole for row in range(600)]
    messages, errors, *_ = decoder_for(FIELDS, registry).decode_all(ListedRecords(values))
    assert errors.keys() == damaged
    assert [message for row, message in enumerate(messages) if row not in damaged] == [EXPECTED] * 596


def test_what_can_never_be_read_is_invalid(server, registry, written):
    broken = server.register("broken", {"schema": '{"type": "nothing"}'})["id"]
    causes = {
        b'{"text": "plain"}': "no schema id",
        b"\0\0\1\0\0a": "schema 65536 .* does not have it",
        b"\0" + broken.to_bytes(4): "not valid Avro",
        written[0] + b"more": "do not fit the Avro schema",
        written[1][:-1]: "do not fit the Protobuf schema",
        written[1][:5] + b"\2\x10": "do not fit the Protobuf schema",
    }
    for value, cause in causes.items():
        with pytest.raises(InvalidInput, match=cause):
            decoder_for(FIELDS, registry).decode(None, value)


def test_an_event_loop_decodes_only_with_schemas_that_are_at_hand(server, written):
    with closing(Registry(SchemaRegistry(server.url))) as fresh:
        decode = partial(decoder_for(FIELDS, fresh).decode_all, ListedRecords(written[:1]))
        assert without_waiting(decode) is None
        assert decode().messages == without_waiting(decode).messages == [EXPECTED]


def test_no_record_is_blamed_for_a_registry_that_is_away_or_empty(registry):
    with StandInRegistry("ada:secret") as server:
        value, decoders = b"\0\0\0\0\1" + b'{"text": "a"}', {}
        for password in ("wrong", "secret"):
            decoders[password] = decoder_for({}, Registry(SchemaRegistry(server.url, "ada", password)))

        def failure(password="secret"):
            with pytest.raises(Unavailable) as raised:
                decoders[password].decode(None, value)
            assert password not in str(raised.value)
            return str(raised.value)

        assert "holds no schemas" in failure()
        server.register("a", {"schemaType": "JSON", "schema": "{}"})
        assert "HTTP 401; check `username`" in failure("wrong")
        for server.failure in (404, 429, 500):
            assert f"HTTP {server.failure}" in failure()
        server.failure = None
        server.stop()
        assert "check that it runs" in failure()
        server.start()
        assert decoders["secret"].decode(None, value).text == "a"
    assert decoders["secret"].decode(None, value).text == "a"
