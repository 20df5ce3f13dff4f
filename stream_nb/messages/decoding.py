"""From a record's bytes to a message. To add an input format, implement `Decoder`; `Deployment.decoders` picks one."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, Protocol

import msgspec

from stream_nb.errors import InvalidInput
from stream_nb.messages.field_mapping import KEY_PATH, Paths, follow_path, map_fields
from stream_nb.messages.inputs import Message, Unlabeled, check_integer_names, convert
from stream_nb.messages.surrogates import decode_json

MAX_NESTING = 256
DEEP_BYTES = 2 * MAX_NESTING  # JSON must be longer than this to be nested too deeply
_TOO_DEEP = f"the message is nested more than {MAX_NESTING} levels deep; flatten it"
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, Any])
_STRINGS_AND_SCALARS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++', re.DOTALL)


class Decoder(Protocol[Message]):
    """Reads one topic's records. A subclass needs only `decode` and `stand_in`; the rest it may make faster."""

    reads_keys: bool  # if false, callers need not extract the records' keys

    def decode(self, key: bytes | None, value: bytes) -> Message:
        """Return the record's message, or raise `InvalidInput`."""

    def stand_in(self, key: bytes | None, value: bytes) -> Message:
        """Return an empty message for an invalid record, with the record's id if that much can be read."""

    def decode_all(
        self, keys: Sequence[bytes | None] | None, values: Sequence[bytes]
    ) -> tuple[list[Message], dict[int, str]]:
        """Return a message for each record, and by index the reason why a record is invalid."""
        messages, errors = [], {}
        for index, (key, value) in enumerate(zip(keys or [None] * len(values), values, strict=True)):
            try:
                messages.append(self.decode(key, value))
            except InvalidInput as error:
                messages.append(self.stand_in(key, value))
                errors[index] = str(error)
        return messages, errors

    def decode_lines(
        self, lines: memoryview, count: int, longest: int, bracketed: Mapping[int, bytes]
    ) -> list[Message] | None:
        """Decode `count` records joined as JSON Lines, or return None to have `decode_all` called instead.

        `longest` is the largest record's size. `bracketed` has, by row, those with over `MAX_NESTING` opening brackets.
        """
        return None


class JsonDecoder(Decoder[Message]):
    """`paths` says where a topic with a layout of its own keeps each field."""

    def __init__(self, shape: type[Message], max_bytes: int, paths: Paths | None = None) -> None:
        self._shape: type[Message] = shape
        self._max_bytes, self._paths = max_bytes, paths
        self.reads_keys = bool(paths)
        self._json: Any = msgspec.json.Decoder(dict[str, Any] if paths else shape)

    def decode(self, key: bytes | None, value: bytes) -> Message:
        if len(value) > self._max_bytes:
            raise InvalidInput(
                f"the message has {len(value)} bytes, over the limit of {self._max_bytes}; "
                "shorten it, or raise `limits.document_bytes`"
            )
        try:
            parsed = decode_json(self._json, value)
            fields = self._paths and map_fields(parsed, key, self._paths, self._shape.__struct_fields__)
        except RecursionError:
            raise InvalidInput(_TOO_DEEP) from None
        except msgspec.ValidationError as error:
            raise InvalidInput(f"wrong type: {error}") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InvalidInput(f"not UTF-8 JSON: {error}") from None
        if _too_deep(value, None if self._paths else parsed.text):
            raise InvalidInput(_TOO_DEEP)
        if self._paths:
            return convert(fields, self._shape)
        message: Message = parsed
        check_integer_names([message], len(value))
        return message

    def stand_in(self, key: bytes | None, value: bytes) -> Message:
        path = str((self._paths or {}).get("id", "id"))
        try:
            fields = {} if path == KEY_PATH else decode_json(_OBJECT_DECODER, value)
            return self._shape(id=convert({"id": follow_path(fields, key, path)}, Unlabeled).id)
        except (ValueError, RecursionError):
            return self._shape()

    def decode_all(
        self, keys: Sequence[bytes | None] | None, values: Sequence[bytes]
    ) -> tuple[list[Message], dict[int, str]]:
        longest = max(map(len, values), default=0)
        messages = self._parse_all(lambda: list(map(self._json.decode, values)), longest)
        if messages and (longest <= DEEP_BYTES or not any(map(_too_deep, values, [m.text for m in messages]))):
            return messages, {}
        return super().decode_all(keys, values)

    def decode_lines(
        self, lines: memoryview, count: int, longest: int, bracketed: Mapping[int, bytes]
    ) -> list[Message] | None:
        # Each line begins with `{` and ends with `}`. A line break between those two is valid only outside every
        # value, so no record can reach into the next.
        messages = self._parse_all(lambda: self._json.decode_lines(lines), longest)
        if len(messages) != count or any(_too_deep(value, messages[row].text) for row, value in bracketed.items()):
            return None
        return messages

    def _parse_all(self, parse: Callable[[], list[Message]], longest: int) -> list[Message]:
        """Return what `parse` does, or no messages if any record is invalid or needs its fields mapped."""
        if not self._paths and longest <= self._max_bytes:
            with suppress(ValueError, RecursionError):
                messages = parse()
                check_integer_names(messages, longest)
                return messages
        return []


def _too_deep(value: bytes, text: str | None) -> bool:
    """Return whether valid JSON is nested past `MAX_NESTING`. Most messages have too few bytes outside `text`."""
    if len(value) - len(text or "") <= DEEP_BYTES or value.count(b"[") + value.count(b"{") <= MAX_NESTING:
        return False
    brackets = _STRINGS_AND_SCALARS.sub(b"", value)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)) > MAX_NESTING
