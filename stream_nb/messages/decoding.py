"""From a record's bytes to a message."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, Generic

import msgspec
from msgspec import UNSET

from stream_nb.errors import InvalidInput
from stream_nb.messages.inputs import Message, Unlabeled, convert

MAX_NESTING = 256
DEEP_BYTES = 2 * MAX_NESTING  # JSON must be longer than this to be nested too deeply
Paths = Mapping[Any, str | list[str] | dict[str, str]]
_TOO_DEEP = f"the message is nested more than {MAX_NESTING} levels deep; flatten it"
_STRINGS_AND_SCALARS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++', re.DOTALL)


class Decoder(Generic[Message]):
    """Reads one topic's records. `paths` says where a foreign topic keeps each field."""

    def __init__(self, shape: type[Message], max_bytes: int, paths: Paths | None = None) -> None:
        self._shape, self._max_bytes, self._paths = shape, max_bytes, paths
        self.reads_keys = bool(paths)
        self._json: Any = msgspec.json.Decoder(dict[str, Any] if paths else shape)

    def decode_lines(
        self, lines: memoryview, count: int, longest: int, bracketed: Mapping[int, bytes]
    ) -> list[Message] | None:
        """None unless every message is valid. `bracketed` has, by row, those with over `MAX_NESTING` opening brackets.

        Each line must begin with `{` and end with `}`. A line break between those two is valid only outside every
        value, so no line can reach into the next.
        """
        messages = self._parse_all(lambda: self._json.decode_lines(lines), longest)
        if len(messages) != count or any(_too_deep(value, messages[row].text) for row, value in bracketed.items()):
            return None
        return messages

    def decode_all(
        self, keys: Sequence[bytes | None] | None, values: Sequence[bytes]
    ) -> tuple[list[Message], dict[int, str]]:
        """The messages, and the reasons by index for those that are invalid, of which only the id is kept."""
        longest = max(map(len, values), default=0)
        messages = self._parse_all(lambda: list(map(self._json.decode, values)), longest)
        if messages and (longest <= DEEP_BYTES or not any(map(_too_deep, values, [m.text for m in messages]))):
            return messages, {}
        messages, errors = [], {}
        for index, (key, value) in enumerate(zip(keys or [None] * len(values), values, strict=True)):
            try:
                messages.append(self.decode(key, value))
            except InvalidInput as error:
                messages.append(self._shape(id=self._salvage_id(key, value)))
                errors[index] = str(error)
        return messages, errors

    def _parse_all(self, parse: Callable[[], list[Message]], longest: int) -> list[Message]:
        """None at all, unless every one can be taken as it is."""
        if not self._paths and longest <= self._max_bytes:
            with suppress(ValueError, RecursionError):
                return parse()
        return []

    def decode(self, key: bytes | None, value: bytes) -> Message:
        if len(value) > self._max_bytes:
            raise InvalidInput(
                f"the message has {len(value)} bytes, over the limit of {self._max_bytes}; "
                "shorten it, or raise `limits.document_bytes`"
            )
        try:
            parsed = self._json.decode(value)
            fields = self._paths and _remap(parsed, key, self._paths, self._shape.__struct_fields__)
        except RecursionError:
            raise InvalidInput(_TOO_DEEP) from None
        except msgspec.ValidationError as error:
            raise InvalidInput(f"wrong type: {error}") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InvalidInput(f"not UTF-8 JSON: {error}") from None
        if _too_deep(value, None if self._paths else parsed.text):
            raise InvalidInput(_TOO_DEEP)
        message: Message = convert(fields, self._shape) if self._paths else parsed
        return message

    def _salvage_id(self, key: bytes | None, value: bytes) -> str | int | None:
        path = str((self._paths or {}).get("id", "id"))
        try:
            fields = {} if path == "@key" else msgspec.json.decode(value, type=dict[str, Any])
            return convert({"id": _follow(fields, key, path)}, Unlabeled).id
        except (ValueError, RecursionError):
            return None


def _too_deep(value: bytes, text: str | None) -> bool:
    """For valid JSON. Nesting takes room outside the text, which spares most messages the count."""
    if len(value) - len(text or "") <= DEEP_BYTES or value.count(b"[") + value.count(b"{") <= MAX_NESTING:
        return False
    brackets = _STRINGS_AND_SCALARS.sub(b"", value)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)) > MAX_NESTING


def _follow(value: Any, key: bytes | None, path: str) -> Any:
    if path == "@key":
        return UNSET if key is None else key.decode()
    for step in [path] if path in value else path.split("."):
        value = value.get(step, UNSET) if isinstance(value, dict) else UNSET
    return value


def _remap(message: dict[str, Any], key: bytes | None, paths: Paths, fields: Sequence[str]) -> dict[str, Any]:
    mapped = {}
    for field in fields:
        path, value = paths.get(field, field), None
        if isinstance(path, str):
            value = _follow(message, key, path)
        else:
            named = path if isinstance(path, dict) else {part: part for part in path}
            found = {name: part for name in named if (part := _follow(message, key, named[name])) is not UNSET}
            parts = [part for part in found.values() if part is not None]
            if field != "text":
                value = found or None
            elif not all(isinstance(part, str) for part in parts):
                raise InvalidInput(f"wrong type: each of {', '.join(path)} must be a string")
            elif parts:
                value = "\n".join(parts)
        if value is not UNSET:
            mapped[field] = value
    return mapped
