"""The messages that users send, and everything that makes one invalid."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Annotated, Any, ClassVar, TypeVar

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType
from msgspec.structs import replace

from stream_nb.documents import MAX_MAGNITUDE, MAX_VECTOR
from stream_nb.errors import InvalidInput

MAX_ID_LENGTH = 2000
MAX_NAME_LENGTH = 500  # of a class or a source
MAX_FEATURES = 10_000
EARLIEST_TIME = 631_152_000_000  # 1990; an earlier time is most likely in seconds
CLOCK_SLACK = 5 * 60_000

Id = Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | int
Class = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] | bool | int | float
# Labeling tools often give a list of one class. Not `tuple[Class]`: in this union, that crashes msgspec 0.23.
Label = Class | Annotated[tuple[Class, ...], Meta(min_length=1, max_length=1)] | None
Labels = dict[str, str | None]

# For each field, its most characters and the least integer that has more.
_NAME_LIMITS = {
    field: (length, 10**length)
    for field, length in (("id", MAX_ID_LENGTH), ("author", MAX_ID_LENGTH), ("source", MAX_NAME_LENGTH))
}
_EXACT_FLOATS = 2**53  # past this, a float has lost digits

_EMPTY_VECTOR = re.compile(rb"null|\[\s*\]")

NO_CONTENT = "the message has no `text`, `features` or `vector`; give it at least one"


class Unlabeled(Struct, gc=False, omit_defaults=True):
    id: Id | None = None
    text: str | None = None
    features: dict[str, Any] | None = None
    author: Id | None = None
    # From JSON it is packed, or stays text until a model needs it. From anywhere else, it is the value that was given.
    vector: Raw = None  # type: ignore[assignment]
    embedding: ClassVar[None] = None

    @property
    def has_vector(self) -> bool:
        """An empty list counts as none, since that is how Avro and Protobuf leave one out."""
        vector: Any = self.vector
        return not _EMPTY_VECTOR.fullmatch(vector) if type(vector) is Raw else vector is not None and vector != []

    @property
    def has_document(self) -> bool:
        return self.text is not None or self.features is not None or self.has_vector


class Labeled(Unlabeled, gc=False):
    label: Label | UnsetType = UNSET
    labels: dict[str, Label] | None = None
    source: Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] | int | None = None
    time: str | float | None = None


Message = TypeVar("Message", bound=Unlabeled)


def convert(fields: object, shape: type[Message]) -> Message:
    if isinstance(fields, Mapping) and "vector" in fields:
        message = convert({name: value for name, value in fields.items() if name != "vector"}, shape)
        message.vector = fields["vector"]
        return message
    try:
        message = msgspec.convert(fields, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"wrong type: {error}") from None
    if int in (type(message.id), type(message.author), type(getattr(message, "source", None))):
        check_integer_names([message])
    return message


def fields_of(message: Unlabeled) -> dict[str, Any]:
    """Return the fields that the message has. Its vector stays as it came, which may be as JSON text."""
    fields: dict[str, Any] = msgspec.to_builtins(replace(message, vector=None))
    return fields if message.vector is None else fields | {"vector": message.vector}


def check_integer_names(messages: Sequence[Unlabeled], longest: int | None = None) -> None:
    """Hold integer ids, authors and sources to the lengths that their types set for strings.

    `longest` is the size of the largest message as JSON, which spares short ones the check.
    """
    for field, (length, bound) in _NAME_LIMITS.items():
        if (longest is None or longest > length) and messages and hasattr(messages[0], field):
            integers = [name for name in map(attrgetter(field), messages) if type(name) is int]
            if integers and max(max(integers), -10 * min(integers)) >= bound:  # a minus sign counts as a digit
                raise InvalidInput(f"`{field}` is over the limit of {length} characters; shorten it")


def position_id(topic: str, partition: int, offset: int) -> str:
    return f"{topic}:{partition}:{offset}"


def as_name(value: str | int | None) -> str | None:
    """Return an id, author or source as a string, or None if it is empty."""
    return None if value is None else str(value) or None


def class_name(label: Label) -> str | None:
    """Return the class that a label names, or None for a withdrawal.

    >>> [class_name(label) for label in (" spam ", ("spam",), 1, 1.0, True)]
    ['spam', 'spam', '1', '1', 'true']
    """
    if isinstance(label, str):
        if name := label.strip():
            return name
        raise InvalidInput("the class name is empty; name a class, or use null to withdraw")
    if label is None:
        return None
    if isinstance(label, tuple):
        return class_name(label[0])
    if isinstance(label, float):
        if label != label:
            raise InvalidInput("the label is NaN, a missing value; leave out the documents that have no label")
        if not (label.is_integer() and abs(label) < _EXACT_FLOATS):
            remedy = "turn scores into classes with a threshold or, if it does name a class, write it as a string"
            raise InvalidInput(f"wrong type: the label {label} looks like a score, not a class; {remedy}")
        return str(int(label))
    if abs(label) >= 10**MAX_NAME_LENGTH:
        raise InvalidInput(f"the class name is over {MAX_NAME_LENGTH} characters; shorten it")
    return msgspec.json.encode(label).decode()


def labels_of(message: Labeled, short_for: str) -> Labels:
    """Return the message's class for each label key. Its `label` field stands for the key `short_for`."""
    if message.labels is None:
        if message.label is UNSET:
            raise InvalidInput("the message has no `label` or `labels`; add one, or send it as unlabeled")
        return {short_for: class_name(message.label)}
    labels = {label_key: class_name(label) for label_key, label in message.labels.items()}
    if message.label is not UNSET:
        name = class_name(message.label)
        if labels.setdefault(short_for, name) != name:
            raise InvalidInput(f"`label` and `labels.{short_for}` disagree; give only one")
    return labels


def label_for(message: Mapping[str, Any], learns: str, short_for: str) -> str | None:
    """Return the message's class for the label key `learns`. Its `label` stands for the key `short_for`."""
    return labels_of(convert(message, Labeled), short_for).get(learns)


def parse_time(value: str | float) -> int:
    """Return epoch milliseconds, given either those or ISO 8601 with a zone."""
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
    """Parse a time from a command line or a query, where epoch milliseconds are a string too."""
    return None if text is None else parse_time(float(text) if text.isdecimal() else text)


def claim_time(value: str | float, timestamp: int) -> int:
    time = parse_time(value)
    if time > timestamp + CLOCK_SLACK:
        raise InvalidInput("`time` is more than 5 minutes past the record's timestamp; check the sender's clock")
    return time


def packed_vector(value: Any) -> bytes | None:
    """Return a vector as the ledger holds it, or None if it is invalid or absent."""
    if value is None:
        return None
    from stream_nb.features.vectors.packing import pack_vector  # loads numba

    return pack_vector(value)


def learnable_vector(message: Unlabeled) -> bytes | None:
    packed = packed_vector(message.vector)
    if packed is None and message.has_vector:
        raise InvalidInput(
            f"the vector must be a list of up to {MAX_VECTOR:,} finite numbers; correct it, or leave it out"
        )
    return packed if packed and packed.strip(b"\0") else None  # programs write zeros for a vector that they lack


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
