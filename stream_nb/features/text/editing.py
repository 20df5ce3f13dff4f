"""Small steps that the passes over folded characters share. Each keeps `origins` in step with `chars`."""

from stream_nb.features.text.characters import (
    CASED,
    CODE,
    EXPANDS,
    FIRST_ACCENT,
    IN_WORD,
    JOINS_RIGHT,
    LAST_ACCENT,
    LENGTH_BITS,
    LETTER,
    MARK,
    UNSPACED,
    Characters,
    Tables,
)
from stream_nb.native.intrinsics import CHUNK, copy_chunk
from stream_nb.native.jit import inlined, jit_helper, signed, unsigned

SPACE = ord(" ")
MOST_MARKS = 6  # on one letter; no script needs more
DOT_ABOVE = 0x307
SMALL_I = ord("i")
_CHUNK_CHARS = CHUNK // 4
_ZERO, _NINE, _A, _Z = map(ord, "09az")


@inlined
def code_at(chars: Characters, index: int) -> int:
    return signed(chars[unsigned(index)] & CODE)


@inlined
def digit_value(code: int) -> int:
    """Return 0 to 9 for an ASCII digit, 10 to 35 for a small ASCII letter, and 36 for anything else."""
    return code - _ZERO if _ZERO <= code <= _NINE else code - _A + 10 if _A <= code <= _Z else 36


@inlined
def move(chars: Characters, origins: Characters, target: int, begin: int, end: int) -> int:
    """Copy a span to a position at or before its own, and return where the copy ends."""
    if target != begin:
        whole = (end - begin) & -_CHUNK_CHARS
        for offset in range(0, whole, _CHUNK_CHARS):
            copy_chunk(chars, target + offset, chars, begin + offset)
            copy_chunk(origins, target + offset, origins, begin + offset)
        for offset in range(whole, end - begin):
            chars[unsigned(target + offset)] = chars[unsigned(begin + offset)]
            origins[unsigned(target + offset)] = origins[unsigned(begin + offset)]
    return target + end - begin


@jit_helper
def reverse(chars: Characters, origins: Characters, begin: int, end: int) -> None:
    for offset in range((end - begin) >> 1):
        left, right = unsigned(begin + offset), unsigned(end - 1 - offset)
        chars[left], chars[right] = chars[right], chars[left]
        origins[left], origins[right] = origins[right], origins[left]


@jit_helper
def folded_length(character: int) -> int:
    """Return the most characters that this entry of `Tables.characters` gives."""
    return signed(character & ((1 << LENGTH_BITS) - 1)) if character & EXPANDS else 1


@inlined
def append(
    character: int, place: int, tables: Tables, chars: Characters, origins: Characters, size: int
) -> tuple[int, int]:
    """Write what an entry of `Tables.characters` gives at `size`. Return the new size, and all the flags written."""
    if not character & EXPANDS:
        chars[unsigned(size)], origins[unsigned(size)] = character, place
        return size + 1, character
    first, seen = (character & CODE) >> LENGTH_BITS, signed(0)
    for index in range(first, first + folded_length(character)):
        part = signed(tables.expansions[unsigned(index)])
        seen |= part
        origins[unsigned(size)] = place
        if part & MARK:
            size = _attach_mark(part & CODE, tables, chars, size)
        else:
            chars[unsigned(size)] = part
            size += 1
    return size, seen


@jit_helper
def _attach_mark(mark: int, tables: Tables, chars: Characters, size: int) -> int:
    """Add a mark to the last letter, in canonical order, and return the new size. Drop a mark on anything else."""
    base = size - 1
    while base >= 0 and chars[base] & MARK:
        if chars[base] & CODE == mark:
            return size
        base -= 1
    if base < 0 or size - base > MOST_MARKS or not chars[base] & (LETTER | UNSPACED):
        return size
    if mark == DOT_ABOVE and chars[base] & CODE == SMALL_I:  # left over from folding the Turkish capital
        return size
    if not chars[base] & CASED and FIRST_ACCENT <= mark <= LAST_ACCENT:
        return size
    slot = size
    while slot - 1 > base and 0 < tables.mark_order[mark] < tables.mark_order[chars[slot - 1] & CODE]:
        chars[slot] = chars[slot - 1]
        slot -= 1
    chars[slot] = mark | MARK | IN_WORD
    if chars[base] & UNSPACED:  # the letter and its marks are a token of their own
        for index in range(base, size):
            chars[index] |= JOINS_RIGHT
        chars[size] &= ~JOINS_RIGHT
    return size + 1
