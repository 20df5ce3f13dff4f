"""One input's `where`, `fields`, `values` and `id_prefix`, applied to the columns that a format was read into."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import compress, repeat
from operator import contains, itemgetter
from typing import Any, Generic

import msgspec
from msgspec import UNSET

from stream_nb.errors import InvalidInput
from stream_nb.messages.inputs import MAX_ID_LENGTH, Message, as_name, check_integer_names, convert
from stream_nb.settings import Input

Column = Callable[[str], list[Any]]  # returns a path's value in each record
Errors = dict[int, str]


class FieldMapping(Generic[Message]):
    def __init__(self, source: Input, shape: type[Message]) -> None:
        self._source, self._conditions = source, source.conditions
        self._shape: type[Message] = shape
        self._defaults = {field.name: field.default for field in msgspec.structs.fields(shape)}
        configured: Mapping[Any, str | list[str] | dict[str, str]] = source.fields
        # By field: its path, or those of its parts by name. One that the settings leave out keeps its own name.
        self._sources: dict[str, str | dict[str, str]] = {
            field: {part: part for part in path} if isinstance(path, list) else path
            for field in self._defaults
            if (path := configured.get(field, field))
        }
        # An empty string stands for null, which TOML lacks.
        self._tables: dict[str, dict[str, Any]] = {
            field: {old: None if new == "" else new for old, new in table.items()}
            for field, table in source.values.items()
        }
        self.paths = {*self._conditions, *named_paths(self._sources.values())}
        others = (source for field, source in self._sources.items() if field != "vector" or field in self._tables)
        self.paths_but_vector = {*self._conditions, *named_paths(others)}

    def matching(self, column: Column, rows: Sequence[int]) -> Sequence[int]:
        """Return those of the rows at which every path of `where` has one of its values."""
        for path, accepted in self._conditions.items():
            values = taken(column(path), rows)
            if not all(isinstance(value, str) for value in accepted):  # to Python, true is also 1
                values = [(value, type(value) is bool) for value in values]
                accepted = tuple((value, type(value) is bool) for value in accepted)
            if not values or values[0] not in accepted or values.count(values[0]) < len(values):
                rows = list(compress(rows, map(contains, repeat(accepted), values)))
        return rows

    def messages(self, column: Column, size: int, errors: Errors, longest: int) -> list[Message]:
        """Return each record's message, and add to `errors`. An invalid one keeps only its id and author.

        `longest` is the size of the largest record.
        """
        columns = {field: self._checked(field, self._read(field, column, errors), errors) for field in self._sources}
        if self._source.id_prefix and columns.get("id"):
            columns["id"] = _prefixed(self._source.id_prefix, columns["id"], errors)
        filled = (columns.get(field) or repeat(default, size) for field, default in self._defaults.items())
        messages = list(map(self._shape, *filled))
        try:
            check_integer_names(messages, longest)
        except InvalidInput:
            for row, message in enumerate(messages):
                try:
                    check_integer_names([message])
                except InvalidInput as error:
                    messages[row], errors[row] = self._shape(), str(error)
        for row in errors:
            messages[row] = self._shape(id=messages[row].id, author=messages[row].author)
        return messages

    def _read(self, field: str, column: Column, errors: Errors) -> list[Any]:
        source = self._sources[field]
        if isinstance(source, str):
            values = column(source)
        elif field == "text":
            values = _joined(list(map(column, source.values())), list(source.values()), errors)
        else:
            parts = zip(*map(column, source.values()), strict=True)
            values = [{n: v for n, v in zip(source, own, strict=True) if v is not UNSET} or UNSET for own in parts]
        if field == "time" and self._source.format == "registry":  # Protobuf reads an unset number as 0
            values = [UNSET if time == 0 else time for time in values]
        return _translated(field, self._tables[field], values, errors) if field in self._tables else values

    def _checked(self, field: str, values: list[Any], errors: Errors) -> list[Any]:
        """Return the values in the field's type, or its default if absent or invalid. Return [] if all are absent."""
        if not values or (values[0] is UNSET and values.count(UNSET) == len(values)):
            return []
        if field == "vector":  # it is checked when it is used, but Avro's bytes must not pass for a packed one
            if self._source.format == "registry":
                values = [value.hex() if type(value) is bytes else value for value in values]
            return [None if value is UNSET else value for value in values]
        default, column_type = self._defaults[field], _column_type(self._shape, field)
        with suppress(msgspec.ValidationError):
            whole: list[Any] = msgspec.convert((values,), column_type).values
            return whole
        present = [value for value in values if value is not UNSET]
        with suppress(msgspec.ValidationError):
            converted = iter(msgspec.convert((present,), column_type).values)
            return [default if value is UNSET else next(converted) for value in values]
        checked = [default] * len(values)
        for row, value in enumerate(values):
            try:
                checked[row] = default if value is UNSET else getattr(convert({field: value}, self._shape), field)
            except InvalidInput as error:
                errors.setdefault(row, str(error))
        return checked


