"""Telling words in regional-indicator letters from flags, which are pairs of the same letters."""

import numpy as np

from stream_nb.features.text.characters import FIRST_INDICATOR, LATIN, Characters, Tables
from stream_nb.features.text.editing import code_at
from stream_nb.native.jit import jit_helper, signed
from stream_nb.native.pystrings import Text, code_point

# The regions that have an emoji flag: for each first letter, the second letters.
FLAGS = """a:cdefgilmoqrstuwxz b:abdefghijlmnoqrstvwyz c:acdfghiklmnopqruvwxyz d:egjkmoz e:aceghrstu f:ijkmor
    g:abdefghilmnpqrstuwy h:kmnrtu i:cdelmnoqrst j:emop k:eghimnprwyz l:abcikrstuvy m:acdefghklmnopqrstuvwxyz
    n:acefgilopruz o:m p:aefghklmnrstwy q:a r:eosuw s:abcdeghijklmnorstvxyz t:acdfghjklmnortvwz u:agmnsyz v:aceginu
    w:fs x:k y:et z:amw"""
_A, _SEMICOLON = map(ord, "a;")
_IS_FLAG = np.array([[chr(_A + second) in row[2:] for second in range(26)] for row in FLAGS.split()])
ENOUGH_STRAYS = 3  # fewer may be a flag that was cut in half, or one that is newer than this list


@jit_helper
def _letter(code: int) -> int:
    """Return a regional indicator's place in the alphabet, or -1 for any other code point."""
    return code - FIRST_INDICATOR if 0 <= code - FIRST_INDICATOR < 26 else -1


@jit_helper
def _shows_flags(text: Text, chars: Characters, origins: Characters, begin: int, end: int) -> bool:
    for index in range(begin + 1, end, 2):
        # An invisible character between the two stops them from joining. A character reference ends with ";".
        before = signed(code_point(text, max(signed(origins[index]) - 1, 0)))
        joined = _letter(before) >= 0 or before == _SEMICOLON
        if not (joined and _IS_FLAG[_letter(code_at(chars, index - 1)), _letter(code_at(chars, index))]):
            return False
    return (end - begin) % 2 == 0


@jit_helper
def read_indicators(text: Text, tables: Tables, chars: Characters, origins: Characters, size: int) -> None:
    """Turn all regional indicators into letters, if enough of them are not flags.

    The whole text decides, since a word can be flags by chance: "free" is those of France and Estonia.
    """
    strays = begin = signed(0)
    for end in range(size + 1):
        if end == size or _letter(code_at(chars, end)) < 0:
            if end > begin and not _shows_flags(text, chars, origins, begin, end):
                in_word = chars[end] & LATIN != 0 or (begin > 0 and chars[begin - 1] & LATIN != 0)
                strays += ENOUGH_STRAYS if in_word else end - begin
            begin = end + 1
    for index in range(size if strays >= ENOUGH_STRAYS else 0):
        if _letter(code_at(chars, index)) >= 0:
            chars[index] = tables.characters[_A + _letter(code_at(chars, index))]
