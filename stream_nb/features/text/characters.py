"""What the tokenizers know about each code point.

A *character* is a folded code point with the flags below. The tables come from characters.npz, which make_tables.py
writes, so feature ids do not depend on the Unicode version of the running Python.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

TABLES_FILE = Path(__file__).with_name("characters.npz")
CODE_POINTS = 0x110000

CODE = (1 << 21) - 1
IN_TOKEN = 1 << 21
JOINS_LEFT = 1 << 22  # neighbours share a token when the first joins right and the second joins left
JOINS_RIGHT = JOINS_LEFT << 1
LETTER = 1 << 24
LATIN = 1 << 25
OTHER_CASED = 1 << 26  # Cyrillic, Greek and the other alphabets that can pass for Latin
MARK = 1 << 27
UPPER = 1 << 28  # was upper case before folding
UNSPACED = 1 << 29  # of a phonetic script that puts no spaces between words: Thai, kana
EXPANDS = 1 << 30  # folds to none, several or a mark; CODE then holds an offset into `expansions`, and a length
SPECIAL = 1 << 31  # may be markup, or be read as another character; see `markup`
LENGTH_BITS = 5

IN_WORD = IN_TOKEN | JOINS_LEFT | JOINS_RIGHT
CASED = LATIN | OTHER_CASED
FIRST_ACCENT, LAST_ACCENT = 0x300, 0x36F
ACCENT_BASES = 0x500  # Latin, Greek and Cyrillic lie below this code point
WHITE_SPACE = [*range(9, 14), *range(28, 33), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B)]
WHITE_SPACE += [0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
FIRST_INDICATOR = 0x1F1E6  # the regional indicator for A
BIDI_CONTROLS = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]

Characters = NDArray[np.uint32]


class Tables(NamedTuple):
    characters: Characters  # by code point
    expansions: Characters
    mark_order: NDArray[np.uint8]  # canonical combining class, by code point
    real_accents: NDArray[np.bool_]  # [letter, accent - FIRST_ACCENT]: whether some language writes it
    twins: Characters  # [is upper case, code point]: its Latin look-alike, or for Latin the Cyrillic one; else 0


@cache
def tables(tokenizer: str) -> Tables:
    """Return the Unicode tables of this tokenizer. Those of "whitespace" fold nothing and split only at spaces."""
    code_points = np.arange(CODE_POINTS, dtype=np.uint32)
    with np.load(TABLES_FILE) as stored:
        loaded = Tables(**stored)
    if tokenizer == "whitespace":
        characters = code_points | np.uint32(IN_WORD)
        characters[WHITE_SPACE] = 0  # 0 rather than a space, or lone letters would be read as a spaced word
    else:
        characters = loaded.characters ^ code_points  # stored as differences, which compress
    if tokenizer == "unicode":
        characters[BIDI_CONTROLS] = BIDI_CONTROLS  # invisible, but kept until they have been applied
        characters[[*b"<[&*_~|`@$", *BIDI_CONTROLS, *range(FIRST_INDICATOR, FIRST_INDICATOR + 26)]] |= SPECIAL
    return loaded._replace(characters=characters)
