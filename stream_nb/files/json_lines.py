"""Turns the lines of a JSON Lines file into messages."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TextIO

import msgspec

from stream_nb.files.columns import ColumnError, Columns, find_columns, plain_name
from stream_nb.files.options import BadRow, FileOptions

_COPIED_FIELDS = ("features", "labels", "source", "time")
_NATIVE_FIELDS = ("id", "text", "label", "author", *_COPIED_FIELDS)


def read_json_lines(text: TextIO, options: FileOptions, *, labeled: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    native_format = False
    has_documents = False
    for line, content in enumerate(text, 1):
        if not content.strip():
            continue
        record = _decode(line, content)
        native_format = native_format or "text" in record or "features" in record
        try:
            message = _message(record, options, labeled, native_format)
            if "text" in message or "features" in message:
                has_documents = True
            elif not (labeled and "id" in message) or not (has_documents or _is_late_label(record, message, options)):
                raise ColumnError("found no text; name its field with --text-column or --feature-columns", [*record])
            if labeled and "label" not in message and "labels" not in message:
                raise ColumnError("found no label; add one, or name its field with --label-column", [*record])
        except ColumnError as error:
            raise BadRow(line, str(error)) from None
        if "id" in message:
            if type(message["id"]) not in (str, int) or message["id"] == "":
                raise BadRow(line, "the id must be an integer or a string that is not empty")
            message["id"] = str(message["id"])
        yield line, message


def _decode(line: int, content: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(content.removeprefix("\ufeff"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        remedy = "write one JSON object a line, with no NaN or Infinity (jq -c '.[]' converts an array)"
        raise BadRow(line, f"{error}; {remedy}") from None


def _message(record: dict[str, Any], options: FileOptions, labeled: bool, native_format: bool) -> dict[str, Any]:
    names, values = tuple(record), list(record.values())
    columns, kept = _fields(names, options, labeled, native_format)
    message = {field: values[column] for field, column in kept.items() if values[column] is not None}
    for field, found in (("id", columns.id), ("text", columns.text), ("author", columns.author)):
        parts = [values[column] for column in found if values[column] is not None]
        if parts:
            joinable = all(isinstance(part, str) for part in parts)
            message[field] = "\n".join(parts) if joinable else parts[0] if len(parts) == 1 else parts
    if columns.features:
        message["features"] = {names[column]: values[column] for column in columns.features}
        for column in columns.categories:
            if not isinstance(values[column], str | None):
                message["features"][names[column]] = msgspec.json.encode(values[column]).decode()
    if len(columns.label) > 1:
        message["labels"] = {names[column]: values[column] for column in columns.label}
    elif columns.label:
        label = values[columns.label[0]]
        message["labels" if isinstance(label, dict) else "label"] = label
    return message


@lru_cache(maxsize=256)
def _fields(
    names: tuple[str, ...], options: FileOptions, labeled: bool, native_format: bool
) -> tuple[Columns, dict[str, int]]:
    """Return the fields by role, and the indexes of those that are copied unchanged.

    A file in stream-nb's own message format gets no guesses from usual names: a late label's `comment` is not its text.
    """
    plain = [plain_name(name) for name in names]
    if native_format and options.text_column is None and "text" not in plain:
        options = msgspec.structs.replace(options, text_column="")
    if "labels" in plain and options.label_column is None and "label" not in plain:
        options = msgspec.structs.replace(options, label_column="")
    columns = find_columns(names, options, labeled=labeled)
    passed = _COPIED_FIELDS if labeled else ("features",)
    return columns, {name: at for at, name in enumerate(plain) if name in passed and at not in columns.used}


def _is_late_label(record: dict[str, Any], message: dict[str, Any], options: FileOptions) -> bool:
    """Return whether a record without text is a late label. An unknown field is more likely to be its text."""
    unread = len(record) > len(message) and any(plain_name(name) not in _NATIVE_FIELDS for name in record)
    return options.text_column == "" or not unread
