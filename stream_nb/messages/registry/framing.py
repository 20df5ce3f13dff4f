"""Confluent's framing: a zero byte and a 4-byte schema id, or a one and a 16-byte GUID; then the payload.

A producer may put that frame in a header instead. For Protobuf it also says which of the schema's messages follows.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import compress, repeat
from operator import itemgetter, not_
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from stream_nb.errors import InvalidInput
from stream_nb.messages.json_reader import JsonReader
from stream_nb.messages.paths import Columns, Reader
from stream_nb.messages.raw_records import ListedRecords, RawRecords

if TYPE_CHECKING:
    from stream_nb.messages.registry.client import Registry

KEY_HEADER, VALUE_HEADER = "__key_schema_id", "__value_schema_id"
CACHED_SCHEMAS = 1000
_ID_ENDS = {b"\0": 5, b"\1": 17}  # by the first byte
_UNFRAMED = 'it has no schema id, in front or in a header; if the topic holds plain JSON, set format = "json"'


class UnusableSchema(InvalidInput):
    """The registry says that it has no such schema, or gives one that cannot be parsed."""


class Schema(Protocol):
    def frame_end(self, value: bytes, id_end: int) -> int:
        """Return where the payload starts, given where the schema id ends."""
        return id_end

    def reader(self, paths: Collection[str], selector: bytes) -> Reader:
        """Return a reader of the payloads whose frames have `selector` after the schema id."""


class JsonSchema(Schema):
    """The payload is plain JSON. It is not validated: the producer's serializer did that."""

    def reader(self, paths: Collection[str], selector: bytes) -> Reader:
        return JsonReader(paths)


def with_frames(payloads: Sequence[bytes | None], records: RawRecords, header: str) -> list[Any]:
    """Return the records' keys or values, with any frame that is in this header put in front."""
    framed = list(payloads)
    for row, frame in records.headers_named(header).items():
        if (payload := framed[row]) is not None:
            framed[row] = frame + payload
    return framed


class FramedReader:
    """Reads each record by the schema that it was written with. `unframed` reads those that name none."""

    def __init__(self, registry: "Registry", paths: Collection[str], unframed: Reader | None = None) -> None:
        self._registry, self._paths, self._unframed = registry, paths, unframed
        self._reader: Any = lru_cache(CACHED_SCHEMAS)(lambda schema, selector: schema.reader(paths, selector))

    def __call__(self, records: RawRecords) -> Columns:
        values = records.values()
        rows: Sequence[int] = range(len(values))
        parts: list[tuple[list[int], Columns]] = []
        while rows:
            same, start, reader = self._like_first(values)
            part = reader(ListedRecords(list(map(itemgetter(slice(start, None)), compress(values, same)))))
            if not parts and all(same):
                return part
            parts.append((list(compress(rows, same)), part))
            rows, values = list(compress(rows, map(not_, same))), list(compress(values, map(not_, same)))
        columns = Columns.absent(self._paths, records.size)
        for own_rows, part in parts:
            columns.fill(own_rows, part)
        return columns

    def _like_first(self, values: Sequence[bytes]) -> tuple[list[bool], int, Reader]:
        """Return which values have the first one's frame, the size of that frame, and a reader for their payloads."""
        first = values[0]
        if not (id_end := _id_end(first)):
            return [not _id_end(value) for value in values], 0, self._unframed or self._refusing(_UNFRAMED)
        try:
            schema = self._registry.schema(UUID(bytes=first[1:id_end]) if first[0] else int.from_bytes(first[1:id_end]))
            end = schema.frame_end(first, id_end)
            reader = self._reader(schema, first[id_end:end])
        except UnusableSchema as error:
            end, reader = id_end, self._refusing(str(error))
        except InvalidInput as error:  # the frame is damaged, and may be the start of a whole one
            return [value == first for value in values], 0, self._refusing(str(error))
        return list(map(bytes.startswith, values, repeat(first[:end]))), end, reader

    def _refusing(self, reason: str) -> Reader:
        return lambda records: Columns.absent(self._paths, records.size, reason)


def _id_end(value: bytes) -> int:
    """Return where the value's schema id ends, or 0 if it has none."""
    end = _ID_ENDS.get(value[:1], 0)
    return end if end <= len(value) else 0
