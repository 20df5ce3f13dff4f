"""Reads paths from JSON. A struct type is generated from the paths, so that other fields are only skipped over."""

from collections.abc import Collection
from itertools import repeat
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from stream_nb.errors import InvalidInput
from stream_nb.messages.decoding import TOO_DEEP, parse_all, parse_json, too_deep
from stream_nb.messages.paths import WHOLE, Columns, follow_steps, steps_of
from stream_nb.messages.raw_records import RawRecords

Route = tuple[str, ...]  # the names that lead to a value


class JsonReader:
    def __init__(self, paths: Collection[str]) -> None:
        self._paths = paths
        # A top-level name that contains the dots takes precedence, so a dotted path has two routes.
        routes = {route for path in paths for route in (tuple(steps_of(path)), (path,))}
        self._attributes = {name: f"field{n}" for n, name in enumerate({name for route in routes for name in route})}
        self._plain: dict[Route, bool] = {}  # for each route that the struct has: whether it is decoded as it is
        self._json = msgspec.json.Decoder(Any if WHOLE in paths else self._struct((), routes))

    def _struct(self, at: Route, routes: Collection[Route]) -> Any:
        fields = []
        for name in sorted({route[len(at)] for route in routes}):
            here = (*at, name)
            below = [route for route in routes if route[: len(here)] == here]
            self._plain[here] = here in below or any(route[len(here)].isdecimal() for route in below)
            # Another kind of event may have anything under this name.
            kind = Any if self._plain[here] else self._struct(here, below) | list[Raw] | str | float | bool | None
            fields.append((self._attributes[name], kind, msgspec.field(default=UNSET, name=name)))
        return msgspec.defstruct("Record", fields, gc=False)

    def __call__(self, records: RawRecords) -> Columns:
        parsed, errors = self._parse(records)
        found: dict[Route, list[Any]] = {(): parsed}

        def column(route: Route) -> list[Any]:
            if route not in found:
                above, name = column(route[:-1]), route[-1]
                if route in self._plain:
                    found[route] = list(map(getattr, above, repeat(self._attributes[name]), repeat(UNSET)))
                else:
                    found[route] = follow_steps(above, [name])
            return found[route]

        by_path = {}
        for path in self._paths:
            by_path[path] = nested = column(tuple(steps_of(path)))
            if "." in path and (flat := column((path,))).count(UNSET) < len(flat):
                by_path[path] = [deep if top is UNSET else top for top, deep in zip(flat, nested, strict=True)]
        found.clear()  # `column` refers to itself, so only the garbage collector would free this
        return Columns(by_path, errors)

    def _parse(self, records: RawRecords) -> tuple[list[Any], dict[int, str]]:
        errors = {}
        try:
            parsed, suspects = parse_all(self._json, records)
        except (ValueError, RecursionError):
            parsed, suspects = [UNSET] * records.size, {}
            for row, value in enumerate(records.values()):
                try:
                    parsed[row], suspects[row] = parse_json(self._json, value), value
                except InvalidInput as error:
                    errors[row] = str(error)
        for row, value in suspects.items():
            if too_deep(value):
                parsed[row], errors[row] = UNSET, TOO_DEEP
        return parsed, errors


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
