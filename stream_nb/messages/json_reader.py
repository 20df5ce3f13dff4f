"""Reads paths from JSON. A struct type is generated from the paths, so that other fields are only skipped over."""

from collections.abc import Collection, Mapping
from itertools import repeat
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw

from stream_nb.errors import InvalidInput
from stream_nb.messages.decoding import TOO_DEEP, parse_all, parse_json, too_deep
from stream_nb.messages.paths import WHOLE, Columns, Route, follow_steps, route_of
from stream_nb.messages.raw_records import VECTOR_STAND_IN, RawRecords

_NOTHING = Annotated[int, Meta(gt=0, lt=0)]  # no value has this type


class JsonReader:
    """Most top-level names that a path could mean never occur. Until one does, decoding itself proves it absent."""

    def __init__(self, paths: Collection[str], vector_path: str = "") -> None:
        """Lists of numbers at `vector_path` may come out packed, unless another path leads to or into them."""
        self._paths, self._vector_path = paths, vector_path
        name = vector_path.rpartition(".")[2]
        shared = any(path.startswith(f"{vector_path}.") or vector_path.startswith(f"{path}.") for path in paths)
        self._vector_key = msgspec.json.encode(name) if name.isidentifier() and not shared else b""
        # A top-level name that contains the dots takes precedence, so a dotted path has two routes.
        self._routes = {route for path in paths for route in (route_of(path), (path,))}
        names = {name for route in self._routes for name in route}
        self._attributes = {name: f"field{number}" for number, name in enumerate(names)}
        self._in_struct: set[Route] = set()
        self._json = self._decoder(())
        self._expect_absent(self._in_struct.intersection((path,) for path in paths))

    def _expect_absent(self, unseen: set[Route]) -> None:
        self._strict = self._decoder(unseen), unseen

    def _decoder(self, refused: Collection[Route]) -> Any:
        return msgspec.json.Decoder(Any if WHOLE in self._paths else self._struct((), self._routes, refused))

    def _struct(self, at: Route, routes: Collection[Route], refused: Collection[Route]) -> Any:
        fields = []
        for name in sorted({route[len(at)] for route in routes}):
            self._in_struct.add(here := (*at, name))
            below = [route for route in routes if route[: len(here)] == here]
            kind: Any = _NOTHING if here in refused else Any
            if here not in below and not any(route[len(here)].isdecimal() for route in below):
                # Another kind of event may have anything under this name.
                kind = self._struct(here, below, refused) | list[Raw] | str | float | bool | None
            fields.append((self._attributes[name], kind, msgspec.field(default=UNSET, name=name)))
        return msgspec.defstruct("Record", fields, gc=False)

    def __call__(self, records: RawRecords) -> Columns:
        columns, vectors = self._read(records, self._vector_key)
        for row, vector in vectors.items():
            if columns.by_path[self._vector_path][row] != VECTOR_STAND_IN:  # it was some other field's
                return self._read(records, b"")[0]
            columns.by_path[self._vector_path][row] = vector
        return columns

    def _read(self, records: RawRecords, vector_key: bytes) -> tuple[Columns, Mapping[int, bytes]]:
        (strict, unseen), errors = self._strict, dict[int, str]()
        try:
            parsed, suspects, vectors = parse_all(strict, records, vector_key)
            found = {(): parsed, **dict.fromkeys(unseen, [UNSET] * records.size)}
        except (ValueError, RecursionError):
            parsed, suspects, errors = self._parse_each(records)
            if seen := {route for route in unseen if _any_present(self._column(route, {(): parsed}))}:
                self._expect_absent(unseen - seen)
            found, vectors = {(): parsed}, {}
        for row, value in suspects.items():
            if too_deep(value):
                parsed[row], errors[row] = UNSET, TOO_DEEP
        by_path = {}
        for path in self._paths:
            by_path[path] = nested = self._column(route_of(path), found)
            if "." in path and _any_present(flat := self._column((path,), found)):
                by_path[path] = [deep if top is UNSET else top for top, deep in zip(flat, nested, strict=True)]
        return Columns(by_path, errors), vectors

    def _column(self, route: Route, found: dict[Route, list[Any]]) -> list[Any]:
        """Return each record's value at this route. `found` holds the columns that are known so far."""
        if route not in found:
            above, attribute = self._column(route[:-1], found), self._attributes[route[-1]]
            if route not in self._in_struct:
                found[route] = follow_steps(above, route[-1:])
            else:
                try:
                    found[route] = list(map(attrgetter(attribute), above))
                except AttributeError:
                    found[route] = list(map(getattr, above, repeat(attribute), repeat(UNSET)))
        return found[route]

    def _parse_each(self, records: RawRecords) -> tuple[list[Any], dict[int, bytes], dict[int, str]]:
        """Return each value parsed, or UNSET; by row the values to check for depth; and by row why one is invalid."""
        parsed: list[Any] = [UNSET] * records.size
        suspects, errors = {}, {}
        for row, value in enumerate(records.values()):
            try:
                parsed[row], suspects[row] = parse_json(self._json, value), value
            except InvalidInput as error:
                errors[row] = str(error)
        return parsed, suspects, errors


def _any_present(values: list[Any]) -> bool:
    return values.count(UNSET) < len(values)


def read_text(texts: Collection[bytes | None], what: str) -> tuple[list[Any], dict[int, str]]:
    """Return keys or headers as text, with UNSET for a null one, and by row why one is unreadable."""
    values: list[Any] = [UNSET] * len(texts)
    errors = {}
    for row, text in enumerate(texts):
        try:
            values[row] = UNSET if text is None else text.decode()
        except UnicodeError:
            errors[row] = f"{what} is not UTF-8 text"
    return values, errors


class PlainKeyReader:
    """Reads keys that have no schema: a whole key as text, and a path into one as JSON."""

    def __init__(self, paths: Collection[str]) -> None:
        self._whole, inner = WHOLE in paths, [path for path in paths if path != WHOLE]
        self._json = JsonReader(inner) if inner else None

    def __call__(self, keys: RawRecords) -> Columns:
        columns = self._json(keys) if self._json else Columns({}, {})
        if self._whole:
            columns.by_path[WHOLE], errors = read_text(keys.values(), "it")
            columns.errors.update(errors)
        return columns
