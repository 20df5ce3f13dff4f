"""Follows paths into Protobuf messages. Only the fields on a path become Python objects, of JSON's types."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import MessageToDict
from msgspec import UNSET

from stream_nb.messages.paths import follow_steps, scatter

Getter = Callable[[list[Any]], list[Any]]  # from some messages to a value of each


def message_getter(descriptor: Descriptor, steps: Sequence[str]) -> Getter:
    """Return a getter of the value at these steps into messages of this type."""
    if descriptor.file.name in ("google/protobuf/struct.proto", "google/protobuf/wrappers.proto"):
        return lambda messages: follow_steps(list(map(_unwrapped, messages)), steps)
    if not steps:
        return _whole_getter(descriptor)
    field = descriptor.fields_by_name.get(steps[0]) or descriptor.fields_by_camelcase_name.get(steps[0])
    if field is None:
        return lambda messages: [UNSET] * len(messages)
    name, get, rest = field.name, attrgetter(field.name), steps[1:]
    if field.is_repeated:
        each = _container_getter(field)
        return lambda messages: follow_steps([each(items) or UNSET for items in map(get, messages)], rest)
    inner = _value_getter(field, rest)
    if not field.has_presence:  # Protobuf cannot tell an unset field from its default. Only "" is taken for unset.
        if field.type == FieldDescriptor.TYPE_STRING and not rest:
            return lambda messages: [text or UNSET for text in map(get, messages)]
        return lambda messages: inner(list(map(get, messages)))

    def where_set(messages: list[Any]) -> list[Any]:
        rows = [row for row, message in enumerate(messages) if message.HasField(name)]
        if len(rows) == len(messages):
            return inner(list(map(get, messages)))
        values = [UNSET] * len(messages)
        scatter(values, rows, inner([get(messages[row]) for row in rows]))
        return values

    return where_set


def _value_getter(field: FieldDescriptor, steps: Sequence[str]) -> Getter:
    if field.message_type:
        return message_getter(field.message_type, steps)
    if field.enum_type and not steps:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda numbers: list(map(names.get, numbers, numbers))
    return partial(follow_steps, steps=steps)


def _container_getter(field: FieldDescriptor) -> Callable[[Any], Any]:
    """Return a function from a repeated field to a list, or from a map to a dictionary."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        values = _value_getter(field.message_type.fields_by_name["value"], [])
        return lambda entries: dict(sorted(zip(map(str, entries), values(list(entries.values())), strict=True)))
    items = _value_getter(field, [])
    return lambda repeated: items(list(repeated))


def _whole_getter(descriptor: Descriptor) -> Getter:
    if descriptor.full_name == "google.protobuf.Timestamp":
        return lambda times: [time.seconds * 1000 + time.nanos // 1_000_000 for time in times]
    if descriptor.full_name == "confluent.type.Decimal":
        return lambda decimals: [float(f"{int.from_bytes(d.value, signed=True)}e{-d.scale}") for d in decimals]
    # Made at first use, since a type may contain itself.
    getters = cache(lambda: {field.name: message_getter(descriptor, [field.name]) for field in descriptor.fields})

    def as_dictionaries(messages: list[Any]) -> list[Any]:
        columns = {name: get(messages) for name, get in getters().items()} if messages else {}
        rows = range(len(messages))
        return [{name: values[row] for name, values in columns.items() if values[row] is not UNSET} for row in rows]

    return as_dictionaries


def _unwrapped(message: Any) -> Any:
    """Return the JSON that a `Struct` holds, or the scalar in a wrapper such as `Int64Value`."""
    return MessageToDict(message) if message.DESCRIPTOR.file.name.endswith("struct.proto") else message.value
