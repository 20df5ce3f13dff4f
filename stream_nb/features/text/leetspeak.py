"""Reading digits and symbols that stand for letters, as in pr1z3 and ca$h, but not in mp3 or 150p."""

import numpy as np

from stream_nb.features.text.characters import IN_WORD, JOINS_LEFT, LATIN, LETTER, MARK, Characters
from stream_nb.features.text.editing import code_at, digit_value
from stream_nb.features.text.keywords import is_keyword, keywords
from stream_nb.native.jit import inlined, jit_helper, signed

# How a word with digits reads: as it is, as leetspeak only among other leetspeak, or as leetspeak anywhere.
PLAIN, POSSIBLE, EVIDENT = range(3)
WORDS_PER_EVIDENT = 8  # at most, in a text that is written in leetspeak
LONGEST_RUN = 4  # digits
LETTERS = {"0": "o", "1": "i", "3": "e", "4": "a", "5": "s", "7": "t"}
ORDINARY = "mp3 mp4 m4a ps3 ps4 ps5 1st 3rd 4th 5th 7th 3d 3g 4g 5g 4k b4 4u w3c 1am 1pm 3am 3pm 4pm 5am 5pm 7am 7pm"
_LETTERS = np.array([ord(LETTERS.get(str(digit), "\0")) for digit in range(10)])
_ORDINARY = keywords(ORDINARY)
AT_SIGN, DOLLAR, THREE, _ONE, _DOT, _HYPHEN, _A, _I, _L, _S, _Y = map(ord, "@$31.-ailsy")
_BEFORE_L, _AFTER_L = tuple(map(ord, "bcfgp")), tuple(map(ord, "aeou430"))
_CURRENCIES = tuple(map(ord, "$£€¥"))
_SMALL_LATIN = IN_WORD | LETTER | LATIN


@inlined
def classify(chars: Characters, begin: int, end: int) -> int:
    """Return PLAIN, POSSIBLE or EVIDENT. Evident is one or two digits between letters, or a final 33."""
    letters = run = runs = signed(0)
    evident = False
    for index in range(begin, end):
        digit = digit_value(code_at(chars, index))
        if digit < 10 and _LETTERS[digit] and run < LONGEST_RUN:
            runs += run == 0
            run += 1
        elif chars[index] & (LATIN | MARK):
            evident |= letters > 0 and 0 < run <= 2
            letters, run = letters + 1, 0
        else:
            return PLAIN
    if not (letters and runs) or is_keyword(chars, begin, end, _ORDINARY):
        return PLAIN
    if evident or (run == 2 and code_at(chars, end - 2) == THREE and code_at(chars, end - 1) == THREE and letters > 1):
        return EVIDENT
    has_unit = runs == 1 and not (chars[begin] | chars[begin + 1]) & LETTER
    is_price = begin > 0 and code_at(chars, begin - 1) in _CURRENCIES and not chars[begin] & LETTER
    return PLAIN if has_unit or is_price else POSSIBLE


@jit_helper
def respell(chars: Characters, begin: int, end: int) -> None:
    """Replace the digits by letters. A 1 is an l if doubled, before y, in "c1a" and the like, or beside a real i."""
    has_i, previous = False, signed(0)
    for index in range(begin, end):
        has_i |= code_at(chars, index) == _I
    for index in range(begin, end):
        code, following = code_at(chars, index), code_at(chars, index + 1) if index + 1 < end else 0
        if digit_value(code) < 10:
            is_l = has_i or previous == _ONE or following in (_ONE, _Y)
            is_l |= previous in _BEFORE_L and following in _AFTER_L
            chars[index] = (_L if code == _ONE and is_l else _LETTERS[digit_value(code)]) | _SMALL_LATIN
        previous = code


@jit_helper
def symbol_as_letter(chars: Characters, kept: int, index: int) -> int:
    """Return the letter for the @ or $ at `index`, or 0 if it is not inside a word. The text before ends at `kept`."""
    before, after = signed(chars[kept - 1]), index + 1
    word_goes_on = chars[after] & LATIN != 0 or code_at(chars, after) == DOLLAR
    if not before & LATIN:
        return 0
    if code_at(chars, index) == DOLLAR:
        ends_double_s = before == _S | _SMALL_LATIN and not chars[after] & JOINS_LEFT
        return _S | _SMALL_LATIN if word_goes_on or ends_double_s else 0
    while chars[after] & JOINS_LEFT or chars[after] == _HYPHEN:
        after += 1
    is_address = chars[after] == _DOT and chars[after + 1] & JOINS_LEFT != 0
    return _A | _SMALL_LATIN if word_goes_on and not is_address else 0
