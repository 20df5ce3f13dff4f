"""Classes of characters, and folding: case, compatibility forms, invisible characters and marks."""

import re
from functools import cache

import numpy as np

from stream_nb.features.text import characters as c

TABLES = c.tables("unicode")
_ALL = np.concatenate([TABLES.characters[TABLES.characters & c.EXPANDS == 0], TABLES.expansions])


def _having(flags):
    """The folded characters with any of these flags, as the inside of a regular expression's brackets."""
    codes = np.unique(_ALL[_ALL & flags != 0] & c.CODE)
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return "".join(f"{re.escape(chr(run[0]))}-{re.escape(chr(run[-1]))}" for run in runs)


LETTER, LATIN, OTHER_CASED, CASED = map(_having, (c.LETTER, c.LATIN, c.OTHER_CASED, c.CASED))
MARK, UNSPACED, IN_WORD, IN_TOKEN = map(_having, (c.MARK, c.UNSPACED, c.JOINS_LEFT | c.MARK, c.IN_TOKEN))
ACCENT = "\u0300-\u036f"
TOKEN = re.compile(f"[{UNSPACED}][{MARK}]*|[{IN_WORD}]+|[{IN_TOKEN}]")


def starts_with(characters, text):
    return bool(_any_of(characters).match(text))


@cache
def _any_of(characters):
    return re.compile(f"[{characters}]")


class Folded(str):
    """A folded character, with its place in the original text. Look-alikes differ by case, so it keeps that too."""

    def __new__(cls, character, place=0, flags=0):
        folded = super().__new__(cls, character)
        folded.place, folded.upper_case, folded.is_special = place, bool(flags & c.UPPER), bool(flags & c.SPECIAL)
        return folded


def fold(text):
    folded = []
    for place, original in enumerate(text):
        append(folded, original, place)
    return folded


def expansion(original):
    entry = int(TABLES.characters[ord(original)])
    first, length = divmod(entry & c.CODE, 1 << c.LENGTH_BITS)
    return TABLES.expansions[first : first + length].tolist() if entry & c.EXPANDS else [entry]


def append(folded, original, place):
    for part in expansion(original):
        character = Folded(chr(part & c.CODE), place, part)
        if part & c.MARK:
            attach_mark(folded, character)
        else:
            folded.append(character)


def attach_mark(folded, mark):
    """A letter takes up to six different marks, in canonical order. Only cased letters take accents."""
    first = len(folded)
    while first and starts_with(MARK, folded[first - 1]):
        first -= 1
    base, marks = folded[first - 1] if first else "", folded[first:]
    bearers = CASED if starts_with(ACCENT, mark) else LETTER + UNSPACED
    if starts_with(bearers, base) and mark not in marks and len(marks) < 6 and base + mark != "i\u0307":
        place = len(folded)
        while place > first and 0 < TABLES.mark_order[ord(mark)] < TABLES.mark_order[ord(folded[place - 1])]:
            place -= 1
        folded.insert(place, mark)
