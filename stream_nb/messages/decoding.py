"""From records to messages. `JsonDecoder` reads stream-nb's own layout, and `InputDecoder` anyone else's."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from itertools import accumulate
from typing import Any, Generic, NamedTuple, Protocol

import msgspec

from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.messages.inputs import Message, Unlabeled, check_integer_names, convert
from stream_nb.messages.raw_records import VECTOR_STAND_IN, Headers, ListedRecords, RawRecords
from stream_nb.messages.surrogates import Value, decode_json

MAX_NESTING = 256
DEEP_BYTES = 2 * MAX_NESTING  # JSON must be longer than this to be nested too deeply
TOO_DEEP = f"the message is nested more than {MAX_NESTING} levels deep; flatten it"
SKIPPED = "it matches the `where` of no input"
_FRAMED = 'it may be in a schema registry\'s framing, which needs an input with format = "registry"'
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, Any])
_STRINGS_AND_SCALARS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++', re.DOTALL)
_RAW_STAND_IN = msgspec.Raw(b"%d" % VECTOR_STAND_IN)
may_wait = ContextVar("may_wait", default=True)  # for a server, such as a schema registry


class Skipped(InvalidInput):
    """The record is of another kind than its topic's inputs take."""


class Decoded(NamedTuple, Generic[Message]):
    """A message for each record that is not skipped. An invalid one's has no content, but its id if that was read."""

    messages: list[Message]
    errors: dict[int, str]  # why a message is invalid, by its index
    rows: Sequence[int]  # of each message's record
    passed: bytes = b""  # each message's `pass_fields`, as JSON Lines


class Decoder(Protocol[Message]):
    """Reads one topic's records. Both methods raise `Unavailable` while a schema cannot be fetched."""

    header_names: Collection[str] = ()  # of the headers that it reads, which a dead letter has to keep

    def decode_all(self, records: RawRecords) -> Decoded[Message]: ...

    def decode(self, key: bytes | None, value: bytes, headers: Headers = ()) -> Message:
        """Return the record's message, or raise `InvalidInput`, of which `Skipped` is one kind."""
        messages, errors, *_ = self.decode_all(ListedRecords([value], [key], [headers]))
        if errors:
            raise InvalidInput(errors[0])
        if not messages:
            raise Skipped(SKIPPED)
        return messages[0]


class JsonDecoder(Decoder[Message]):
    def __init__(self, shape: type[Message], max_bytes: int) -> None:
        self._shape: type[Message] = shape
        self._max_bytes = max_bytes
        self._json: msgspec.json.Decoder[Message] = msgspec.json.Decoder(shape)

    def decode(self, key: bytes | None, value: bytes, headers: Headers = ()) -> Message:
        if len(value) > self._max_bytes:
            raise InvalidInput(too_large(len(value), self._max_bytes))
        message = parse_json(self._json, value)
        if too_deep(value, message.text):
            raise InvalidInput(TOO_DEEP)
        check_integer_names([message], len(value))
        return message

    def decode_all(self, records: RawRecords) -> Decoded[Message]:
        if (longest := records.longest()) <= self._max_bytes:
            with suppress(ValueError, RecursionError):
                messages, suspects, vectors = parse_all(self._json, records, b'"vector"')
                if any(messages[row].vector != _RAW_STAND_IN for row in vectors):  # it was some other field's
                    messages, suspects, vectors = parse_all(self._json, records)
                for row, vector in vectors.items():
                    messages[row].vector = vector  # type: ignore[assignment]
                check_integer_names(messages, longest)
                if not any(too_deep(value, messages[row].text) for row, value in suspects.items()):
                    return Decoded(messages, {}, range(records.size))
        messages, errors = [], {}
        for row, value in enumerate(records.values()):
            try:
                messages.append(self.decode(None, value))
            except InvalidInput as error:
                messages.append(self._stand_in(value))
                errors[row] = str(error)
        return Decoded(messages, errors, range(records.size))

    def _stand_in(self, value: bytes) -> Message:
        try:
            return self._shape(id=convert({"id": parse_json(_OBJECT_DECODER, value).get("id")}, Unlabeled).id)
        except InvalidInput:
            return self._shape()


def without_waiting(decode: Callable[[], Decoded[Message]]) -> Decoded[Message] | None:
    """Return what `decode` does, or None if it would have to ask a server. So an event loop can call this."""
    token = may_wait.set(False)
    try:
        return decode()
    except Unavailable:
        return None
    finally:
        may_wait.reset(token)


def parse_json(decoder: "msgspec.json.Decoder[Value]", value: bytes) -> Value:
    try:
        return decode_json(decoder, value)
    except RecursionError:
        raise InvalidInput(TOO_DEEP) from None
    except msgspec.ValidationError as error:
        raise InvalidInput(f"wrong type: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"not UTF-8 JSON: {_FRAMED if value.startswith(bytes(1)) else error}") from None


def parse_all(
    decoder: "msgspec.json.Decoder[Value]", records: RawRecords, vector_key: bytes = b""
) -> tuple[list[Value], Mapping[int, bytes], Mapping[int, bytes]]:
    """Return each value parsed, and the `bracketed` and `vectors` of `Lines`. Raise if any value is invalid."""
    if lines := records.lines(vector_key):
        if len(parsed := decoder.decode_lines(lines.content)) != records.size:
            raise ValueError("a record holds several JSON values")
        return parsed, lines.bracketed, lines.vectors
    values = records.values()
    parsed = list(map(decoder.decode, values))
    return parsed, dict(enumerate(values)) if records.longest() > DEEP_BYTES else {}, {}


def too_large(size: int, limit: int) -> str:
    return f"the message has {size} bytes, over the limit of {limit}; shorten it, or raise `limits.document_bytes`"


def too_deep(value: bytes, text: str | None = None) -> bool:
    """Return whether valid JSON is nested past `MAX_NESTING`. Most messages have too few bytes outside `text`."""
    if len(value) - len(text or "") <= DEEP_BYTES or value.count(b"[") + value.count(b"{") <= MAX_NESTING:
        return False
    brackets = _STRINGS_AND_SCALARS.sub(b"", value)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0) > MAX_NESTING
