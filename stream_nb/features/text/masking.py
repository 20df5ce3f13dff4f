"""Hiding long numbers, such as those of phones and cards, in the names of features."""

import numpy as np

from stream_nb.arrays import Ints
from stream_nb.features.text.characters import Characters
from stream_nb.features.text.tokenize import BEGIN, DOCUMENT, END
from stream_nb.native.jit import jit_helper, kernel, signed, unsigned

LONG_NUMBER = 7  # digits
WIDEST_GAP = 3  # separators between two digits of one number, as in ") -"
_MASK = ord("#")
_DIGIT, _SEPARATOR = 1, 2
_ROLES = np.array([chr(code).isdecimal() for code in range(ord("−") + 1)], np.uint8)
_ROLES[list(map(ord, "\0 .-/()_*·•‐‑‒–—−"))] = _SEPARATOR  # the whitespace tokenizer turns a space into 0
_WIDE_ZERO = ord("０")


@jit_helper
def _role(code: int) -> int:
    return signed(_ROLES[code]) if code < len(_ROLES) else signed(0 <= code - _WIDE_ZERO < 10)


@jit_helper
def _mask_span(letters: Characters, begin: int, end: int) -> None:
    first = digits = gap = signed(0)
    for index in range(begin, end + 1):
        role = _role(signed(letters[unsigned(index)])) if index < end else 0
        if role == _DIGIT:
            first, digits, gap = first if digits else index, digits + 1, 0
        elif digits and role == _SEPARATOR and gap < WIDEST_GAP:
            gap += 1
        elif digits:
            for hidden in range(first, index if digits >= LONG_NUMBER else first):
                if _role(signed(letters[hidden])) == _DIGIT:
                    letters[hidden] = _MASK
            digits = 0


@kernel
def mask_numbers(letters: Characters, places: Ints) -> None:
    """Replace by # each digit of a long number, even if it is written as several words of its document."""
    first = end = signed(0)
    for word in range(len(places)):
        end = max(end, places[word, END])
        if word + 1 == len(places) or places[word + 1, DOCUMENT] != places[word, DOCUMENT]:
            _mask_span(letters, places[first, BEGIN], end)
            first = word + 1


def masked(text: str) -> str:
    """Return the text with its long numbers hidden.

    >>> masked("+44 (7700) 900-123, room 101")
    '+## (####) ###-###, room 101'
    """
    if len(text) < LONG_NUMBER:
        return text
    letters = np.frombuffer(bytearray(text.encode("utf-32-le", "surrogatepass")), np.uint32)
    place = np.zeros((1, END + 1), np.int64)
    place[0, END] = len(text)
    mask_numbers(letters, place)
    return letters.tobytes().decode("utf-32-le", "surrogatepass")
