"""Decodes a topic as its `[[inputs]]` say. Each step takes a whole column, which spares Python a loop over records."""

from collections.abc import Collection, Sequence
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

import msgspec

from stream_nb.messages.decoding import Decoded, Decoder, JsonDecoder, too_large
from stream_nb.messages.field_mapping import FieldMapping, taken
from stream_nb.messages.inputs import Message
from stream_nb.messages.json_reader import JsonReader, PlainKeyReader, read_text
from stream_nb.messages.paths import HEADER_PREFIX, KEY_PATH, WHOLE, Columns, Reader
from stream_nb.messages.raw_records import ListedRecords, RawRecords
from stream_nb.messages.registry.framing import KEY_HEADER, VALUE_HEADER, FramedReader, with_frames
from stream_nb.settings import Input

if TYPE_CHECKING:
    from stream_nb.messages.registry.client import Registry

MAX_PASSED_BYTES = 100_000  # so that a prediction always fits its topic
_BLOCK = 512  # records; their parsed objects stay in the processor's cache


def topic_decoder(
    inputs: Sequence[Input],
    shape: type[Message],
    max_bytes: int,
    registry: "Registry | None" = None,
    pass_fields: Sequence[str] = (),
) -> Decoder[Message]:
    """Return the decoder for a topic's inputs of one kind. With none, messages have stream-nb's own layout."""
    if not inputs and not pass_fields:
        return JsonDecoder(shape, max_bytes)
    inputs = inputs or [Input("", "unlabeled")]
    return InputDecoder(inputs, shape, max_bytes, registry if inputs[0].format == "registry" else None, pass_fields)


class RecordReader:
    """Reads paths from records' values, keys and headers. Given a registry, it expects Confluent's framing."""

    def __init__(self, paths: Collection[str], registry: "Registry | None", vector_path: str = "") -> None:
        self._framed = registry is not None
        self._headers = {path: path.removeprefix(HEADER_PREFIX) for path in paths if path.startswith(HEADER_PREFIX)}
        self._in_key = {path: path.partition(".")[2] for path in paths if path.partition(".")[0] == KEY_PATH}
        self._ignored = {WHOLE}.intersection(paths)
        in_value = set(paths).difference(self._headers, self._in_key, self._ignored)
        in_key = set(self._in_key.values())
        vector_path = vector_path if vector_path in in_value else ""
        self._values: Reader = FramedReader(registry, in_value) if registry else JsonReader(in_value, vector_path)
        plain_keys = PlainKeyReader(in_key)
        self._keys: Reader = FramedReader(registry, in_key, plain_keys) if registry else plain_keys
        self.header_names = sorted({*self._headers.values(), *((KEY_HEADER, VALUE_HEADER) if registry else ())})

    def __call__(self, records: RawRecords) -> tuple[Columns, dict[str, dict[int, str]]]:
        """Return the columns, and by path the faults of keys and headers, which matter only to inputs that use them."""
        values = ListedRecords(with_frames(records.values(), records, VALUE_HEADER)) if self._framed else records
        columns, faults = self._values(values), {}
        columns.by_path.update(Columns.absent(self._ignored, records.size).by_path)
        if self._in_key:
            keys = self._read_keys(records)
            for path, inner in self._in_key.items():
                columns.by_path[path] = keys.by_path[inner]
                faults[path] = {row: f"cannot read the key: {error}" for row, error in keys.errors.items()}
        for path, name in self._headers.items():
            found = list(map(records.headers_named(name).get, range(records.size)))
            columns.by_path[path], faults[path] = read_text(found, f"the header {name}")
        return columns, faults

    def _read_keys(self, records: RawRecords) -> Columns:
        keys: list[Any] = with_frames(records.keys(), records, KEY_HEADER) if self._framed else list(records.keys())
        if None not in keys:
            return self._keys(ListedRecords(keys))
        rows = [row for row, key in enumerate(keys) if key is not None]
        columns = Columns.absent(self._in_key.values(), len(keys))
        columns.fill(rows, self._keys(ListedRecords(taken(keys, rows))))
        return columns


