"""Reads a row's vector, whether the file holds it as a list or as the text that some program printed."""

import re
from contextlib import suppress
from typing import Any

from stream_nb.files.cells import MISSING
from stream_nb.files.options import BadRow

_NO_VECTOR = MISSING | {"nan", "<na>"}
_BRACKETS = "[]", "{}", "()"
_ARRAY = re.compile(r"(?:array|tensor)\((\[.*\])(?:,\s*\w+=[^\[\]]*)?\)", re.DOTALL)  # the `repr` of numpy and torch
_NUMPY_SCALAR = re.compile(r"np\.(?:float|u?int)\d+\(([^()]*)\)")  # as numpy 2 prints the items of `list(array)`
_COMMA_IN_NUMBER, _OTHER_SEPARATOR = re.compile(r"\d,\d"), re.compile(r"[\s;]")
_LONGEST_IN_EXCEL = 32_767  # characters


def read_vector(line: int, value: Any) -> Any:
    """Return the numbers in a cell or a field, or None if it has no vector. Messages' checks refuse any other value.

    >>> read_vector(1, [[0.5, -1]]), read_vector(1, "[0. 0.]"), read_vector(1, "NULL")
    ([0.5, -1], None, None)
    """
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # an encoder's batch of one
    if isinstance(value, str):
        value = parse_vector(line, value)
    elif isinstance(value, list) and value and isinstance(value[0], str):
        with suppress(TypeError, ValueError):
            value = list(map(float, value))
    # Programs write zeros for a vector that they lack.
    return None if isinstance(value, list) and all(number == 0 for number in value) else value


def parse_vector(line: int, cell: str) -> list[float]:
    """Return the numbers of a list as JSON, numpy or PostgreSQL writes it, and none for a missing value.

    >>> parse_vector(1, "[0.5, -1]"), parse_vector(1, "[ 0.5 -1. ]"), parse_vector(1, "{0.5,-1}")
    ([0.5, -1.0], [0.5, -1.0], [0.5, -1.0])
    """
    if (cell := cell.strip()).lower() in _NO_VECTOR:
        return []
    listed = _unwrapped(cell)
    if len(cell) == _LONGEST_IN_EXCEL and listed == cell:
        raise BadRow(line, "the vector was cut off at the most that a cell of Excel holds; save it in CSV or Parquet")
    if "." not in listed and _COMMA_IN_NUMBER.search(listed) and _OTHER_SEPARATOR.search(listed):
        raise BadRow(line, f"the commas of the vector {cell[:30]!r} may be decimal marks; write it as [0.1, -0.2]")
    with suppress(ValueError):
        items = _NUMPY_SCALAR.sub(r"\1", listed).replace("\u2212", "-").replace(";", ",").removesuffix(",")
        numbers = list(map(float, items.split("," if "," in items else None)))
        # Without brackets, 0.5 may be the first of many columns, and 1,234 may be one number.
        if listed != cell or (len(numbers) > 1 and cell.count(".") > 1):
            return numbers
    if "..." in cell:
        raise BadRow(line, "the vector was shortened with '...' when it was saved; save it as a list, or in Parquet")
    if cell[0] in "[{(" and cell[-1] not in "]})":
        raise BadRow(line, f"the vector {cell[:30]!r} is not closed; put all of it in one cell, in quotes")
    raise BadRow(
        line, f"{cell[:30]!r} is not a vector such as [0.1, -0.2]; if this column holds none, pass --vector-column ''"
    )


def _unwrapped(cell: str) -> str:
    """Return what is inside the brackets, or inside both pairs of a batch of one."""
    for _ in range(2):
        if array := _ARRAY.fullmatch(cell):
            cell = array[1]
        if cell[:1] + cell[-1:] in _BRACKETS:
            cell = cell[1:-1].strip()
    return cell
