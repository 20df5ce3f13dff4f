"""Reads paths from Avro, with fastavro. Each record is read by its writer's schema, and paths go by name."""

import json
import secrets
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from io import BytesIO
from operator import itemgetter
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from stream_nb.messages.paths import TYPE_PATH, Reader, batch_reader, follow_steps, steps_of
from stream_nb.messages.registry.framing import Schema, UnusableSchema

_MARKER = secrets.token_bytes(16)
_OWN = "stream-nb-"  # before the name of a logical type, so that fastavro's own reader for it is not used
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
            self._batch = _parse(text, named)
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
        items = items["items"]
        if stream.read(1) or list(map(itemgetter("marker"), items)) != [_MARKER] * len(payloads):
            raise ValueError
        records = list(map(itemgetter("value"), items))
        by_path = {path: follow_steps(records, steps_of(path)) for path in paths if path != TYPE_PATH}
        if TYPE_PATH in paths:
            by_path[TYPE_PATH] = list(map(self._type_of, payloads))
        return by_path

    def _type_of(self, payload: bytes) -> Any:
        """Return the record's full name. Where the schema is a union, the payload begins with the branch's number."""
        schema = self._batch["fields"][0]["type"]["items"]["fields"][0]["type"]
        if isinstance(schema, list):
            branch: Any = fastavro.schemaless_reader(BytesIO(payload), "long")
            schema = schema[branch]
        return schema.get("name", schema["type"]) if isinstance(schema, dict) else schema


def _parse(text: str, named: dict[str, Any]) -> Any:
    """Return the schema of a batch of such records, and add the named types to `named`.

    A batch is an array, since each call of fastavro costs as much as a small record. A secret marker follows each
    record, which shows that it ended where it should.
    """
    value = {"name": "value", "type": json.loads(text, object_hook=_with_own_logical_type)}
    marker = {"name": "marker", "type": {"type": "fixed", "name": "StreamNBMarker", "size": len(_MARKER)}}
    items = {"type": "array", "items": {"type": "record", "name": "StreamNBItem", "fields": [value, marker]}}
    batch = {"type": "record", "name": "StreamNBBatch", "fields": [{"name": "items", "type": items}]}
    return fastavro.parse_schema(batch, named)


def _with_own_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    return {**node, "logicalType": f"{_OWN}{node['logicalType']}"} if "logicalType" in node else node
