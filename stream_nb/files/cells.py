"""Parses a table's feature cells as numbers, booleans or categories. Each column's type is inferred from all of it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from stream_nb.files.options import BadRow

Value = float | bool | str | None

# These mean "missing" only in a column of numbers or booleans. In a column of categories, NA may be Namibia.
MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none", "?", "-", "\\n"})
_BOOLEANS = {"true": True, "false": False}
_SPACES = " '\u2019\u00a0\u202f"
_ROWS_PER_PAGE = 1000  # rows counted together, so that a repeated cell is classified only once


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+|[0-9]+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_NUMBERS = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_TO_PYTHON = {
    "point": str.maketrans("\u2212", "-", "," + _SPACES),
    "comma": str.maketrans("\u2212,", "-.", "." + _SPACES),
}
# Matches what is meant as a number, even if it cannot be parsed as one: 12%, $5, (3.5), NaN.
_NUMBER_LIKE = re.compile(
    rf"[-+\u2212($€£¥₹'\s]*(?:[.,]?\d+(?:[,{_SPACES}]\d+|\.\d{{3}}(?=[.,]))*(?:\.\d*)?(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
    r"[-)%$€£¥₹\s]*"
)


class FeatureReader:
    def __init__(self, names: Mapping[int, str], categories: Sequence[int], decimal: str | None) -> None:
        self._names = names
        self._kinds = dict.fromkeys(categories, "category")
        self._decimal = decimal

    def infer_types(self, records: Iterable[tuple[int, list[str]]]) -> None:
        """Infer each column's type by majority vote, and the file's decimal mark from the cells that allow only one."""
        votes = {column: Counter[str]() for column in self._names if column not in self._kinds}
        marks = {column: Counter[str]() for column in votes}
        rows = (cells for _, cells in records)
        while votes and (page := list(islice(rows, _ROWS_PER_PAGE))):
            for column, kinds in votes.items():
                for cell, times in Counter([cells[column] for cells in page]).items():
                    kind, only_mark = _cell_type(cell.strip().lower())
                    kinds[kind] += times
                    if only_mark:
                        marks[column][only_mark] += times
        for column, kinds in votes.items():
            self._kinds[column] = max(("number", "boolean", "category"), key=kinds.__getitem__)
        seen = sum((marks[column] for column in votes if self._kinds[column] == "number"), Counter[str]())
        if self._decimal is None and seen:
            self._decimal = max(_NUMBERS, key=seen.__getitem__)

    def read(self, line: int, cells: Sequence[str]) -> dict[str, Value]:
        return {name: self._value(line, column, cells[column].strip()) for column, name in self._names.items()}

    def _value(self, line: int, column: int, cell: str) -> Value:
        kind = self._kinds[column]
        if kind == "category":
            return cell or None
        mark = self._decimal or "point"
        if kind == "number" and (_is_digits(cell) or _NUMBERS[mark].fullmatch(cell)):
            if self._decimal is None and "," in cell:
                where = self._where(column, cell)
                raise BadRow(line, f"the comma of {where} is ambiguous; pass --decimal comma or --decimal point")
            number = float(cell if cell.isdigit() else cell.translate(_TO_PYTHON[mark]))
            if math.isfinite(number):
                return number
        if cell.lower() in MISSING:
            return None
        if kind == "boolean" and cell.lower() in _BOOLEANS:
            return _BOOLEANS[cell.lower()]
        expected = "true or false" if kind == "boolean" else f"a plain finite number with a decimal {mark}"
        remedy = "correct or empty it, or list the column in --category-columns"
        raise BadRow(line, f"{self._where(column, cell)} is not {expected}; {remedy}")

    def _where(self, column: int, cell: str) -> str:
        return f"{cell[:40]!r} in column {self._names[column]!r}"


def _is_digits(cell: str) -> bool:
    """Return whether the cell is all ASCII digits. Most numbers are, and this is quicker than a regex."""
    return cell.isdigit() and cell.isascii()


def _cell_type(cell: str) -> tuple[str, str | None]:
    """Return the cell's type and, for a number that allows only one decimal mark, that mark."""
    if _is_digits(cell):
        return "number", None
    if cell in _BOOLEANS:
        return "boolean", None
    if _NUMBER_LIKE.fullmatch(cell):
        allowed = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
        return "number", allowed[0] if len(allowed) == 1 else None
    return "missing" if cell in MISSING else "category", None
