"""The messages that users send, and everything that makes one invalid."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from stream_nb.errors import InvalidInput
from stream_nb.model.documents import MAX_MAGNITUDE

MAX_NESTING = 256
DEEP_BYTES = 2 * MAX_NESTING  # JSON must be longer than this to be nested too deeply
MAX_ID_LENGTH = 2000
MAX_NAME_LENGTH = 500  # of a class or a source
MAX_FEATURES = 10_000
EARLIEST_TIME = 631_152_000_000  # 1990; an earlier time is most likely in seconds
CLOCK_SLACK = 5 * 60_000

Id = Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | int
Label = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] | bool | int | None
Labels = dict[str, str | None]
Paths = Mapping[Any, str | list[str] | dict[str, str]]

NO_CONTENT = "the message has no `text` and no `features`; give it one or both"
_TOO_DEEP = f"the message is nested more than {MAX_NESTING} levels deep; flatten it"
_STRINGS_AND_SCALARS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++', re.DOTALL)


class Unlabeled(Struct, gc=False, omit_defaults=True):
    id: Id | None = None
    text: str | None = None
    features: dict[str, Any] | None = None
    author: Id | None = None


class Labeled(Unlabeled, gc=False):
    label: Label | UnsetType = UNSET
    labels: dict[str, Label] | None = None
    source: Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] | int | None = None
    time: str | float | None = None


Message = TypeVar("Message", bound=Unlabeled)


def convert(message: object, shape: type[Message]) -> Message:
    try:
        return msgspec.convert(message, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"wrong type: {error}") from None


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


def position_id(topic: str, partition: int, offset: int) -> str:
    return f"{topic}:{partition}:{offset}"


def as_name(value: str | int | None) -> str | None:
    """An id, author or source as a string. An empty one is no name at all."""
    return None if value is None else str(value) or None


def class_name(label: str | bool | int | None) -> str | None:
    if isinstance(label, str):
        if name := label.strip():
            return name
        raise InvalidInput("the class name is empty; name a class, or use null to withdraw")
    if label is None:
        return None
    if abs(label) >= 10**MAX_NAME_LENGTH:
        raise InvalidInput(f"the class name is over {MAX_NAME_LENGTH} characters; shorten it")
    return msgspec.json.encode(label).decode()


def labels_of(message: Labeled, short_for: str) -> Labels:
    """The class that the message gives for each entry. `label` is short for the entry `short_for`."""
    if message.labels is None:
        if message.label is UNSET:
            raise InvalidInput("the message has no `label` or `labels`; add one, or send it as unlabeled")
        return {short_for: class_name(message.label)}
    labels = {entry: class_name(label) for entry, label in message.labels.items()}
    if message.label is not UNSET:
        name = class_name(message.label)
        if labels.setdefault(short_for, name) != name:
            raise InvalidInput(f"`label` and `labels.{short_for}` disagree; give only one")
    return labels


def entry_label(message: Mapping[str, Any], learns: str, sole: bool) -> str | None:
    """The class that a message gives a model. `sole` says that all models learn the same entry."""
    return labels_of(convert(message, Labeled), learns if sole else "default").get(learns)


def parse_time(value: str | float) -> int:
    """Epoch milliseconds, from those or from ISO 8601 with a zone."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            raise InvalidInput("the time is not ISO 8601; write it like 2030-01-31T12:00:00Z") from None
        if moment.tzinfo is None:
            raise InvalidInput("the time has no zone; end it with Z or an offset such as +01:00")
        value = moment.timestamp() * 1000
    if not EARLIEST_TIME <= value < 1e18:
        raise InvalidInput("the time is before 1990 or out of range; as a number it must be in epoch milliseconds")
    return round(value)


def typed_time(text: str | None) -> int | None:
    """From a command line or a query, where a number is text too."""
    return None if text is None else parse_time(float(text) if text.isdecimal() else text)


def claim_time(value: str | float, timestamp: int) -> int:
    time = parse_time(value)
    if time > timestamp + CLOCK_SLACK:
        raise InvalidInput("`time` is more than 5 minutes past the record's timestamp; check the sender's clock")
    return time


def is_learnable(value: object) -> bool:
    return value is None or isinstance(value, str) or (isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE)


def learnable_features(features: dict[str, Any]) -> dict[str, Any]:
    if len(features) > MAX_FEATURES:
        raise InvalidInput(f"the message has more than {MAX_FEATURES} features; send fewer")
    for name, value in features.items():
        if not is_learnable(value):
            allowed = "a finite number within ±1e100, a string, a boolean or null"
            raise InvalidInput(f"the feature {name[:100]!r} must be {allowed}")
        if isinstance(value, int) and not -(2**63) <= value < 2**64:  # the ledger stores 64-bit integers
            features = {**features, name: float(value)}
    return features