class InputDecoder(Decoder[Message]):
    """`inputs` are those of one topic and kind. A record goes to the first whose `where` it matches."""

    def __init__(
        self,
        inputs: Sequence[Input],
        shape: type[Message],
        max_bytes: int,
        registry: "Registry | None",
        pass_fields: Sequence[str],
    ) -> None:
        self._shape: type[Message] = shape
        self._mappings: list[FieldMapping[Message]] = [FieldMapping(source, shape) for source in inputs]
        self._max_bytes, self._passed = max_bytes, list(dict.fromkeys(pass_fields))
        paths = {*self._passed, *(path for one in self._mappings for path in one.paths)}
        others = {*self._passed, *(path for one in self._mappings for path in one.paths_but_vector)}
        self._read = RecordReader(paths, registry, min(paths - others, default=""))
        self.header_names = self._read.header_names
        fields = [(f"field{n}", Any, msgspec.field(name=path)) for n, path in enumerate(self._passed)]
        self._passed_type = msgspec.defstruct("Passed", fields, gc=False)  # its JSON leaves out what is UNSET

    def decode_all(self, records: RawRecords) -> Decoded[Message]:
        if records.size <= _BLOCK:
            return self._decode_block(records)
        messages, errors, rows, passed = list[Message](), dict[int, str](), list[int](), list[bytes]()
        for first in range(0, records.size, _BLOCK):
            block = self._decode_block(records.part(first, first + _BLOCK))
            errors.update((len(messages) + index, error) for index, error in block.errors.items())
            messages += block.messages
            rows += [first + row for row in block.rows]
            passed.append(block.passed)
        return Decoded(messages, errors, rows, b"".join(passed))

    def _decode_block(self, records: RawRecords) -> Decoded[Message]:
        (columns, unreadable), faults = self._read(records)
        longest, oversized = records.longest(), {}
        if longest > self._max_bytes:
            sizes = enumerate(map(len, records.values()))
            oversized = {row: too_large(size, self._max_bytes) for row, size in sizes if size > self._max_bytes}
        parts: list[Decoded[Message]] = []
        left: Sequence[int] = range(records.size)
        for mapping in self._mappings:
            rows = mapping.matching(columns.__getitem__, left)
            known = {row: error for path in mapping.paths & faults.keys() for row, error in faults[path].items()}
            parts.append(self._map(mapping, columns, rows, known | unreadable | oversized, longest))
            if unreadable or mapping is not self._mappings[-1]:
                left = list(filterfalse(set(rows).__contains__, left))
        # An unreadable record might have matched, so it is not skipped.
        if unreadable and (rows := [row for row in left if row in unreadable]):
            errors = {index: oversized.get(row, unreadable[row]) for index, row in enumerate(rows)}
            parts.append(Decoded([self._shape() for _ in rows], errors, rows))
        decoded = _merged(parts)
        return self._with_passed(decoded, columns) if self._passed else decoded

    def _map(
        self,
        mapping: FieldMapping[Message],
        columns: dict[str, list[Any]],
        rows: Sequence[int],
        faults: dict[int, str],
        longest: int,
    ) -> Decoded[Message]:
        errors = {index: faults[row] for index, row in enumerate(rows) if row in faults} if faults else {}
        messages = mapping.messages(lambda path: taken(columns[path], rows), len(rows), errors, longest)
        return Decoded(messages, errors, rows)

    def _with_passed(self, decoded: Decoded[Message], columns: dict[str, list[Any]]) -> Decoded[Message]:
        fields = map(self._passed_type, *(taken(columns[path], decoded.rows) for path in self._passed))
        passed = msgspec.json.Encoder().encode_lines(fields)
        if len(passed) > MAX_PASSED_BYTES:
            lines = passed.split(b"\n")
            for index in [index for index, line in enumerate(lines) if len(line) > MAX_PASSED_BYTES]:
                lines[index], decoded.messages[index] = b"{}", self._shape(id=decoded.messages[index].id)
                decoded.errors.setdefault(index, f"its `pass_fields` are over {MAX_PASSED_BYTES} bytes; pass less")
            passed = b"\n".join(lines)
        return decoded._replace(passed=passed)


def _merged(parts: list[Decoded[Message]]) -> Decoded[Message]:
    """Return the parts' messages in the order of their records."""
    if len(parts := [part for part in parts if part.rows] or parts[:1]) == 1:
        return parts[0]
    by_row = {row: message for part in parts for row, message in zip(part.rows, part.messages, strict=True)}
    errors = {part.rows[index]: error for part in parts for index, error in part.errors.items()}
    rows = sorted(by_row)
    indexed = {index: errors[row] for index, row in enumerate(rows) if row in errors} if errors else {}
    return Decoded(list(map(by_row.__getitem__, rows)), indexed, rows)
