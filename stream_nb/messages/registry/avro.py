"""Reads paths from Avro, with fastavro. Each record is read by its writer's schema, and paths go by name."""

import json
import secrets
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from io import BytesIO
from itertools import repeat
from operator import itemgetter
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from stream_nb.messages.paths import TYPE_PATH, Reader, batch_reader, follow_steps, route_of
from stream_nb.messages.registry.framing import Schema, UnusableSchema

_MARKER = secrets.token_bytes(16)
_OWN = "stream-nb-"  # no field's name can begin so. Before a logical type's, it keeps fastavro's own reader away.
_MARKER_FIELD, _VALUE_FIELD = f"{_OWN}marker", f"{_OWN}value"
_PRIMITIVES = "null", "boolean", "int", "long", "float", "double", "bytes", "string"
_READERS: dict[str, Any] = LOGICAL_READERS
_READERS[f"long-{_OWN}timestamp-micros"] = lambda time, *_: time // 1000
_READERS[f"long-{_OWN}timestamp-nanos"] = lambda time, *_: time // 1_000_000
_READERS[f"bytes-{_OWN}decimal"] = _READERS[f"fixed-{_OWN}decimal"] = lambda digits, schema, _: (
    int.from_bytes(digits, signed=True) / 10 ** schema.get("scale", 0)
)


class AvroSchema(Schema):
    """Values come out as JSON would give them: a timestamp as epoch milliseconds, and a decimal as a float."""

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        try:
            named: dict[str, Any] = {}
            for needed in references.values():
                _parse(needed, named)
            self._schema = _parse(text, named)
            self._batch = _batch_of(self._schema, named)
        except (SchemaParseException, ValueError, TypeError, LookupError) as error:
            raise UnusableSchema(f"it is not valid Avro ({str(error)[:200]})") from None

    def reader(self, paths: Collection[str], selector: bytes) -> Reader:
        return batch_reader(partial(self._read, paths), paths, "its bytes do not fit the Avro schema that it names")

    def _read(self, paths: Collection[str], payloads: Sequence[bytes]) -> dict[str, list[Any]]:
        stream = BytesIO()
        fastavro.schemaless_writer(stream, "long", len(payloads))
        stream.writelines((_MARKER.join(payloads), _MARKER, b"\0"))
        stream.seek(0)
        try:
            items: Any = fastavro.schemaless_reader(stream, self._batch)
        except Exception as error:  # damaged bytes raise errors of many kinds
            raise ValueError from error
        records = items["items"]
        if stream.read(1) or list(map(dict.pop, records, repeat(_MARKER_FIELD))) != [_MARKER] * len(payloads):
            raise ValueError
        if not _is_record(self._schema):
            records = list(map(itemgetter(_VALUE_FIELD), records))
        by_path = {path: follow_steps(records, route_of(path)) for path in paths if path != TYPE_PATH}
        if TYPE_PATH in paths:
            by_path[TYPE_PATH] = list(map(self._type_of, payloads))
        return by_path

    def _type_of(self, payload: bytes) -> Any:
        """Return the record's full name. Where the schema is a union, the payload begins with the branch's number."""
        schema = self._schema
        if isinstance(schema, list):
            branch: Any = fastavro.schemaless_reader(BytesIO(payload), "long")
            schema = schema[branch]
        return schema.get("name", schema["type"]) if isinstance(schema, dict) else schema


def _parse(text: str, named: dict[str, Any]) -> Any:
    """Return the schema, and add its named types to `named`."""
    return fastavro.parse_schema(json.loads(text, object_hook=_simplified), named)


def _simplified(node: dict[str, Any]) -> Any:
    """Rename a logical type that has a reader here. Drop any other from a primitive, which is then read faster."""
    node.pop("default", None)  # a writer's are never used, and some that registries accept are of the wrong type
    if "logicalType" not in node or "type" not in node:
        return node
    own = f"{_OWN}{node['logicalType']}"
    is_plain = node["type"] in _PRIMITIVES and "name" not in node and f"{node['type']}-{own}" not in _READERS
    return node["type"] if is_plain else {**node, "logicalType": own}


def _is_record(schema: Any) -> bool:
    return isinstance(schema, dict) and schema["type"] == "record"


def _batch_of(schema: Any, named: dict[str, Any]) -> Any:
    """Return the schema of an array of such records, since each call of fastavro costs as much as a small record.

    A secret marker follows each record, which shows that it ended where it should.
    """
    fields = schema["fields"] if _is_record(schema) else [{"name": _VALUE_FIELD, "type": schema}]
    marker = {"name": _MARKER_FIELD, "type": {"type": "fixed", "name": "StreamNBMarker", "size": len(_MARKER)}}
    item = {"type": "record", "name": "StreamNBItem", "fields": [marker]}
    items = {"name": "items", "type": {"type": "array", "items": item}}
    batch: Any = fastavro.parse_schema({"type": "record", "name": "StreamNBBatch", "fields": [items]}, named)
    batch["fields"][0]["type"]["items"]["fields"][:0] = fields  # parsed already; a second time, their names would clash
    return batch
