"""Dotted paths into records. A format is read into a column of values for each path, with UNSET where one is absent."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

from msgspec import UNSET

from stream_nb.messages.raw_records import RawRecords

WHOLE = ""  # the path of a record itself
KEY_PATH, HEADER_PREFIX, TYPE_PATH = "@key", "@header.", "@type"

Route = tuple[str, ...]  # the steps that lead to a value


class Columns(NamedTuple):
    by_path: dict[str, list[Any]]
    errors: dict[int, str]  # why a row cannot be read; all of its values are absent

    @classmethod
    def absent(cls, paths: Iterable[str], size: int, error: str | None = None) -> "Columns":
        return cls({path: [UNSET] * size for path in paths}, dict.fromkeys(range(size), error) if error else {})

    def fill(self, rows: Sequence[int], part: "Columns") -> None:
        """Put the columns of some rows in their places."""
        for path, values in part.by_path.items():
            scatter(self.by_path[path], rows, values)
        self.errors.update((rows[index], error) for index, error in part.errors.items())


# Reads the paths that it was made for from each record. To add a format, write one.
Reader = Callable[[RawRecords], Columns]


def batch_reader(read: Callable[[Sequence[bytes]], dict[str, list[Any]]], paths: Collection[str], fault: str) -> Reader:
    """Return a reader that calls `read` on all the values and, if that raises `ValueError`, on each alone."""

    def read_batch(records: RawRecords) -> Columns:
        values = records.values()
        with suppress(ValueError):
            return Columns(read(values), {})
        columns = Columns.absent(paths, records.size)
        for row, value in enumerate(values):
            try:
                columns.fill([row], Columns(read([value]), {}))
            except ValueError:
                columns.errors[row] = fault
        return columns

    return read_batch


def scatter(target: list[Any], rows: Iterable[int], values: Iterable[Any]) -> None:
    for row, value in zip(rows, values, strict=True):
        target[row] = value


def route_of(path: str) -> Route:
    return tuple(path.split(".")) if path else ()


def follow_path(record: Mapping[str, Any], path: str) -> Any:
    """Return the value at a dotted path, or UNSET. A top-level name that contains the dots takes precedence.

    A number steps into a list, counting from 0.

    >>> follow_path({"verdicts": [{"code": "spam"}]}, "verdicts.0.code")
    'spam'
    """
    return record[path] if path in record else follow_steps([record], path.split("."))[0]


def follow_steps(values: list[Any], steps: Iterable[str]) -> list[Any]:
    """Return what these steps lead to from each value, through dictionaries and lists."""
    for step in steps:
        try:
            values = list(map(dict.get, values, repeat(step), repeat(UNSET)))
        except TypeError:  # not all are dictionaries
            index = int(step) if step.isdecimal() else None
            values = [
                value.get(step, UNSET)
                if isinstance(value, dict)
                else (value[index] if index is not None and type(value) is list and index < len(value) else UNSET)
                for value in values
            ]
    return values
