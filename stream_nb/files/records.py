"""Turns records with named, typed fields (JSON objects and Parquet rows) into messages."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from stream_nb.files.columns import ALL_OTHERS, ColumnError, Columns, dotted_paths, find_columns, plain_name
from stream_nb.files.options import BadFile, BadRow, FileOptions
from stream_nb.files.vectors import read_vector
from stream_nb.messages.paths import follow_path

Names = tuple[str, ...]
Record = tuple[int, Names, Sequence[Any]]  # its number in the file, then its fields' names and values

JSON_FIELDS = ("features", "labels", "source", "time")
PARQUET_FIELDS = ("features", "labels")  # as in any table, a column called source or time may mean anything
_NATIVE_FIELDS = ("id", "text", "label", "author", "vector", *JSON_FIELDS)
_NESTED_HINT = "; a nested field is named with dots, such as post.body"


class _Plan(NamedTuple):
    """Where records with the same field names hold each part of a message."""

    names: Names  # the record's own, then the paths
    paths: Names
    columns: Columns
    copied: dict[str, int]
    single: list[tuple[str, int]]  # the message's fields that come from one column each


class RecordReader:
    """`copied_fields` go into the message as they are, unless an option gives them another role."""

    def __init__(self, options: FileOptions, copied_fields: Names, *, labeled: bool) -> None:
        self._options, self._labeled = options, labeled
        self._copied_fields = copied_fields if labeled else ("features",)
        self._plan = lru_cache(maxsize=256)(self._make_plan)
        self._path_found: dict[str, bool] = {}

    def needed_fields(self, names: Names) -> list[str]:
        """Return the fields that are read from records with these names."""
        try:
            plan = self._plan(names, _is_native(names))
        except ColumnError as error:
            raise BadRow(1, str(error)) from None
        used = (plan.names[column] for column in (*plan.columns.used, *plan.copied.values()))
        return [name.partition(".")[0] if name in plan.paths else name for name in used]

    def messages(self, records: Iterable[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each record's number and message. A text that is null stays in the message, as None."""
        native_format = has_documents = False
        for number, names, values in records:
            native_format = native_format or _is_native(names)
            try:
                message = self._message(self._plan(names, native_format), number, values)
                if "text" in message or "features" in message or "vector" in message:
                    has_documents = True
                elif not (self._labeled and "id" in message and (has_documents or self._is_late_label(names, message))):
                    problem = "found no text; name its field with --text-column, --feature-columns or --vector-column"
                    raise ColumnError(problem + _nesting_hint(names, values), names)
                if self._labeled and "label" not in message and "labels" not in message:
                    problem = "found no label; add one, or name its field with --label-column"
                    raise ColumnError(problem + _nesting_hint(names, values), names)
                if type(message.get("text")) in (dict, list):
                    problem = "the text is not a string; name its field with --text-column"
                    raise ColumnError(problem + _nesting_hint(names, values), names)
            except ColumnError as error:
                raise BadRow(number, str(error)) from None
            yield number, message
        for path, found in self._path_found.items():
            if not found:
                raise BadFile(f"has no row with a field at {path!r}; check the path, whose letter case matters")

    def _message(self, plan: _Plan, number: int, values: Sequence[Any]) -> dict[str, Any]:
        names, columns = plan.names, plan.columns
        if plan.paths:
            record = dict(zip(names, values, strict=False))
            values = list(values)
            for path in plan.paths:
                value = follow_path(record, path)
                self._path_found[path] = value is not UNSET or self._path_found.get(path, False)
                absent = "" if len(values) in columns.label else None  # a null label would withdraw
                values.append(absent if value is UNSET else value)
        message = {field: values[column] for field, column in plan.single if values[column] is not None}
        if "vector" in message and (vector := read_vector(number, message.pop("vector"))) is not None:
            message["vector"] = vector
        if len(columns.text) > 1 and (parts := [values[at] for at in columns.text if values[at] is not None]):
            message["text"] = "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts
        if columns.features:
            message["features"] = {names[column]: values[column] for column in columns.features}
            for column in columns.categories:
                if not isinstance(values[column], str | None):
                    message["features"][names[column]] = msgspec.json.encode(values[column]).decode()
        elif not message.keys() & {"features", "vector"} and (
            columns.text or columns.vector or "features" in plan.copied
        ):
            message.setdefault("text", None)
        if len(columns.label) > 1:
            message["labels"] = {names[column]: values[column] for column in columns.label}
        elif columns.label:
            label = values[columns.label[0]]
            message["labels" if isinstance(label, dict) else "label"] = label
        elif "labels" in plan.copied and not isinstance(message.get("labels"), dict):
            message["label"] = message.pop("labels", "")  # a class or a list of classes, not a table of policies
        return message

    def _make_plan(self, own_names: Names, native_format: bool) -> _Plan:
        """Find the fields by role.

        In stream-nb's own message format, usual names are no guide: a late label's `comment` is not its text.
        """
        options, plain = self._options, [plain_name(name) for name in own_names]
        if native_format and options.text_column is None and "text" not in plain:
            options = msgspec.structs.replace(options, text_column="")
        if "labels" in plain and options.label_column is None and "label" not in plain:
            options = msgspec.structs.replace(options, label_column="")
        paths = dotted_paths(own_names, options)
        names, parents = own_names + paths, {path.partition(".")[0] for path in paths}
        columns = find_columns(names, options, labeled=self._labeled)
        if options.feature_columns == ALL_OTHERS:
            columns = columns._replace(features=[at for at in columns.features if names[at] not in parents])
        unused = (at for at, name in enumerate(own_names) if at not in columns.used and name not in parents)
        copied = {plain[at]: at for at in unused if plain[at] in self._copied_fields}
        roles = ("id", columns.id), ("text", columns.text), ("author", columns.author), ("vector", columns.vector)
        single = [*((field, found[0]) for field, found in roles if len(found) == 1), *copied.items()]
        return _Plan(names, paths, columns, copied, single)

    def _is_late_label(self, names: Names, message: dict[str, Any]) -> bool:
        """Return whether a record without text is a late label. An unknown field is more likely to be its text."""
        unread = len(names) > len(message) and any(plain_name(name) not in _NATIVE_FIELDS for name in names)
        return self._options.text_column == "" or not unread


def _is_native(names: Names) -> bool:
    return "text" in names or "features" in names


def _nesting_hint(names: Names, values: Sequence[Any]) -> str:
    """Return advice for a record that may hold the missing field, or all of the file's rows, one level down."""
    for name, value in zip(names, values, strict=True):
        if isinstance(value, list) and value and isinstance(value[0], dict | list):
            return f"{_NESTED_HINT} or replies.0.body; if {name[:30]!r} lists the rows, save that array alone"
        if isinstance(value, dict):
            by_row = value and all(key.isdecimal() for key in value)
            return '; from pandas, save it with to_json(orient="records")' if by_row else _NESTED_HINT
    return ""
