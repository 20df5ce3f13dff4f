"""Turns the labels in a file into class names, whichever way a spreadsheet or a data frame wrote them."""

import ast
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from stream_nb.files.options import BadRow

# What databases, R, pandas and spreadsheets write for a missing value. "none" is absent: it is a common class.
_MISSING = frozenset({"na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "(null)", "\\n", "?"})
_SPREADSHEET_ERROR = re.compile(r"#(?:value!|ref!|name\?|div/0!|num!|null!)", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?(?:[0-9]*[.,][0-9]+|[0-9]+(?=%|[eE][-+]))(?:[eE][-+]?[0-9]{1,2})? ?%?")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_MOST_GRADES = 21  # a scale of up to so many whole numbers, such as stars, makes good classes
_NUMBER_OR_BOOLEAN = re.compile(r"[-+]?[0-9]+|true|false", re.IGNORECASE)
_CODE = re.compile(r"[A-Z]{2}|APAC|EMEA|LATAM")  # of a country or a region, as NA may be
_LONGEST_PARSED = 600  # characters; a longer label is refused later, for its length
_LITERAL = "pass --literal-labels"
_SCORE_REMEDY = f"turn scores into classes with a threshold or, if they do name classes, {_LITERAL}"


class LabelCleaner:
    """Cleans one column of labels. Call `finish` after the last row."""

    def __init__(self, *, literal: bool, decimal_comma: bool) -> None:
        self._literal, self._decimal_comma = literal, decimal_comma
        self._names: dict[str, str | None] = {}  # by the label as written
        self._first_lines: dict[str, int] = {}

    def clean(self, line: int, label: Any) -> Any:
        """Return the label's class, or None if it is missing. A value of a wrong type is left for later checks."""
        if type(label) is str:
            if label not in self._names:
                self._names[label] = self._parse(line, label.strip())
                self._first_lines.setdefault(label.strip(), line)
            return self._names[label]
        if type(label) is list:
            if len(label) > 1:
                remedy = "give one, or a column for each policy; a path such as labels.0 takes the first"
                raise BadRow(line, f"the label lists {len(label)} classes; {remedy}")
            return self.clean(line, label[0]) if label and type(label[0]) is not list else None
        if type(label) is bool:
            return self.clean(line, str(label).lower())
        return self.clean(line, str(label)) if type(label) in (int, float) else label

    def finish(self) -> None:
        """Raise BadRow for a label that the column's other labels leave ambiguous: a class, a score or missing."""
        classes = {name for name in self._names.values() if name is not None}
        for label, line in () if self._literal else self._first_lines.items():
            if label.lower() in ("na", "none", "-") and _is_ambiguous(label, classes - {label}):
                remedy = f"if it is a class, {_LITERAL}; otherwise empty those cells"
                raise BadRow(line, f"the label {label!r} may be a class or a missing value; {remedy}")
        if not self._literal and all(map(_INTEGER.fullmatch, classes)) and _are_scores(numbers := {*map(int, classes)}):
            found = f"the labels are {len(numbers):,} different numbers from {min(numbers)} to {max(numbers)}"
            raise BadRow(min(self._first_lines.values()), f"{found}, which look like scores; {_SCORE_REMEDY}")

    def _parse(self, line: int, label: str) -> str | None:
        if self._literal or len(label) > _LONGEST_PARSED:
            return label or None
        if not label or label.lower() in _MISSING or _SPREADSHEET_ERROR.fullmatch(label):
            return None
        if label.startswith("[") and (listed := _written_list(label)) is not None:
            name: str | None = self.clean(line, listed)
            return name
        if not _FRACTION.fullmatch(label):
            return label
        if not label.endswith("%") and (self._decimal_comma or "," not in label):
            number = Decimal(label.replace(",", "."))
            if number == number.to_integral_value():
                return "+" * label.startswith("+") + str(int(number))
        remedy = _SCORE_REMEDY
        if "," in label and not self._decimal_comma:
            remedy += "; for a whole number with a decimal comma, pass --decimal comma"
        raise BadRow(line, f"the label {label!r} looks like a score, not a class; {remedy}")


def _written_list(label: str) -> list[Any] | None:
    """Return the list that a cell such as ['spam'] spells, which is how pandas writes one."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        listed = ast.literal_eval(label)
        if type(listed) is list and all(type(item) in (str, int, float, bool) for item in listed):
            return listed
    return None


def _are_scores(numbers: set[int]) -> bool:
    """Return whether these look like votes or percentages, rather than classes numbered in turn or given codes."""
    if len(numbers) <= _MOST_GRADES:
        return False
    least, greatest = min(numbers), max(numbers)
    are_votes = least < -1 or (least <= 0 and 2 * len(numbers) < greatest)  # -1 often stands for "no class"
    return are_votes or (90 <= greatest <= 100 and len(numbers) != greatest - least + 1) or numbers == {*range(101)}


def _is_ambiguous(label: str, others: set[str]) -> bool:
    if label == "-":
        return "+" not in others
    if label.lower() == "na":
        return label == "NA" and 2 * sum(bool(_CODE.fullmatch(name)) for name in others) > len(others)
    among_numbers = all(map(_NUMBER_OR_BOOLEAN.fullmatch, others))
    return len(others) > 1 and (among_numbers or (label == "None" and all(map(str.islower, others))))
