"""Recognising Markdown's delimiters: *, **, _, __, ~~, || and `."""

from stream_nb.features.text.characters import JOINS_LEFT, LETTER, SPECIAL, Characters
from stream_nb.features.text.editing import SPACE, code_at
from stream_nb.native.intrinsics import BLOCK, matching, trailing_zeros
from stream_nb.native.jit import inlined, jit_helper

STAR, UNDERSCORE, TILDE, BAR = map(ord, "*_~|")
DELETED = SPECIAL  # with no code point: stands in for a closing delimiter until the pass reaches it
LONGEST_DELIMITER, LONGEST_EMPHASIS = 3, 200


@inlined
def run_end(chars: Characters, start: int) -> int:
    end = start + 1
    while chars[end] == chars[start]:
        end += 1
    return end


@jit_helper
def opens_emphasis(chars: Characters, kept: int, start: int, end: int, size: int) -> bool:
    """Return whether this run of one delimiter is markup, and if so set its closing run to DELETED.

    The text before it ends at `kept`.
    """
    code, length = code_at(chars, start), end - start
    before, after = chars[kept - 1] if kept else 0, chars[end]
    inside_word = before & after & JOINS_LEFT != 0
    if length > LONGEST_DELIMITER:  # an empty emphasis, as in fr****ee
        return inside_word and length in (4, 6)
    if after == SPACE or (length == 1 and code in (TILDE, BAR)):
        return False
    if length == 1 and code == STAR and inside_word:
        lone_letters = not (chars[end + 1] & JOINS_LEFT or (kept > 1 and chars[kept - 2] & JOINS_LEFT))
        if lone_letters or not (before | after) & LETTER:  # f*r*e*e is read as spaced letters, and 2*3*4 is a product
            return False
    stop = min(end + LONGEST_EMPHASIS, size)
    for base in range(end, stop, BLOCK):
        same = matching(chars, base, -1, chars[start])
        closer = base + trailing_zeros(same)
        if same and closer < stop:
            closer_end = run_end(chars, closer)
            snake_case = length == 1 and code == UNDERSCORE and inside_word and chars[closer_end] & JOINS_LEFT != 0
            if chars[closer - 1] == SPACE or closer_end - closer < length or snake_case:
                return False
            for index in range(closer, closer + length):
                chars[index] = DELETED
            return True
    return False
