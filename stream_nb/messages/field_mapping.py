"""Picking a message's fields out of a parsed record, whatever format the record had."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import UNSET

from stream_nb.errors import InvalidInput

KEY_PATH = "@key"  # stands for the record's key

# The `fields` setting of an input: for each message field, its path in the record, or the paths of its parts.
Paths = Mapping[Any, str | list[str] | dict[str, str]]


def map_fields(record: Mapping[str, Any], key: bytes | None, paths: Paths, fields: Sequence[str]) -> dict[str, Any]:
    """Return the record's value for each of `fields` that it has. A field with no path is read under its own name."""
    mapped = {}
    for field in fields:
        path, value = paths.get(field, field), None
        if isinstance(path, str):
            value = follow_path(record, key, path)
        else:
            named = path if isinstance(path, dict) else {part: part for part in path}
            found = {name: part for name in named if (part := follow_path(record, key, named[name])) is not UNSET}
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


def follow_path(record: Mapping[str, Any], key: bytes | None, path: str) -> Any:
    """Return the value at a dotted path, or UNSET. A top-level name that contains the dots takes precedence.

    A number steps into a list, counting from 0.

    >>> follow_path({"verdicts": [{"code": "spam"}]}, None, "verdicts.0.code")
    'spam'
    """
    if path == KEY_PATH:
        return UNSET if key is None else key.decode()
    value: Any = record
    for step in [path] if path in record else path.split("."):
        if isinstance(value, dict):
            value = value.get(step, UNSET)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return UNSET
    return value
