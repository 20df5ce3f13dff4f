"""Follows paths into Protobuf messages. Only the fields on a path become Python objects, of JSON's types."""

from collections.abc import Callable, Collection
from functools import cache, partial
from itertools import compress, groupby, repeat
from operator import attrgetter, itemgetter
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import MessageToDict
from msgspec import UNSET

from stream_nb.messages.paths import Route, follow_steps, scatter

Found = dict[Route, list[Any]]  # by route, a value of each message
Getter = Callable[[list[Any]], Found]


def message_getter(descriptor: Descriptor, routes: Collection[Route]) -> Getter:
    """Return a getter of the values at these routes into messages of this type. It reads each field only once."""
    if descriptor.file.name in ("google/protobuf/struct.proto", "google/protobuf/wrappers.proto"):
        return lambda messages: _followed(routes, list(map(_unwrapped, messages)))
    getters = {
        first: _field_getter(descriptor, first[0], [at[1:] for at in own]) if first else _whole_getter(descriptor)
        for first, own in groupby(sorted(routes), itemgetter(slice(1)))
    }
    return lambda messages: {
        first + rest: values for first, get in getters.items() for rest, values in get(messages).items()
    }


def _followed(routes: Collection[Route], values: list[Any]) -> Found:
    return {route: follow_steps(values, route) for route in routes}


def _field_getter(descriptor: Descriptor, step: str, routes: Collection[Route]) -> Getter:
    field = descriptor.fields_by_name.get(step) or descriptor.fields_by_camelcase_name.get(step)
    if field is None:
        return lambda messages: {route: [UNSET] * len(messages) for route in routes}
    name, get = field.name, attrgetter(field.name)
    if field.is_repeated:
        each = _container_getter(field)
        return lambda messages: _followed(routes, [each(items) or UNSET for items in map(get, messages)])
    inner = _value_getter(field, routes)
    if not field.has_presence:  # Protobuf cannot tell an unset field from its default. Only "" is taken for unset.
        if field.type == FieldDescriptor.TYPE_STRING:
            return lambda messages: inner([text or UNSET for text in map(get, messages)])
        return lambda messages: inner(list(map(get, messages)))

    def where_set(messages: list[Any]) -> Found:
        is_set = list(map(type(messages[0]).HasField, messages, repeat(name))) if messages else []
        found = inner(list(map(get, compress(messages, is_set))))
        for route, values in () if all(is_set) else found.items():
            found[route] = [UNSET] * len(messages)
            scatter(found[route], compress(range(len(messages)), is_set), values)
        return found

    return where_set


def _value_getter(field: FieldDescriptor, routes: Collection[Route]) -> Getter:
    if field.message_type:
        return message_getter(field.message_type, routes)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda numbers: _followed(routes, list(map(names.get, numbers, numbers)))
    return partial(_followed, routes)


def _container_getter(field: FieldDescriptor) -> Callable[[Any], Any]:
    """Return a function from a repeated field to a list, or from a map to a dictionary."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        values = _value_getter(field.message_type.fields_by_name["value"], [()])
        return lambda entries: dict(sorted(zip(map(str, entries), values(list(entries.values()))[()], strict=True)))
    items = _value_getter(field, [()])
    return lambda repeated: items(list(repeated))[()]


def _whole_getter(descriptor: Descriptor) -> Getter:
    if descriptor.full_name == "google.protobuf.Timestamp":
        return lambda times: {(): [time.seconds * 1000 + time.nanos // 1_000_000 for time in times]}
    if descriptor.full_name == "confluent.type.Decimal":
        return lambda decimals: {(): [float(f"{int.from_bytes(d.value, signed=True)}e{-d.scale}") for d in decimals]}
    routes = [(field.name,) for field in descriptor.fields]
    getter = cache(lambda: message_getter(descriptor, routes))  # made at first use, since a type may contain itself

    def as_dictionaries(messages: list[Any]) -> Found:
        found, rows = getter()(messages) if messages else {}, range(len(messages))
        return {(): [{own[0]: found[own][row] for own in routes if found[own][row] is not UNSET} for row in rows]}

    return as_dictionaries


def _unwrapped(message: Any) -> Any:
    """Return the JSON that a `Struct` holds, or the scalar in a wrapper such as `Int64Value`."""
    return MessageToDict(message) if message.DESCRIPTOR.file.name.endswith("struct.proto") else message.value