def named_paths(sources: Iterable[str | list[str] | dict[str, str]]) -> Iterator[str]:
    """Yield every path in these values of the `fields` setting."""
    for source in sources:
        yield from [source] if isinstance(source, str) else source.values() if isinstance(source, dict) else source


def taken(values: list[Any], rows: Sequence[int]) -> list[Any]:
    """Return the values at these rows, which are in order."""
    if len(rows) == len(values):
        return values
    return list(itemgetter(*rows)(values)) if len(rows) > 1 else [values[row] for row in rows]


@cache
def _column_type(shape: type[msgspec.Struct], field: str) -> Any:
    """Return a struct that holds a list of the field's type. msgspec would analyse a bare list at every call."""
    kind = next(info.type for info in msgspec.structs.fields(shape) if info.name == field)
    return msgspec.defstruct("Column", [("values", list[kind])], array_like=True)  # type: ignore[valid-type]


def _joined(columns: Sequence[list[Any]], paths: Iterable[str], errors: Errors) -> list[Any]:
    with suppress(TypeError):
        return list(map("\n".join, zip(*columns, strict=True)))
    texts: list[Any] = [UNSET] * len(columns[0])
    for row, parts in enumerate(zip(*columns, strict=True)):
        try:
            if present := [part for part in parts if part is not UNSET and part is not None]:
                texts[row] = "\n".join(present)
        except TypeError:
            errors.setdefault(row, f"wrong type: each of {', '.join(paths)} must be a string")
    return texts


def _prefixed(prefix: str, ids: list[Any], errors: Errors) -> list[Any]:
    ids = [prefix + id if type(id) is str and id else (name := as_name(id)) and prefix + name for id in ids]
    for row in [row for row, id in enumerate(ids) if id and len(id) > MAX_ID_LENGTH]:
        ids[row] = None
        errors.setdefault(row, f"with its `id_prefix`, the id is over {MAX_ID_LENGTH} characters; shorten it")
    return ids


def _translated(field: str, table: Mapping[str, Any], values: list[Any], errors: Errors) -> list[Any]:
    """Return the values that the input's `values` table gives for these."""

    def translate(value: Any) -> Any:
        if value is UNSET or value is None:
            return value
        if type(value) is list and len(value) == 1:
            return translate(value[0])
        if type(value) is dict and field == "labels":
            return {label_key: translate(label) for label_key, label in value.items()}
        whole = int(value) if type(value) is float and value.is_integer() else value
        if (name := whole if type(whole) is str else msgspec.json.encode(whole).decode()) not in table:
            raise InvalidInput(f"{name[:100]!r} is not listed in `values.{field}`; list it, or skip it with `where`")
        return table[name]

    with suppress(KeyError, TypeError):
        return list(map(table.__getitem__, values))
    translated: list[Any] = [UNSET] * len(values)
    for row, value in enumerate(values):
        try:
            translated[row] = translate(value)
        except InvalidInput as error:
            errors.setdefault(row, str(error))
    return translated
