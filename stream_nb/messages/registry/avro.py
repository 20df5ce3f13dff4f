"""Reads paths from Avro, with fastavro. Each record is read by its writer's schema, and paths go by name."""

import json
from collections.abc import Collection, Mapping
from functools import partial
from io import BytesIO
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException
from msgspec import UNSET

from stream_nb.messages.paths import TYPE_PATH, Columns, Reader, follow_steps, steps_of
from stream_nb.messages.raw_records import RawRecords
from stream_nb.messages.registry.framing import Schema, UnusableSchema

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
            self._schema = _parse(text, named)
        except (SchemaParseException, ValueError, TypeError, LookupError) as error:
            raise UnusableSchema(f"it is not valid Avro ({str(error)[:200]})") from None

    def reader(self, paths: Collection[str], selector: bytes) -> Reader:
        return partial(self._read, paths)

    def _read(self, paths: Collection[str], records: RawRecords) -> Columns:
        parsed: list[Any] = [UNSET] * records.size
        errors, schema, read = {}, self._schema, fastavro.schemaless_reader
        for row, stream in enumerate(map(BytesIO, records.values())):
            try:
                record: Any = read(stream, schema)
                if stream.read(1):
                    raise ValueError
                parsed[row] = record["value"]
            except Exception:  # damaged bytes raise errors of many kinds
                errors[row] = "its bytes do not fit the Avro schema that it names"
        by_path = {path: follow_steps(parsed, steps_of(path)) for path in paths if path != TYPE_PATH}
        if TYPE_PATH in paths:
            payloads = enumerate(records.values())
            by_path[TYPE_PATH] = [UNSET if row in errors else self._type_of(payload) for row, payload in payloads]
        return Columns(by_path, errors)

    def _type_of(self, payload: bytes) -> Any:
        """Return the record's full name. Where the schema is a union, the payload begins with the branch's number."""
        schema = self._schema["fields"][0]["type"]
        if isinstance(schema, list):
            branch: Any = fastavro.schemaless_reader(BytesIO(payload), "long")
            schema = schema[branch]
        return schema.get("name", schema["type"]) if isinstance(schema, dict) else schema


def _parse(text: str, named: dict[str, Any]) -> Any:
    """Return the schema parsed, and add its named types to `named`.

    It is wrapped in a record, which has the same bytes: fastavro would parse a bare union again at every read.
    """
    field = {"name": "value", "type": json.loads(text, object_hook=_with_own_logical_type)}
    return fastavro.parse_schema({"type": "record", "name": "StreamNBWrapper", "fields": [field]}, named)


def _with_own_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    return {**node, "logicalType": f"{_OWN}{node['logicalType']}"} if "logicalType" in node else node
